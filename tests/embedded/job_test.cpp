// As many processes as a real job has, each an ordinary user's, and each connected to every other.

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <deque>

#include "base/mapping.hpp"
#include "embedded/fabric/shared_memory.hpp"
#include "embedded/peer.hpp"

namespace rdmx::test {
namespace {

constexpr std::uint32_t most_ranks = 256;
constexpr std::uint32_t message_size = 64;
constexpr std::chrono::minutes long_patience{3};

/// What the processes share.
struct Board {
    pthread_barrier_t barrier;
    std::atomic<std::uint32_t> steps;
    std::array<Address, most_ranks> listeners;
    std::array<std::array<Endpoint, most_ranks>, most_ranks> endpoints;
};

/// Root is exempt from the limit on descriptors in flight.
void become_ordinary(rlim_t descriptors) {
    constexpr uid_t unused = 54321;
    closefrom(3);
    const rlimit limit{descriptors, descriptors};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    if (geteuid() != 0) return;
    ASSERT_EQ(setuid(unused), 0);
    prctl(PR_SET_DUMPABLE, 1);
}

class Rank : Testbed {
public:
    Rank(Board& board, std::uint32_t own, std::uint32_t count)
        : Testbed(Address(), on_own_fabric()), board_(board), own_(own), count_(count) {
        fill(memory_.bytes().last(message_size), own);
        for (std::uint32_t peer = 0; peer < count; ++peer) {
            queue_pairs_.push_back(
                domain_.create_queue_pair(completions_, {.capacity = {.send_depth = 1, .receive_depth = 1}}).value());
            queue_pairs_.back().post(Receive{.local = slot(peer), .id = peer}).value();
        }
    }

    /// No retry is allowed, so a shortage that spent one would show.
    void connect_directly() {
        for (std::uint32_t peer = 0; peer < count_; ++peer) {
            board_.endpoints[own_][peer] = queue_pairs_[peer].endpoint().value();
        }
        meet();
        for (std::uint32_t peer = 0; peer < count_; ++peer) {
            queue_pairs_[peer].connect(board_.endpoints[peer][own_], {.retry_count = 0}).value();
        }
    }

    void connect_by_manager() {
        service_ = listen();
        board_.listeners[own_] = service_.address;
        ids_.resize(own_);
        meet();
        const cm::HandshakeOptions options{
            .private_data = std::as_bytes(std::span(&own_, 1)), .timeout = long_patience, .retry_count = 0};
        cm::EventChannel resolving = new_channel();
        for (std::uint32_t peer = 0; peer < own_; ++peer) {
            ids_[peer] = resolving.create_id().value();
            resolve(resolving, ids_[peer], board_.listeners[peer]);
            ids_[peer].migrate(service_.channel).value();
            ids_[peer].connect(queue_pairs_[peer], options).value();
        }
        for (std::uint32_t established = 1; established < count_; ++board_.steps) {
            cm::Event event = service_.channel.next(long_patience).value();
            if (auto* request = event.get_if<cm::ConnectRequest>()) {
                std::uint32_t peer = 0;
                std::memcpy(&peer, request->private_data().data(), sizeof peer);
                ids_.push_back(request->accept(queue_pairs_.at(peer), options).value());
            } else {
                ASSERT_TRUE(event.is<cm::Established>());
                ++established;
            }
        }
    }

    void exchange() {
        meet();
        for (std::uint32_t peer = 0; peer < count_; ++peer) {
            if (peer != own_) queue_pairs_[peer].post(Send{.local = slot(count_)}).value();
        }
        std::array<Completion, 32> space{};
        for (std::uint32_t done = 0; done < 2 * (count_ - 1); ++board_.steps) {
            for (const Completion& completion : completions_.wait(space, long_patience).value()) {
                completion.result().value();
                ++done;
            }
        }
        for (std::uint32_t peer = 0; peer < count_; ++peer) {
            EXPECT_TRUE(peer == own_ || holds_pattern(slot(peer).bytes(), peer)) << own_ << " from " << peer;
        }
        meet();
    }

private:
    void meet() {
        ++board_.steps;
        pthread_barrier_wait(&board_.barrier);
    }
    [[nodiscard]] Slice slot(std::size_t index) const { return memory_.slice(index * message_size, message_size); }

    Board& board_;
    std::uint32_t own_;
    std::uint32_t count_;
    ProtectionDomain domain_ = device.create_protection_domain().value();
    CompletionQueue completions_ = device.create_completion_queue({.capacity = 2 * count_}).value();
    MemoryRegion memory_ = domain_.allocate((std::size_t{count_} + 1) * message_size).value();
    std::vector<QueuePair> queue_pairs_;
    Service service_;
    std::vector<cm::Id> ids_;
};

void run_job(std::uint32_t count, rlim_t descriptors, void (Rank::*connect)()) {
    if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max < descriptors) {
        GTEST_SKIP() << "the hard limit on descriptors is under " << descriptors;
    }
    const UniqueFd file = embedded::create_sealed_file("job", sizeof(Board)).value();
    const Mapping shared = Mapping::shared(file.get(), 0, sizeof(Board)).value();
    Board& board = *new (shared.bytes().data()) Board();
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board.barrier, &between_processes, count);

    std::deque<Peer> peers;
    for (std::uint32_t own = 0; own < count; ++own) {
        peers.emplace_back([&](const Wire& /*wire*/) {
            become_ordinary(descriptors);
            Rank rank(board, own, count);
            (rank.*connect)();
            rank.exchange();
            _exit(std::fflush(nullptr) != 0 || ::testing::Test::HasFailure() ? 1 : 0);
        });
    }
    for (Peer& peer : peers) {
        for (std::uint32_t seen = 0; !peer.has_ended(); seen = board.steps) {
            ASSERT_TRUE(eventually([&] { return board.steps != seen || peer.has_ended(); })) << "the job is stuck";
        }
        ASSERT_TRUE(peer.passes());
    }
}

// The manual's figures for each peer, and room for a context and the program.
constexpr rlim_t for_most_ranks = 6 * most_ranks + 32;

TEST(Job, MostProcessesConnectDirectly) { run_job(most_ranks, for_most_ranks, &Rank::connect_directly); }
TEST(Job, MostProcessesConnectByTheManager) { run_job(most_ranks, for_most_ranks, &Rank::connect_by_manager); }
TEST(Job, UsualDescriptorsDoFor128Directly) { run_job(128, 1024, &Rank::connect_directly); }
TEST(Job, UsualDescriptorsDoFor128ByTheManager) { run_job(128, 1024, &Rank::connect_by_manager); }

}  // namespace
}  // namespace rdmx::test
