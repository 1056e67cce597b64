#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <thread>

#include "embedded/backoff.hpp"
#include "embedded/cm/connection_manager.hpp"
#include "embedded/lock.hpp"
#include "embedded/mad/agents.hpp"
#include "embedded/shards.hpp"
#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

class Injector;

enum class CommandSet : std::uint8_t { connection_manager, verbs };

struct CommandName {
    CommandSet set;
    std::uint32_t number;
};

/// One context's share of the embedded device. One lock guards all of it; see also Shards. Whoever polls does the
/// device's work; its thread does it only while nobody polls.
class Node final : private Fabric::Client {
public:
    /// Holds the lock, and before letting go delivers what the node has sent to itself.
    class Locked {
    public:
        explicit Locked(Node& node) noexcept : node_(node) { node_.lock_.lock(); }
        Locked(Node& node, std::adopt_lock_t /*held*/) noexcept : node_(node) {}
        Locked(const Locked&) = delete;
        Locked& operator=(const Locked&) = delete;
        ~Locked() {
            node_.fabric.settle();
            node_.lock_.unlock();
        }

    private:
        Node& node_;
    };

    /// Lets go of the lock inside the scope of a Locked.
    class Unlocked {
    public:
        explicit Unlocked(Node& node) noexcept : node_(node) { node_.lock_.unlock(); }
        Unlocked(const Unlocked&) = delete;
        Unlocked& operator=(const Unlocked&) = delete;
        ~Unlocked() { node_.lock_.lock(); }

    private:
        Node& node_;
    };

    struct Descriptors {
        Epoll epoll;
        Timer timer;
        Signal stop;
        Signal presence;
    };

    static Result<std::shared_ptr<Node>> create(Settings settings);
    Node(Settings chosen, Descriptors descriptors);
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node();

    /// Every command of every file runs through here. `body` returns 0 or an errno.
    template <class Body>
    int run_command(CommandName name, Body body) {
        const Locked locked(*this);
        fabric.progress();  // What reached the device before the command takes effect before it.
        try {
            return faults_ ? run_with_faults(name, body) : body();
        } catch (const std::bad_alloc&) {
            return ENOMEM;
        }
    }

    // The data path, which any number of threads may call at once.
    int post(QueuePair& queue_pair, detail::RawSend* first, detail::RawSend** refused);
    int post(QueuePair& queue_pair, detail::RawReceive* first, detail::RawReceive** refused);
    /// If it refuses any of the requests, it takes none.
    int post_all_or_none(QueuePair& queue_pair, detail::RawSend* first);
    int post(SharedReceiveQueue& queue, detail::RawReceive* first, detail::RawReceive** refused);
    int poll(CompletionQueue& queue, int capacity, detail::RawCompletion* completions);
    /// In place of poll() under Habits::poisoned_completions. The caller chooses once, so that poll() tests nothing.
    int poll_with_poison(CompletionQueue& queue, int capacity, detail::RawCompletion* completions);

    /// Polls until there is an event, but only for a moment, and only while that has lately paid. Sleeping would cost
    /// each step of a handshake two wake-ups: the thread's, and then the application's. Takes the lock.
    void spin_for(const CmEvents& events);

    /// See LibraryMemory. These take the lock.
    Result<Mapping> allocate(std::size_t size);
    std::uint64_t claim(const std::byte* start);

    /// For a node that is never destroyed, as the process exits. It does not wait long.
    void stop_thread() noexcept;

    /// Removes the device, or restores it as a new one. Takes the lock.
    void set_present(bool now_present);
    /// Raised by each such change.
    [[nodiscard]] const Signal& presence_signal() const noexcept { return presence_; }

    // The rest needs the lock.
    /// As set_present().
    void change_presence(bool now_present);
    /// Null unless the node was given faults, which happens before its first command.
    [[nodiscard]] Injector* faults() const noexcept { return faults_.get(); }
    void set_faults(std::unique_ptr<Injector> injector) noexcept;
    [[nodiscard]] bool present() const noexcept { return present_; }
    [[nodiscard]] std::uint64_t incarnation() const noexcept { return incarnation_; }
    /// The application is about to wait for an event, so the thread takes over at once.
    void expect_sleep();

    const Settings settings;
    GidTable gids;
    Deadlines alarms;
    Fabric fabric;
    Adapter adapter;
    ConnectionManager connections;
    Agents agents;

private:
    void deliver(const Arrival& arrival) override;
    void deliver(const Acknowledgement& acknowledgement) override { adapter.deliver(acknowledgement); }
    void finish_deliveries() override { adapter.finish_deliveries(); }
    void resume(std::uint32_t queue_pair) override;
    void lose(std::uint32_t node) override;
    [[nodiscard]] std::vector<std::byte> describe() const override;

    // The data path in general; see conversation.cpp for the short ways.
    [[gnu::noinline]] int post_any(QueuePair& queue_pair, detail::RawSend* first, detail::RawSend** refused);
    [[gnu::noinline]] int post_any(QueuePair& queue_pair, detail::RawReceive* first, detail::RawReceive** refused);
    [[gnu::noinline]] int poll_any(CompletionQueue& queue, int capacity, detail::RawCompletion* completions);
    /// These end a call that holds the lock.
    [[gnu::noinline]] int finish_post(QueuePair& queue_pair, detail::RawSend* first, detail::RawSend** refused);
    [[gnu::noinline]] int finish_poll(CompletionQueue& queue, int capacity, detail::RawCompletion* completions);
    enum class Taken : std::uint8_t { nothing, into_queue, for_caller };
    Taken take_answer(Link& link, const CompletionQueue& queue, detail::RawCompletion& completion);
    [[gnu::noinline]] void deliver_unusual(const Arrival& arrival);
    int run_with_faults(CommandName name, const std::function<int()>& body);
    template <class Request>
    [[gnu::cold, gnu::noinline]] int post_with_faults(std::uint32_t command, QueuePair& queue_pair, Request* first,
                                                      Request** refused);

    void run();
    int take_turn();
    bool application_polls() noexcept;
    void count_poll() noexcept { polls_.store(polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }

    /// An application that streams spends long in posting, and polls soon. Were the thread to wake for each
    /// acknowledgement meanwhile, it would only take the processor and the lock from it.
    void count_post() noexcept {
        constexpr std::uint32_t streaming = 4;
        if (++unanswered_posts_ > streaming) count_poll();
    }

    Epoll epoll_;
    Signal stop_;
    Signal presence_;
    bool present_ = true;
    std::uint64_t incarnation_ = 1;
    std::unique_ptr<Injector> faults_;

    alignas(64) Lock lock_;
    std::atomic<std::uint32_t> polls_{0};  // Since the thread last took note, or the application prepared to sleep.
    std::atomic<bool> standing_by_{false};
    std::uint32_t empty_polls_ = 0;
    std::uint32_t unanswered_posts_ = 0;  // Since the last request came in.
    Backoff spin_backoff_;
    bool doorbells_are_new_ = false;
    Shards shards_{lock_, adapter};
    std::thread thread_;
};

}  // namespace rdmx::embedded
