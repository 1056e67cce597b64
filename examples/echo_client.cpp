// rdmx-echo-client HOST:PORT MESSAGE... sends each message, and prints what comes back. It uses the blocking forms.

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"

int main(int argc, char** argv) {
    using namespace std::chrono_literals;
    return example::report_errors([&] {
        if (argc < 3 || argv[1][0] == '-') throw std::runtime_error("usage: rdmx-echo-client HOST:PORT MESSAGE...");

        // The retries give a server that was started a moment ago the time to listen.
        auto connection = rdmx::connect(argv[1], {.timeout = 30s, .retries = 4}).value();
        for (int i = 2; i < argc; ++i) {
            connection.send(argv[i], 10s).wait().value();
            example::print_line(connection.receive(10s).wait().value().text());
        }
        connection.close().wait().value();
    });
}
