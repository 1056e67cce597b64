#pragma once

#include <rdma/ib_user_verbs.h>

#include <cstdint>

#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "embedded/verbs/completion_queue.hpp"
#include "embedded/verbs/requester.hpp"
#include "embedded/verbs/responder.hpp"

namespace rdmx::embedded {

class Adapter;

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
};

class QueuePair : public EventSource {
public:
    struct Description {
        std::uint32_t number;
        QueuePairType type;
        QueuePairCapacity capacity;
        bool signal_all;
    };

    QueuePair(Adapter& device, Domain& parent, CompletionQueue& send_queue, CompletionQueue& receive_queue,
              const Description& wanted);
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    ~QueuePair();

    /// These return 0 or an errno. A change that is refused has no effect.
    int modify(const ib_uverbs_modify_qp& change);
    int post(detail::RawSend* first, detail::RawSend** refused);
    int post(detail::RawReceive* first, detail::RawReceive** refused);
    void query(ib_uverbs_query_qp_resp& reply) const;

    [[nodiscard]] QueuePairState state() const noexcept { return state_; }
    [[nodiscard]] bool reliable() const noexcept { return description.type == QueuePairType::reliable; }
    [[nodiscard]] bool takes_packets() const noexcept {
        return state_ >= QueuePairState::ready_to_receive && state_ != QueuePairState::error;
    }
    /// Enters the error state and flushes both queues.
    void fail();

    /// Has resume() called once the link has room.
    void wait_for_room(Link& link);
    void resume();
    void on_node_lost(std::uint32_t node);

    Adapter& adapter;
    const Use<Domain> domain;
    const Use<CompletionQueue> send_completions;
    const Use<CompletionQueue> receive_completions;
    const Description description;
    QueuePairContext context;
    Requester requester;
    Responder responder;

private:
    [[nodiscard]] int check(const ib_uverbs_modify_qp& change) const;
    void apply(const ib_uverbs_modify_qp& change) noexcept;
    void stop();

    QueuePairState state_ = QueuePairState::reset;
    std::uint32_t waiting_for_node_ = 0;
};

}  // namespace rdmx::embedded
