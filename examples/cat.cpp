// Netcat over RDMA: standard input goes to the peer, and what the peer writes goes to standard output. The end of the
// input is passed on as a half close, and the program ends when both directions have.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <iostream>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"

namespace {

constexpr std::size_t block_size = 64 << 10;

/// The count of a read or a write, or nothing if that has to be tried again.
std::optional<std::size_t> counted(ssize_t result, const char* what) {
    if (result >= 0) return static_cast<std::size_t>(result);
    if (errno == EINTR || errno == EAGAIN) return std::nullopt;
    throw std::system_error(errno, std::generic_category(), what);
}

rdmx::Task<> send_input(rdmx::Loop& loop, rdmx::Stream& stream) {
    std::vector<std::byte> block(block_size);
    for (;;) {
        (co_await loop.readable(STDIN_FILENO)).value();
        const auto count = counted(read(STDIN_FILENO, block.data(), block.size()), "read standard input");
        if (count == 0U) break;
        if (count) (co_await stream.write(std::span(block).first(*count))).value();
    }
    (co_await stream.shutdown()).value();
}

rdmx::Task<> print_output(rdmx::Loop& loop, rdmx::Stream& stream) {
    // A pipe that is writable takes this much without blocking, so its flags, which others share, can stay as they are.
    std::vector<std::byte> block(PIPE_BUF);
    for (;;) {
        auto rest = std::span(block).first((co_await stream.read_some(block)).value());
        if (rest.empty()) break;
        while (!rest.empty()) {
            (co_await loop.writable(STDOUT_FILENO)).value();
            const auto count = counted(write(STDOUT_FILENO, rest.data(), rest.size()), "write standard output");
            rest = rest.subspan(count.value_or(0));
        }
    }
    // Whoever reads the output sees its end now, though the input may go on.
    if (std::freopen("/dev/null", "w", stdout) == nullptr) counted(-1, "close standard output");
}

/// A peer that speaks another protocol is turned away, and the wait goes on.
rdmx::Stream accept_one(rdmx::Loop& loop, const std::string& address) {
    auto listener = rdmx::Listener::listen(loop, address).value();
    std::cerr << "listening on " << listener.local_address() << '\n';
    for (;;) {
        auto stream = rdmx::Stream::accept(listener).wait();
        if (stream || stream.error().code() != rdmx::Errc::protocol_error) return std::move(stream).value();
        std::cerr << stream.error() << '\n';
    }
}

}  // namespace

int main(int argc, char** argv) {
    bool listen = false;
    std::string address;
    example::parse_command_line(argc, argv, "Copies standard input to a peer, and its bytes to standard output.",
                                {{"address", &address, "HOST:PORT"}, {"--listen", &listen, "Wait for one peer there"}});
    return example::report_errors([&] {
        if (address.empty()) throw std::runtime_error("give HOST:PORT; see --help");
        counted(fcntl(STDIN_FILENO, F_GETFD), "standard input");
        counted(fcntl(STDOUT_FILENO, F_GETFD), "standard output");
        auto loop = rdmx::Loop::create().value();
        auto stream = listen ? accept_one(loop, address) : rdmx::Stream::connect(loop, address).wait().value();
        loop.run(rdmx::when_all(send_input(loop, stream), print_output(loop, stream)));
        stream.close().wait().value();
    });
}
