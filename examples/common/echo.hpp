#pragma once

#include <cstdio>

#include <rdmx/rdmx.hpp>

#include "command_line.hpp"

namespace example {

inline rdmx::Task<> echo_until_closed(rdmx::Connection connection) {
    while (const auto message = co_await connection.receive()) {
        if (!co_await connection.send(message->view())) break;
    }
}

/// The echo server as a task, for the examples of outer event loops.
inline rdmx::Task<> serve_echo(rdmx::Loop& loop, std::string address) {
    auto listener = rdmx::Listener::listen(loop, address).value();
    print_line("listening on " + listener.local_address().to_string());
    for (;;) {
        if (auto connection = co_await listener.accept()) {
            loop.spawn(echo_until_closed(std::move(*connection)));
        } else {
            std::fprintf(stderr, "%s\n", std::string(connection.error().message()).c_str());
        }
    }
}

}  // namespace example
