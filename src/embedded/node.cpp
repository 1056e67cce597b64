#include "embedded/node.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>

#include <array>
#include <ctime>
#include <system_error>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/try.hpp"
#include "base/workers.hpp"
#include "embedded/faults/injector.hpp"
#include "embedded/survey.hpp"
#include "embedded/verbs/by_habit.hpp"

namespace rdmx::embedded {
namespace {

constexpr int look_again_ms = 1;
constexpr int until_woken = -1;

}  // namespace

Result<std::shared_ptr<Node>> Node::create(Settings settings) {
    RDMX_ASSIGN(Epoll epoll, Epoll::create());
    RDMX_ASSIGN(Timer timer, Timer::create());
    RDMX_ASSIGN(Signal stop, Signal::create());
    RDMX_ASSIGN(Signal presence, Signal::create());
    // A member's "bit" comes back in its event, where the fabric keeps the descriptor itself.
    for (const int fd : {timer.fd(), stop.fd()}) RDMX_TRY(epoll.add(fd, static_cast<std::uint32_t>(fd)));
    auto node = std::make_shared<Node>(
        std::move(settings), Descriptors{std::move(epoll), std::move(timer), std::move(stop), std::move(presence)});
    RDMX_TRY(node->fabric.start(node->epoll_.fd()));
    try {
        node->thread_ = start_thread("rdmx-device", [&running = *node] { running.run(); });
    } catch (const std::system_error& error) {
        const int number = error.code().value();
        return Error(Errc::out_of_resources, "start the embedded device's thread",
                     describe_errno(number) +
                         "; raise the limit on threads (`ulimit -u`, or the cgroup's pids.max) or on address space "
                         "(`ulimit -v`)",
                     {.system_errno = number});
    }
    return node;
}

Node::Node(Settings chosen, Descriptors descriptors)
    : settings(std::move(chosen)),
      gids(settings.gids, settings.transport),
      alarms(std::move(descriptors.timer)),
      fabric(*this, alarms, settings),
      adapter(fabric, alarms, gids, settings),
      connections(adapter),
      agents(adapter),
      epoll_(std::move(descriptors.epoll)),
      stop_(std::move(descriptors.stop)),
      presence_(std::move(descriptors.presence)) {}

Node::~Node() {
    const NoCancel no_cancel;
    stop_.raise();
    if (thread_.joinable()) thread_.join();
}

void Node::stop_thread() noexcept {
    const NoCancel no_cancel;
    stop_.raise();
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    ++deadline.tv_sec;  // A signal handler may have called exit() while its thread held the lock.
    pthread_timedjoin_np(thread_.native_handle(), nullptr, &deadline);
}

std::vector<std::byte> Node::describe() const { return answer_survey(*this); }

void Node::set_faults(std::unique_ptr<Injector> injector) noexcept { faults_ = std::move(injector); }

int Node::run_with_faults(CommandName name, const std::function<int()>& body) {
    int error = faults_->before(name);
    if (error == 0) error = body();
    faults_->after(name, error);
    return error;
}

template <class Request>
int Node::post_with_faults(std::uint32_t command, QueuePair& queue_pair, Request* first, Request** refused) {
    *refused = first;
    const auto body = [&] {
        faults_->concerns({.queue_pair = queue_pair.description.number});
        if (const int error = refusal_after_end(queue_pair); error != 0) return error;
        if constexpr (std::is_same_v<Request, detail::RawReceive>) {
            return post_by_habit(adapter, queue_pair, first, refused);
        } else {
            return queue_pair.post(first, refused);
        }
    };
    return run_with_faults({CommandSet::verbs, command}, std::cref(body));  // A copy would be allocated.
}

int Node::post_any(QueuePair& queue_pair, detail::RawSend* first, detail::RawSend** refused) {
    const bool local = queue_pair.has_local_peer.load(std::memory_order_relaxed);
    if (local) first = shards_.post(queue_pair, first);
    if (first == nullptr) return 0;
    const Locked locked(*this);
    if (faults_) return post_with_faults(IB_USER_VERBS_CMD_POST_SEND, queue_pair, first, refused);
    if (!local) count_post();
    return queue_pair.post(local ? shards_.post_locked(queue_pair, first) : first, refused);
}

int Node::post_any(QueuePair& queue_pair, detail::RawReceive* first, detail::RawReceive** refused) {
    if (queue_pair.receive_completions->shard != nullptr) [[unlikely]] {
        const auto held = Shards::enter(*queue_pair.receive_completions);
        if (queue_pair.state() != QueuePairState::error) return queue_pair.post(first, refused);
    }
    const Locked locked(*this);
    if (faults_) return post_with_faults(IB_USER_VERBS_CMD_POST_RECV, queue_pair, first, refused);
    return queue_pair.post(first, refused);
}

int Node::post_all_or_none(QueuePair& queue_pair, detail::RawSend* first) {
    const Locked locked(*this);
    count_post();
    if (!faults_) return queue_pair.post_all_or_none(first);
    return run_with_faults({CommandSet::verbs, IB_USER_VERBS_CMD_POST_SEND}, [&] {
        faults_->concerns({.queue_pair = queue_pair.description.number});
        const int error = refusal_after_end(queue_pair);
        return error != 0 ? error : queue_pair.post_all_or_none(first);
    });
}

int Node::post(SharedReceiveQueue& queue, detail::RawReceive* first, detail::RawReceive** refused) {
    const Locked locked(*this);
    return faults_ ? post_by_habit(adapter, queue, first, refused) : queue.post(first, refused);
}

int Node::poll_with_poison(CompletionQueue& queue, int capacity, detail::RawCompletion* completions) {
    const int count = poll(queue, capacity, completions);
    std::for_each_n(completions, count, poison_undefined_fields);
    return count;
}

int Node::poll_any(CompletionQueue& queue, int capacity, detail::RawCompletion* completions) {
    if (queue.shard != nullptr) {
        constexpr std::uint32_t patience = 256;  // The queue may also be waiting for another node.
        const auto held = Shards::enter(queue);
        if (queue.size() != 0 || ++queue.empty_polls_in_shard % patience != 0) {
            const auto wanted = static_cast<std::uint32_t>(std::max(capacity, 0));
            return static_cast<int>(adapter.take_completions(queue, wanted, completions));
        }
    }
    lock_.lock();
    return finish_poll(queue, capacity, completions);
}

int Node::finish_poll(CompletionQueue& queue, int capacity, detail::RawCompletion* completions) {
    constexpr std::uint32_t patience = 1024;
    constexpr std::uint32_t patience_for_an_answer = 256;
    const auto wanted = static_cast<std::uint32_t>(std::max(capacity, 0));
    {
        const Locked locked(*this, std::adopt_lock);
        // Taking in more while completions wait would use receives up faster than they can be posted again.
        const bool works = queue.size() == 0;
        // The thread stands by only for polls that do its work.
        if (works) count_poll();
        const bool moved =
            works && (fabric.poll() || (++empty_polls_ % patience_for_an_answer == 0 && fabric.read_pending_acks()));
        if (moved || queue.size() != 0) {
            empty_polls_ = 0;
            return static_cast<int>(adapter.take_completions(queue, wanted, completions));
        }
        if (empty_polls_ % patience != 0) return 0;
        fabric.nudge_peers();
        fabric.rest_idle_links();
    }
    sched_yield();  // The peer may be waiting for this processor.
    return 0;
}

void Node::spin_for(const CmEvents& events) {
    constexpr std::chrono::microseconds longest{100};
    const Clock::time_point end = Clock::now() + longest;
    for (bool first = true;; first = false) {
        const bool late = !first && Clock::now() >= end;
        const Locked locked(*this);
        if (first && !events.empty()) return;
        if (first && !spin_backoff_.due()) return expect_sleep();
        // Whoever has armed a queue may be asleep, and needs the thread to stay alert.
        if (adapter.armed_queues.users == 0) count_poll();
        fabric.poll();
        if (!events.empty()) return spin_backoff_.note_success();
        if (late) {
            spin_backoff_.note_failure();
            return expect_sleep();
        }
    }
}

Result<Mapping> Node::allocate(std::size_t size) {
    const Locked locked(*this);
    return fabric.library_memory().allocate(size);
}

std::uint64_t Node::claim(const std::byte* start) {
    const Locked locked(*this);
    return fabric.library_memory().claim(start);
}

void Node::set_present(bool now_present) {
    const Locked locked(*this);
    change_presence(now_present);
}

void Node::change_presence(bool now_present) {
    if (std::exchange(present_, now_present) == now_present) return;
    connections.set_present(now_present);
    if (now_present) {
        ++incarnation_;
    } else {
        adapter.on_device_removed();
    }
    presence_.raise();
}

void Node::deliver(const Arrival& arrival) {
    if (arrival.packet.kind < PacketKind::acknowledge) unanswered_posts_ = 0;
    if (arrival.packet.kind < PacketKind::handshake && !faults_) [[likely]] {
        return adapter.deliver(arrival);
    }
    deliver_unusual(arrival);
}

void Node::deliver_unusual(const Arrival& arrival) {
    if (arrival.packet.kind < PacketKind::handshake) {
        if (!faults_->intercept(arrival.packet)) adapter.deliver(arrival);
        return;
    }
    if (arrival.packet.kind != PacketKind::handshake) return agents.deliver(arrival);
    adapter.finish_deliveries();  // An answer to the handshake must not overtake an acknowledgement.
    connections.deliver(arrival);
}

void Node::resume(std::uint32_t queue_pair) {
    if (QueuePair* waiting = adapter.find_queue_pair(queue_pair)) waiting->resume();
}

void Node::lose(std::uint32_t node) {
    adapter.queue_pairs.for_each([node](std::uint32_t /*index*/, QueuePair& each) { each.on_node_lost(node); });
    connections.on_node_lost(node);
    agents.on_node_lost(node);
}

void Node::expect_sleep() {
    polls_.store(0, std::memory_order_relaxed);
    standing_by_.store(false, std::memory_order_relaxed);
    // A doorbell is off only if it has rung or the thread stands by, so the thread is about to look in any case.
    if (fabric.request_doorbells()) doorbells_are_new_ = true;
    constexpr int most_rounds = 64;
    for (int round = 0; round < most_rounds && fabric.progress(); ++round) continue;
}

// A few polls are usual between two sleeps, so it takes more to begin standing by than to go on.
bool Node::application_polls() noexcept {
    constexpr std::uint32_t steady_polling = 32;
    const std::uint32_t needed = standing_by_.load(std::memory_order_relaxed) ? 1 : steady_polling;
    if (polls_.load(std::memory_order_relaxed) < needed) return false;
    polls_.store(0, std::memory_order_relaxed);
    return true;
}

// Returns how many milliseconds the thread may sleep.
int Node::take_turn() {
    const bool standing_by = application_polls();
    standing_by_.store(standing_by, std::memory_order_relaxed);
    const bool moved = fabric.progress();
    fabric.rest_idle_links();
    if (standing_by) return look_again_ms;
    if (moved) return 0;
    if (fabric.request_doorbells()) doorbells_are_new_ = true;
    if (fabric.progress()) return 0;
    // A peer may have written without yet seeing the request; see Link::notify().
    return std::exchange(doorbells_are_new_, false) || fabric.crowded() ? look_again_ms : until_woken;
}

void Node::run() {
    std::array<epoll_event, 32> events{};
    for (int timeout = until_woken;;) {
        const int count = std::max(epoll_wait(epoll_.fd(), events.data(), events.size(), timeout), 0);
        if (count == 0 && !fabric.crowded() && standing_by_.load(std::memory_order_relaxed) &&
            polls_.exchange(0) != 0) {
            timeout = look_again_ms;
            continue;
        }
        const Locked locked(*this);
        for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
            if (event.data.fd == stop_.fd()) return;
            if (event.data.fd == alarms.fd()) {
                alarms.service();
            } else {
                fabric.handle(event.data.fd);
            }
        }
        timeout = take_turn();
    }
}

}  // namespace rdmx::embedded
