#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/verbs/queue_pair.hpp>

struct ibv_srq;

namespace rdmx {

class CompletionQueue;
class XrcDomain;

/// For ProtectionDomain::create_shared_receive_queue().
struct SharedReceiveQueueOptions {
    std::uint32_t depth = 256;
    std::uint32_t slices = 1;  ///< SGEs in one Receive.
    /// Set both fields to make an XRC SRQ. It serves that domain's targets, and its receives complete on `completions`.
    const XrcDomain* xrc_domain = nullptr;
    const CompletionQueue* completions = nullptr;
};

/// A shared receive queue (SRQ, `ibv_srq`): one pool of receives for many queue pairs, which keep it alive. A receive
/// completes on the CQ of the queue pair that consumed it; unused receives are never flushed. Posting costs the same as
/// on a QueuePair. Only one thread at a time may post or resize(); the other calls are thread-safe.
class RDMX_API SharedReceiveQueue : public Handle {
public:
    SharedReceiveQueue() noexcept = default;

    /// Posts one receive (`ibv_post_srq_recv`). Fails with Errc::queue_full if the queue is full.
    Result<> post(const Receive& receive) {
        const Slices local = receive.local;
        detail::RawReceive raw{receive.id, nullptr, local.list_ != nullptr ? local.list_ : &local.single_,
                               local.count_};
        const int failure = QueuePair::enter(lane_.value.lane, QueuePair::needs_of(receive), &raw);
        if (failure != 0) [[unlikely]]
            return recover(raw, failure);
        return {};
    }
    BatchResult post(std::span<const Receive> receives);

    /// The depth that the device granted, which is at least what was requested. The same holds for slices().
    [[nodiscard]] std::uint32_t depth() const noexcept;
    [[nodiscard]] std::uint32_t slices() const noexcept;
    /// The SRQ number, which an XRC initiator gives to WorkRequest::via(). It is unset unless this is an XRC SRQ.
    [[nodiscard]] std::optional<std::uint32_t> number() const noexcept;

    /// Sets the SRQ limit, which raises one AsyncEventKind::shared_receive_limit_reached when fewer than `limit`
    /// receives are left. A limit of 0 disarms the queue.
    Result<> arm(std::uint32_t limit);
    /// Asks the device for the limit of the last arm(). Most devices say 0 once it has been reached.
    [[nodiscard]] Result<std::uint32_t> limit() const;
    /// Changes the depth. The posted receives are kept, and must fit.
    Result<> resize(std::uint32_t depth);

    /// Takes this queue's oldest unread asynchronous event, if there is one. The first 16 are kept.
    Result<std::optional<AsyncEvent>> try_next_event();

    /// Destroys the queue now, or fails with Errc::busy while a queue pair uses it.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_srq*> native() const;

private:
    friend struct detail::Internal;
    friend class QueuePair;

    explicit SharedReceiveQueue(detail::Lane<detail::PostReceive>* lane) noexcept
        : lane_(detail::LanePointer<detail::PostReceive>{lane}) {}
    [[gnu::cold]] Result<> recover(detail::RawReceive& request, int failure);

    detail::Cached<detail::LanePointer<detail::PostReceive>> lane_;
};

}  // namespace rdmx
