// Does the same work on the same queues twice, through rdmx and by calling libibverbs directly, and has callgrind dump
// the instructions of each. The script `run` starts it.

#include <valgrind/callgrind.h>

#include <chrono>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>

#include "cases.hpp"

namespace overhead {
namespace {

using namespace std::chrono_literals;

/// What let_complete() has to do. It takes no argument, since passing one would be counted.
struct Pending {
    const Case* test = nullptr;
    End* peer = nullptr;
    std::chrono::milliseconds pause{};
};

Pending& pending() {
    static Pending state;
    return state;
}

void open_end(End& end, const rdmx::Device& device) {
    const auto domain = device.create_protection_domain().value();
    end.completions = device.create_completion_queue({.polled_only = true}).value();
    end.queue_pair = domain.create_queue_pair(end.completions).value();
    end.memory = domain.allocate(64, rdmx::Access::remote_write).value();
    end.local = end.memory.slice();
    end.qp = end.queue_pair.native().value();
    end.cq = end.completions.native().value();
    end.sge = {reinterpret_cast<std::uintptr_t>(end.local.bytes().data()), end.local.size(), end.local.local_key()};
}

/// Polls until the ids of the completions add up to `sum`.
void drain(End& end, std::uint64_t sum) {
    const auto deadline = std::chrono::steady_clock::now() + 30s;
    while (sum != 0) {
        for (const rdmx::Completion& completion : end.completions.poll(end.done).value()) {
            completion.result().value();
            sum -= completion.id();
        }
        if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("a request did not complete");
    }
}

/// False if the one counted poll came too early to find every completion.
bool run_round(const Case& test, Round round, End& end, End& peer) {
    for (std::size_t i = 0; test.peer == PeerPart::receives && i < test.requests; ++i) {
        peer.queue_pair.post(rdmx::Receive{.local = peer.local, .id = 1}).value();
    }
    const std::uint64_t missing = (test.requests * (test.requests + 1) / 2) - round(end, 1);
    drain(end, missing);
    return missing == 0;
}

void measure(const Case& test, const char* style, Round round, End& end, End& peer) {
    constexpr std::size_t rounds = 16;
    pending() = {&test, &peer, 2ms};
    run_round(test, round, end, peer);  // Binds the symbols that it calls.
    CALLGRIND_ZERO_STATS;
    for (std::size_t done = 0; done < rounds;) {
        ++done;
        if (run_round(test, round, end, peer)) continue;
        pending().pause *= 2;
        done = 0;
        CALLGRIND_ZERO_STATS;
    }
    const std::string label = std::string(test.name) + ' ' + style + ' ' + std::to_string(rounds * test.requests);
    CALLGRIND_DUMP_STATS_AT(label.c_str());
}

void measure_all() {
    const auto context =
        rdmx::Context::open({.backend = rdmx::Backend::kernel, .verbs = rdmx::VerbsProvider::libibverbs}).value();
    const auto device = context.open_device().value();
    End end;
    End peer;
    open_end(end, device);
    open_end(peer, device);
    const auto here = end.queue_pair.endpoint().value();
    end.queue_pair.connect(peer.queue_pair.endpoint().value()).value();
    peer.queue_pair.connect(here).value();
    end.remote = peer.memory.remote();
    for (const Case& test : cases()) {
        measure(test, "direct", test.direct, end, peer);
        measure(test, "rdmx", test.ours, end, peer);
    }
    pending() = {};
}

}  // namespace

void let_complete() {
    const auto [test, peer, pause] = pending();
    for (std::size_t i = 0; test->peer == PeerPart::sends && i < test->requests; ++i) {
        peer->queue_pair.post(rdmx::Send{.local = peer->local, .id = 1}).value();
    }
    drain(*peer, test->peer == PeerPart::none ? 0 : test->requests);
    std::this_thread::sleep_for(pause);
}

}  // namespace overhead

int main() try {
    overhead::measure_all();
    return 0;
} catch (const std::exception& error) {
    std::cerr << "rdmx-overhead: " << error.what() << '\n';
    return 1;
}
