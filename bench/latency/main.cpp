// Two polling processes on the embedded device bounce an 8-byte message. Prints the median one-way time in
// microseconds, which is also what `ucx_perftest -t tag_lat` reports first.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include <rdmx/rdmx.hpp>

namespace {

constexpr std::uint64_t warm_up_rounds = 10'000;
constexpr std::uint64_t timed_rounds = 200'000;
constexpr std::uint32_t queue_depth = 64;

class Player {
public:
    Player(const std::string& fabric, int from_peer, int to_peer)
        : device_(rdmx::Context::open({.backend = rdmx::Backend::embedded, .fabric = fabric})->open_device().value()),
          domain_(device_.create_protection_domain().value()),
          completions_(device_.create_completion_queue({.polled_only = true}).value()),
          queue_pair_(domain_.create_queue_pair(completions_, {.capacity = {.send_depth = queue_depth}}).value()),
          memory_(domain_.allocate(2 * sizeof(std::uint64_t)).value()) {
        const auto swap = [&](auto value) {
            if (write(to_peer, &value, sizeof value) != sizeof value ||
                read(from_peer, &value, sizeof value) != sizeof value) {
                throw std::runtime_error("the other process has gone");
            }
            return value;
        };
        queue_pair_.connect(swap(queue_pair_.endpoint().value())).value();
        for (std::uint32_t i = 0; i < queue_depth / 2; ++i) post_receive();
        swap('!');
    }

    void send(std::uint64_t round) {
        const rdmx::Slice out = memory_.slice(0, sizeof round);
        std::memcpy(out.bytes().data(), &round, sizeof round);
        queue_pair_.post(rdmx::Send{.local = out, .signalled = round % (queue_depth / 4) == 0}).value();
    }

    void post_receive() { queue_pair_.post(rdmx::Receive{.local = inbox()}).value(); }

    void await(std::uint64_t round) {
        std::array<rdmx::Completion, 1> space{};
        for (bool received = false; !received;) {
            for (const rdmx::Completion& done : completions_.poll(space).value()) {
                done.result().value();
                received = done.kind() == rdmx::CompletionKind::receive;
            }
        }
        if (std::memcmp(inbox().bytes().data(), &round, sizeof round) != 0)
            throw std::runtime_error("wrong data arrived");
    }

private:
    [[nodiscard]] rdmx::Slice inbox() const { return memory_.slice(sizeof(std::uint64_t), sizeof(std::uint64_t)); }

    rdmx::Device device_;
    rdmx::ProtectionDomain domain_;
    rdmx::CompletionQueue completions_;
    rdmx::QueuePair queue_pair_;
    rdmx::MemoryRegion memory_;
};

void answer(Player player) {
    for (std::uint64_t round = 0; round < warm_up_rounds + timed_rounds; ++round) {
        player.await(round);
        player.send(round);
        player.post_receive();
    }
}

double serve(Player player) {
    std::vector<std::chrono::duration<double, std::micro>> trips(warm_up_rounds + timed_rounds);
    auto last = std::chrono::steady_clock::now();
    for (std::uint64_t round = 0; round < trips.size(); ++round) {
        player.send(round);
        if (round != 0) player.post_receive();
        player.await(round);
        const auto now = std::chrono::steady_clock::now();
        trips[round] = now - last;
        last = now;
    }
    const auto middle = trips.end() - timed_rounds / 2;
    std::nth_element(trips.begin() + warm_up_rounds, middle, trips.end());
    return middle->count() / 2;
}

}  // namespace

int main() try {
    const std::string fabric = "latency-" + std::to_string(getpid());
    std::array<int, 2> down{};
    std::array<int, 2> up{};
    const pid_t child = pipe(down.data()) == 0 && pipe(up.data()) == 0 ? fork() : -1;
    if (child < 0) throw std::runtime_error("cannot start the other process");
    close(child == 0 ? down[1] : up[1]);
    alarm(300);  // Neither polls for ever if the other dies.
    if (child == 0) {
        answer(Player(fabric, down[0], up[1]));
        return 0;
    }
    const double latency = serve(Player(fabric, up[0], down[1]));
    int status = 0;
    if (waitpid(child, &status, 0) != child || status != 0) throw std::runtime_error("the other process failed");
    std::printf("%.3f\n", latency);
    return 0;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "rdmx-latency: %s\n", error.what()));
    return 1;
}
