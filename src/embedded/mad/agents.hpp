#pragma once

#include <rdma/ib_user_mad.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/event_queue.hpp"
#include "embedded/fabric/directory.hpp"
#include "embedded/gid_table.hpp"
#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

/// What is written to or read from a `umad` file: its header, then a whole message.
struct MadRecord {
    ib_user_mad_hdr header{};
    std::vector<std::byte> message{};
};

/// What waits to be read from a file.
class MadRecords {
public:
    MadRecords(std::uint8_t own_port, Signal signal) noexcept : port(own_port), queue_(std::move(signal)) {}

    const std::uint8_t port;

    [[nodiscard]] int fd() const noexcept { return queue_.fd(); }
    [[nodiscard]] bool empty() const noexcept { return queue_.empty(); }
    /// Messages that arrive meanwhile are lost.
    [[nodiscard]] bool full() const noexcept { return bytes_ >= most_bytes; }
    [[nodiscard]] const MadRecord& front() const noexcept { return *queue_.front(); }

    void push(MadRecord record) {
        const auto kept = std::make_shared<const MadRecord>(std::move(record));
        queue_.push(kept);
        bytes_ += sizeof(MadRecord) + kept->message.size();
    }
    void pop() {
        bytes_ -= sizeof(MadRecord) + front().message.size();
        queue_.pop();
    }

private:
    static constexpr std::size_t most_bytes = 32U << 20U;

    EventQueue<std::shared_ptr<const MadRecord>> queue_;
    std::size_t bytes_ = 0;
};

/// The management agents of a node. A message crosses whole, so the segments of a long one are never seen. Commands
/// return 0 or an errno.
class Agents {
public:
    explicit Agents(Adapter& adapter) noexcept
        : adapter_(adapter),
          fabric_(adapter.fabric),
          gids_(adapter.gids),
          timer_(adapter.alarms, [this] { expire(); }) {}

    int add(MadRecords& file, ib_user_mad_reg_req2& request);
    int remove(const MadRecords& file, std::uint32_t number);
    void close(const MadRecords& file);
    int send(const MadRecords& file, MadRecord record);

    void deliver(const Arrival& arrival);
    void on_node_lost(std::uint32_t node) { incomplete_.erase(node); }

private:
    struct Agent {
        MadRecords* file = nullptr;
        std::map<std::string, Listing> served{};
    };
    struct Request {
        MadRecord record;
        Clock::time_point deadline;
    };

    [[nodiscard]] std::uint32_t transaction_prefix(std::uint32_t agent) const noexcept {
        return fabric_.node() << 16U | agent;
    }
    void transmit(const MadRecord& record, std::uint8_t port);
    void receive(MadRecord record, std::uint8_t port);
    void expire();

    Adapter& adapter_;
    Fabric& fabric_;
    GidTable& gids_;
    std::map<std::uint32_t, Agent> agents_;
    std::uint16_t last_agent_ = 0;
    std::map<std::uint64_t, Request> unanswered_;                 // By transaction.
    std::map<std::uint32_t, std::vector<std::byte>> incomplete_;  // What has come so far from each node.
    Alarm timer_;
};

}  // namespace rdmx::embedded
