// Echoes 8 bytes on the embedded device twice, by verbs and by coroutines on a Connection, and has callgrind dump the
// instructions of each. One thread plays both ends, so the device does its work inside the calls and nothing spins.
// The script `echo` starts it. With an argument, as the script `device` gives, it echoes by verbs between two contexts.

#include <valgrind/callgrind.h>

#include <array>
#include <cstring>
#include <iostream>
#include <stdexcept>
#include <string>

#include <rdmx/rdmx.hpp>

namespace {

constexpr std::uint64_t rounds = 1024;
constexpr int turns = 9;
constexpr std::uint32_t depth = 64;

void require_round(std::span<const std::byte> answer, std::uint64_t round) {
    if (answer.size() != sizeof round || std::memcmp(answer.data(), &round, sizeof round) != 0) {
        throw std::runtime_error("wrong data arrived");
    }
}

template <class Echo>
void measure(const char* style, Echo echo) {
    const std::string label = style + (' ' + std::to_string(2 * rounds));
    for (int turn = 0; turn < turns; ++turn) {
        CALLGRIND_TOGGLE_COLLECT;
        echo();
        CALLGRIND_TOGGLE_COLLECT;
        CALLGRIND_DUMP_STATS_AT(label.c_str());
    }
}

/// It asks of the device what a Connection does: each send is inline and signalled, and each receive is replaced.
class VerbsEnd {
public:
    VerbsEnd(const rdmx::ProtectionDomain& domain, rdmx::CompletionQueue& completions)
        : queue_pair(
              domain
                  .create_queue_pair(completions,
                                     {.capacity = {.send_depth = depth, .receive_depth = depth, .inline_bytes = 64}})
                  .value()),
          completions_(completions),
          memory_(domain.allocate(4096).value()),
          inbox_(memory_.slice()) {}

    void expect() { queue_pair.post(rdmx::Receive{.local = inbox_}).value(); }
    void send(std::span<const std::byte> bytes, bool signalled = true) {
        queue_pair
            .post(rdmx::Send{.local = rdmx::Slice::unregistered(bytes), .signalled = signalled, .inline_data = true})
            .value();
    }
    std::span<const std::byte> receive() {
        std::uint32_t size = 0;
        while (size == 0) {
            for (const rdmx::Completion& completion : completions_.poll(space_).value()) {
                if (!completion.ok()) completion.result().value();
                if (completion.kind() == rdmx::CompletionKind::receive) size = completion.size();
            }
        }
        expect();
        return inbox_.bytes().first(size);
    }

    rdmx::QueuePair queue_pair;

private:
    rdmx::CompletionQueue& completions_;
    rdmx::MemoryRegion memory_;
    rdmx::Slice inbox_;
    std::array<rdmx::Completion, 32> space_{};
};

void introduce(VerbsEnd& client, VerbsEnd& server) {
    const auto here = client.queue_pair.endpoint().value();
    client.queue_pair.connect(server.queue_pair.endpoint().value()).value();
    server.queue_pair.connect(here).value();
    for (std::uint32_t i = 0; i < depth; ++i) {
        client.expect();
        server.expect();
    }
}

rdmx::Context open_context() {
    return rdmx::Context::open({.backend = rdmx::Backend::embedded, .verbs = rdmx::VerbsProvider::native}).value();
}

/// As the latency benchmark does, it signals every 32nd send. The script tells callgrind what to count.
void measure_device() {
    const std::array devices{open_context().open_device().value(), open_context().open_device().value()};
    std::array queues{devices[0].create_completion_queue({.polled_only = true}).value(),
                      devices[1].create_completion_queue({.polled_only = true}).value()};
    VerbsEnd client(devices[0].create_protection_domain().value(), queues[0]);
    VerbsEnd server(devices[1].create_protection_domain().value(), queues[1]);
    introduce(client, server);
    const std::string label = "device " + std::to_string(2 * rounds);
    for (int turn = 0; turn < 4 * turns; ++turn) {
        for (std::uint64_t round = 0; round < rounds; ++round) {
            client.send(std::as_bytes(std::span(&round, 1)), round % 32 == 0);
            server.send(server.receive(), round % 32 == 0);
            require_round(client.receive(), round);
        }
        CALLGRIND_DUMP_STATS_AT(label.c_str());
    }
}

void measure_verbs(const rdmx::Context& context) {
    const auto device = context.open_device().value();
    const auto domain = device.create_protection_domain().value();
    auto completions = device.create_completion_queue({.polled_only = true}).value();
    VerbsEnd client(domain, completions);
    VerbsEnd server(domain, completions);
    introduce(client, server);
    measure("verbs", [&] {
        for (std::uint64_t round = 0; round < rounds; ++round) {
            client.send(std::as_bytes(std::span(&round, 1)));
            server.send(server.receive());
            require_round(client.receive(), round);
        }
    });
}

rdmx::Task<> call_out(rdmx::Connection& connection) {
    for (std::uint64_t round = 0; round < rounds; ++round) {
        (co_await connection.send(std::as_bytes(std::span(&round, 1)))).value();
        const auto answer = co_await connection.receive();
        require_round(answer->bytes(), round);
    }
}

rdmx::Task<> call_back(rdmx::Connection connection) {
    while (const auto message = co_await connection.receive()) (co_await connection.send(message->bytes())).value();
}

void measure_coroutines(const rdmx::Context& context) {
    auto loop = rdmx::Loop::create(context, {.poll_time = std::chrono::microseconds::max()}).value();
    auto listener = rdmx::Listener::listen(loop, "127.0.0.1:0").value();
    auto accepting = listener.accept();
    auto client = rdmx::connect(loop, listener.local_address()).wait().value();
    loop.spawn(call_back(accepting.wait().value()));
    measure("coroutines", [&] { loop.run(call_out(client)); });
}

}  // namespace

int main(int argc, char** /*argv*/) try {
    if (argc > 1) return measure_device(), 0;
    const rdmx::Context context = open_context();
    measure_verbs(context);
    measure_coroutines(context);
    return 0;
} catch (const std::exception& error) {
    std::cerr << "rdmx-echo-overhead: " << error.what() << '\n';
    return 1;
}
