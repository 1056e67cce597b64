#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "embedded/fabric/fabric.hpp"
#include "embedded/gid_table.hpp"
#include "embedded/settings.hpp"
#include "embedded/verbs/groups.hpp"
#include "embedded/verbs/queue_pair.hpp"
#include "embedded/verbs/shared_receive_queue.hpp"

namespace rdmx::embedded {

/// The verbs half of a node: its objects, and the packets between its queue pairs and others.
class Adapter {
public:
    Adapter(Fabric& links, Deadlines& timers, GidTable& addresses, const Settings& chosen)
        : fabric(links),
          alarms(timers),
          gids(addresses),
          settings(chosen),
          limits(chosen.limits),
          infiniband(chosen.transport == Transport::infiniband),
          iwarp(chosen.transport == Transport::iwarp) {
        owing_.reserve(Fabric::run_length);
    }

    [[nodiscard]] QueuePair* find_queue_pair(std::uint32_t number) const noexcept {
        return queue_pairs.find(number - (fabric.node() << queue_pair_bits));
    }

    void deliver(const Arrival& arrival) {
        QueuePair* target = find_queue_pair(arrival.packet.destination);
        if (target == nullptr || !target->responder.take_at_once(arrival)) deliver_to(target, arrival);
    }
    void deliver(const Acknowledgement& acknowledgement);
    /// Has the queue pair's responder acknowledge at the end of this run of deliveries.
    void owe_acknowledgement(std::uint32_t queue_pair) { owing_.push_back(queue_pair); }
    void finish_deliveries();
    /// Answers a request that no queue pair will take.
    void drop(const Packet& request);

    /// Takes up to `capacity` completions, which frees the send slots behind them.
    std::uint32_t take_completions(CompletionQueue& queue, std::uint32_t capacity, detail::RawCompletion* completions);

    /// 0, or the errno that refuses a route.
    int check_route(const ib_uverbs_qp_dest& route);
    /// Gives it the next free number. Null if there is none.
    QueuePair* add_queue_pair(Domain& domain, CompletionQueue& sends, CompletionQueue& receives,
                              QueuePair::Description description);
    void deregister(std::uint32_t number);
    /// Destroys all that a file has made.
    void close(const AsyncEvents* owner);
    /// Has QueuePair::finish_flush() called in a moment.
    void flush_later(std::uint32_t queue_pair);
    /// Tells every open file of an event of a port, or with port 0 of the device.
    void announce(AsyncEventKind kind, std::uint8_t port) const;
    /// Tells every open file, and silences every queue pair.
    void on_device_removed();

    std::uint32_t next_life() noexcept { return ++lives_ != 0 ? lives_ : ++lives_; }
    /// Never 0, so no key is.
    std::uint32_t next_key_byte() noexcept { return keys_ = keys_ % UINT8_MAX + 1; }

    Fabric& fabric;
    Deadlines& alarms;
    GidTable& gids;
    const Settings& settings;
    const Limits& limits;
    const bool infiniband;
    const bool iwarp;
    subnet::Administrator administrator = subnet::Administrator::ready;
    /// On iWARP a connection lasts as long as its queue pair works. This gets QueuePair::connection when that stops.
    std::function<void(std::uint64_t)> end_connection;
    std::set<AsyncEvents*> files;
    Groups groups{fabric};
    ArmedQueues armed_queues;
    bool silent = false;  ///< An injected fault: no request leaves or arrives.

    // Each is declared after those that it depends on.
    Table<Domain> domains;
    Regions regions;
    Table<AddressHandle> address_handles{1024};
    Table<CompletionQueue> completion_queues;
    Table<XrcDomain> xrc_domains;
    Table<SharedReceiveQueue> shared_queues{1024};
    Table<QueuePair> queue_pairs{1U << queue_pair_bits};

private:
    void deliver_to(QueuePair* target, const Arrival& arrival);
    void deliver_to_group(const Arrival& arrival);
    void finish_flushes();
    void deliver_xrc(const Arrival& arrival);
    QueuePair* server_for(SharedReceiveQueue& queue, std::uint32_t place);

    std::vector<std::uint32_t> owing_;
    std::set<std::uint32_t> unflushed_;
    Alarm flush_{alarms, [this] { finish_flushes(); }};
    std::uint32_t lives_ = 0;
    std::uint32_t keys_ = 0;
};

}  // namespace rdmx::embedded
