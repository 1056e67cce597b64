// The command line of the server and the client in common/rpc.hpp.

#include "common/rpc.hpp"

#include <charconv>

#include "common/signals.hpp"

using namespace example::rpc;

namespace {

struct Call {
    std::uint32_t size = 0;
    std::uint32_t delay_ms = 0;
    bool ends_round = false;
};

std::vector<Call> parse_calls(const std::string& text) {
    std::vector<Call> calls;
    const char* const end = text.c_str() + text.size();
    for (const char* next = text.c_str(); next <= end;) {
        Call& call = calls.emplace_back();
        auto read = std::from_chars(next, end, call.size);
        if (read.ec == std::errc() && *read.ptr == '@') read = std::from_chars(read.ptr + 1, end, call.delay_ms);
        call.ends_round = read.ptr == end || *read.ptr == '/';
        if (read.ec != std::errc() || (!call.ends_round && *read.ptr != ',') || call.size > largest_payload ||
            call.delay_ms > longest_delay_ms) {
            throw std::runtime_error("'" + text + "' is no list of calls of up to 64 MiB and an hour; see --help");
        }
        next = read.ptr + 1;
    }
    return calls;
}

rdmx::Task<> make_call(Client& client, Call call, unsigned number, milliseconds timeout, unsigned& failures) {
    Bytes payload(call.size);
    for (std::size_t i = 0; i < payload.size(); ++i) payload[i] = static_cast<std::byte>((i + number) % 251);
    const rdmx::Result<Bytes> reply = co_await client.call(payload, call.delay_ms, timeout);
    if (reply && !std::equal(reply->rbegin(), reply->rend(), payload.begin(), payload.end())) {
        throw std::runtime_error("call " + std::to_string(number) + " got a wrong reply");
    }
    if (!reply) ++failures;
    example::print_line("call " + std::to_string(number) + ": " +
                        (reply ? std::to_string(reply->size()) + " bytes" : std::string(reply.error().message())));
}

rdmx::Task<> make_calls(rdmx::Loop& loop, const std::string& address, std::vector<Call> calls, milliseconds timeout) {
    Client client(loop, address);
    unsigned failures = 0;
    rdmx::TaskGroup round(loop);
    for (unsigned i = 0; i < calls.size(); ++i) {
        round.spawn(make_call(client, calls[i], i + 1, timeout, failures));
        if (calls[i].ends_round) (co_await round.join()).value();
    }
    static_cast<void>(co_await client.close());
    if (failures != 0) throw std::runtime_error("calls that failed: " + std::to_string(failures));
}

}  // namespace

int main(int argc, char** argv) {
    bool listen = false;
    std::string address;
    std::string calls = "16";
    std::uint32_t timeout = 10'000;
    example::parse_command_line(
        argc, argv, "Makes or serves remote calls.",
        {{"address", &address, "HOST:PORT"},
         {"calls", &calls, "BYTES[@DELAY_MS], joined by ',' to run together or by '/' to wait for those before"},
         {"--listen", &listen, "Serve until SIGINT or SIGTERM"},
         {"--timeout", example::Number{&timeout, 1},
          "Milliseconds for each call, or for a server to finish its calls"}});
    return example::report_errors([&] {
        if (address.empty()) throw std::runtime_error("give HOST:PORT; see --help");
        const int signals = listen ? example::stop_signals() : -1;
        auto loop = rdmx::Loop::create().value();
        loop.run(listen ? serve(loop, address, signals, milliseconds(timeout))
                        : make_calls(loop, address, parse_calls(calls), milliseconds(timeout)));
    });
}
