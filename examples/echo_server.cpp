// rdmx-echo-server HOST:PORT sends every message back, to any number of clients.

#include <iostream>

#include <rdmx/rdmx.hpp>

rdmx::Task<> echo(rdmx::Connection connection) {
    for (;;) {
        const auto message = co_await connection.receive();
        if (!message) co_return;
        const auto sent = co_await connection.send(message->bytes());
        if (!sent) co_return;
    }
}

rdmx::Task<> serve(rdmx::Loop& loop, const char* address) {
    auto listener = rdmx::Listener::listen(loop, address).value();
    std::cout << "listening on " << listener.local_address().to_string() << '\n' << std::flush;
    if (!std::cout) throw std::runtime_error("cannot write to standard output");
    for (;;) {
        auto connection = co_await listener.accept();
        if (connection) loop.spawn(echo(std::move(*connection)));
        if (!connection) std::cerr << connection.error().message() << '\n';
    }
}

int main(int argc, char** argv) try {
    if (argc != 2 || argv[1][0] == '-') throw std::runtime_error("usage: rdmx-echo-server HOST:PORT");
    auto loop = rdmx::Loop::create().value();
    loop.run(serve(loop, argv[1]));
    return 0;
} catch (const std::exception& failure) {
    std::cerr << "rdmx-echo-server: " << failure.what() << '\n';
    return 1;
}
