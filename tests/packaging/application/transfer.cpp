// Sends its argument over a connection to itself, and prints what arrives.

#include <iostream>

#include <rdmx/rdmx.hpp>

int main(int argc, char** argv) try {
    auto loop = rdmx::Loop::create().value();
    auto listener = rdmx::Listener::listen(loop, "127.0.0.1:0").value();
    auto accepting = listener.accept();
    auto client = rdmx::connect(loop, listener.local_address()).wait().value();
    auto server = accepting.wait().value();
    client.send(argv[argc - 1]).wait().value();
    std::cout << server.receive().wait().value().text() << '\n';
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
}
