// rdmx-echo-client HOST:PORT MESSAGE... sends each message, and prints what comes back. It uses the blocking forms.

#include <iostream>

#include <rdmx/rdmx.hpp>

int main(int argc, char** argv) try {
    using namespace std::chrono_literals;
    if (argc < 3 || argv[1][0] == '-') throw std::runtime_error("usage: rdmx-echo-client HOST:PORT MESSAGE...");

    // The retries give a server that was started a moment ago the time to listen.
    auto connection = rdmx::connect(argv[1], {.timeout = 30s, .retries = 4}).value();
    for (int i = 2; i < argc; ++i) {
        connection.send(argv[i], 10s).wait().value();
        std::cout << connection.receive(10s).wait().value().text() << '\n';
    }
    connection.close().wait().value();
    return 0;
} catch (const std::exception& failure) {
    std::cerr << "rdmx-echo-client: " << failure.what() << '\n';
    return 1;
}
