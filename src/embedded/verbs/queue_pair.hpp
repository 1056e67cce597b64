#pragma once

#include <rdma/ib_user_verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "embedded/verbs/completion_queue.hpp"
#include "embedded/verbs/requester.hpp"
#include "embedded/verbs/responder.hpp"

namespace rdmx::embedded {

class Adapter;
class SharedReceiveQueue;
class TargetHold;
struct TargetRecord;

/// The attributes of a queue pair, in the kernel's encodings.
struct QueuePairContext {
    ib_uverbs_qp_dest route{};
    ib_uverbs_qp_dest alternate_route{};
    std::uint32_t qkey = 0;
    std::uint32_t receive_sequence = 0;  ///< Of the next message expected.
    std::uint32_t send_sequence = 0;     ///< Of the next message posted.
    std::uint32_t peer = 0;
    std::uint32_t access = 0;
    std::uint8_t path_mtu = 0;
    std::uint8_t migration_state = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t not_ready_delay = 0;
    std::uint8_t port = 0;
    std::uint8_t timeout = 0;
    std::uint8_t retry_count = 0;
    std::uint8_t not_ready_retry_count = 0;
    std::uint8_t alternate_port = 0;
    std::uint8_t alternate_timeout = 0;
    std::uint8_t pkey_index = 0;
    std::uint8_t alternate_pkey_index = 0;
};

class QueuePair : public EventSource {
public:
    struct Description {
        std::uint32_t number;
        QueuePairType type;
        QueuePairCapacity capacity;
        bool signal_all;
        SharedReceiveQueue* shared = nullptr;
    };

    QueuePair(Adapter& device, Domain& parent, CompletionQueue& send_queue, CompletionQueue& receive_queue,
              const Description& wanted);
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    ~QueuePair();

    /// These return 0 or an errno. A change that is refused has no effect.
    int modify(const ib_uverbs_modify_qp& change);
    int post(detail::RawSend* first, detail::RawSend** refused) {
        while (first != nullptr && state_ == QueuePairState::ready_to_send && requester.send_at_once(*first)) {
            first = first->next;
        }
        return first != nullptr ? enqueue(first, refused) : 0;
    }
    int post(detail::RawReceive* first, detail::RawReceive** refused);
    int post_all_or_none(detail::RawSend* first);
    int query(ib_uverbs_query_qp_resp& reply);

    [[nodiscard]] QueuePairState state() const noexcept { return state_; }
    [[nodiscard]] bool reliable() const noexcept { return description.type == QueuePairType::reliable || is_xrc(); }
    [[nodiscard]] bool is_xrc() const noexcept { return description.type >= QueuePairType::xrc_initiator; }
    /// Whose packets it takes, if it is connected.
    [[nodiscard]] std::uint32_t correspondent() const noexcept {
        return description.type == QueuePairType::xrc_initiator ? requester.destination() : context.peer;
    }
    [[nodiscard]] bool takes_packets() const noexcept {
        return state_ >= QueuePairState::ready_to_receive && state_ != QueuePairState::error;
    }
    /// Whether it has been in ready_to_send since its last reset.
    [[nodiscard]] bool was_ready() const noexcept { return was_ready_; }
    /// On InfiniBand: where a connected queue pair's packets go.
    [[nodiscard]] subnet::Header route() const noexcept;
    /// On InfiniBand: whether the request has come to its port and partition, and if it is connected, from its peer's.
    [[nodiscard]] bool admits(const Packet& request) const noexcept;

    /// On iWARP: goes to ready_to_send with the attributes in `context`.
    void start();
    /// Enters the error state and flushes both queues.
    void fail();
    /// Completes what the state says is flushed.
    void finish_flush();
    /// After a send has failed. A datagram queue pair goes on receiving.
    void fail_sending();
    /// 0 or an errno.
    int resize(std::uint32_t send_depth, std::uint32_t receive_depth);
    /// Moves to the alternate path; false if none is armed.
    bool migrate();
    /// Takes on the state of an XRC target, to act for it.
    void become(const TargetRecord& target) noexcept;

    /// Has resume() called once the link has room.
    void wait_for_room(Link& link);
    void resume();
    void on_node_lost(std::uint32_t node);

    Adapter& adapter;
    const Use<Domain> domain;
    const Use<CompletionQueue> send_completions;
    const Use<CompletionQueue> receive_completions;
    Description description;
    std::uint32_t reported_number = description.number;  ///< In completions; an XRC target's is not this node's.
    std::unique_ptr<TargetHold> target_hold;             ///< Set if it is a handle of an XRC target.
    /// Whether sends may take the short ways of Requester and Responder, which know only RoCE's rules.
    const bool takes_short_ways;
    std::atomic<bool> has_local_peer{false};  ///< A hint that needs no lock: the peer is of this node.
    std::uint64_t connection = 0;             ///< On iWARP, the CmId::name of the id that has it.
    QueuePairContext context;
    Requester requester;
    Responder responder;

private:
    [[nodiscard]] int check(const ib_uverbs_modify_qp& change) const;
    void apply(const ib_uverbs_modify_qp& change) noexcept;
    int modify_own(const ib_uverbs_modify_qp& change);
    [[gnu::noinline]] int enqueue(detail::RawSend* first, detail::RawSend** refused);
    [[nodiscard]] int check_iwarp(const ib_uverbs_modify_qp& change) const;
    void stop();
    void flush();

    QueuePairState state_ = QueuePairState::reset;
    bool was_ready_ = false;
    bool owes_last_receive_event_ = false;
    std::uint32_t waiting_for_node_ = 0;
};

}  // namespace rdmx::embedded
