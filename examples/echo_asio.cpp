// The echo server inside an Asio application, which also waits for the signal to stop.

#include <asio/io_context.hpp>
#include <asio/signal_set.hpp>

#include <rdmx/net/asio.hpp>

#include "common/command_line.hpp"
#include "common/echo.hpp"

int main(int argc, char** argv) {
    std::string address = "0.0.0.0:7471";
    example::parse_command_line(argc, argv, "An echo server under Asio.",
                                {{"address", &address, "HOST:PORT to listen on"}});
    return example::report_errors([&] {
        asio::io_context io;
        asio::signal_set stop(io, SIGINT, SIGTERM);
        stop.async_wait([&io](const asio::error_code& /*error*/, int /*signal*/) { io.stop(); });

        auto loop = rdmx::Loop::create().value();
        const rdmx::AsioDriver driver(io.get_executor(), loop);
        loop.spawn(example::serve_echo(loop, address));
        io.run();
    });
}
