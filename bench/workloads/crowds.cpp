// What company costs: other threads on the same context, and other contexts that are idle.

#include <algorithm>
#include <array>
#include <deque>
#include <latch>
#include <thread>

#include <rdmx/verbs/protection_domain.hpp>

#include "partner.hpp"

namespace bench {
namespace {

/// Two connected queue pairs, each with a completion queue of its own.
class Couple {
public:
    Couple(const rdmx::Device& from, const rdmx::Device& to, std::uint32_t size)
        : sender_(from, size), receiver_(to, size) {
        const rdmx::Endpoint endpoint = sender_.queue_pair.endpoint().value();
        sender_.queue_pair.connect(receiver_.queue_pair.endpoint().value()).value();
        receiver_.queue_pair.connect(endpoint).value();
        std::ranges::fill(sender_.memory.bytes(), std::byte{1});
    }

    void send(std::uint32_t count) {
        for (std::uint32_t i = 0; i < count; ++i) {
            receiver_.queue_pair.post(rdmx::Receive{.local = receiver_.memory.slice()}).value();
            sender_.queue_pair.post(rdmx::Send{.local = sender_.memory.slice()}).value();
            while (!receiver_.poll()) continue;
            while (!sender_.poll()) continue;
        }
        require(std::ranges::equal(sender_.memory.bytes(), receiver_.memory.bytes()), "wrong data arrived");
    }
    bool poll_sender() { return sender_.poll(); }

private:
    struct Half {
        Half(const rdmx::Device& device, std::uint32_t size)
            : domain(device.create_protection_domain().value()),
              memory(domain.allocate(size).value()),
              completions(device.create_completion_queue({.polled_only = true}).value()),
              queue_pair(domain.create_queue_pair(completions).value()) {}

        bool poll() {
            const auto done = completions.poll(space).value();
            if (!done.empty() && !done[0].ok()) done[0].result().value();
            return !done.empty();
        }

        rdmx::ProtectionDomain domain;
        rdmx::MemoryRegion memory;
        rdmx::CompletionQueue completions;
        rdmx::QueuePair queue_pair;
        std::array<rdmx::Completion, 1> space{};
    };

    Half sender_;
    Half receiver_;
};

rdmx::Device own_device() { return rdmx::Context::open().value().open_device().value(); }

}  // namespace

void threads(const Job& job) {
    const int count = job.one_thread ? 1 : 2;
    const rdmx::Device device = own_device();
    std::latch ready(count + 1);
    std::vector<std::jthread> workers;
    workers.reserve(2);
    for (int i = 0; i < count; ++i) {
        workers.emplace_back([&, i] {
            keep_to_one_processor(i != 0);
            Couple couple(device, device, job.size);
            couple.send(job.warm_up());
            ready.arrive_and_wait();
            couple.send(job.count);
        });
    }
    ready.arrive_and_wait();
    const auto start = rdmx::Clock::now();
    workers.clear();
    const double rate = count * static_cast<double>(job.count) / seconds_since(start);
    report(rate / 1e6, "million/s");
    report(rate * job.size / 1e9, "GB/s");
}

void empty_polls(const Job& job) {
    const rdmx::Device device = own_device();
    std::deque<Couple> couples;
    for (std::uint32_t peer = 0; peer < job.size; ++peer) couples.emplace_back(device, own_device(), 8).send(1);
    const auto poll = [&](std::uint32_t count) {
        for (std::uint32_t i = 0; i < count; ++i) require(!couples.front().poll_sender(), "something arrived");
    };
    poll(job.warm_up());
    const auto start = rdmx::Clock::now();
    poll(job.count);
    report(seconds_since(start) / job.count * 1e9, "ns");
}

}  // namespace bench
