// A server and two clients, each on a thread and a context of its own.

#include <iostream>
#include <string>
#include <thread>

#include <rdmx/rdmx.hpp>

namespace {

rdmx::Task<> echo(rdmx::Connection connection) {
    while (const auto message = co_await connection.receive()) {
        if (!co_await connection.send(message->bytes())) break;
    }
}

void call(const std::string& address, bool& right) {
    rdmx::Connection connection = rdmx::connect(address, {.timeout = std::chrono::minutes(1)}).value();
    right = true;
    for (const std::size_t size : {8U, 200U, 4000U}) {
        const std::string text(size, 'x');
        connection.send(text).wait().value();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));  // So that the device's thread does the work.
        right = right && connection.receive().wait().value().text() == text;
    }
}

}  // namespace

int main() try {
    rdmx::Loop loop = rdmx::Loop::create().value();
    rdmx::Listener listener = rdmx::Listener::listen(loop, "127.0.0.1:0").value();
    const std::string address = listener.local_address().to_string();
    bool first = false;
    bool second = false;
    std::thread clients([&] {
        const std::jthread other([&] { call(address, second); });
        call(address, first);
    });
    for (int i = 0; i < 2; ++i) loop.run(echo(listener.accept().wait().value()));
    clients.join();
    return first && second ? 0 : 1;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
