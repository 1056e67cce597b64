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
    std::uint32_t slices = 1;  ///< In one Receive.
    /// Set both for XRC: the queue then serves that domain's targets, and its receives report to `completions`.
    const XrcDomain* xrc_domain = nullptr;
    const CompletionQueue* completions = nullptr;
};

/// One pool of receives for many queue pairs, which keep it alive. A receive completes on the completion queue of the
/// queue pair that used it; unused ones are never flushed. Posting costs what it does on a QueuePair. Posting and
/// resize() belong to one thread at a time; the other calls are thread-safe.
class RDMX_API SharedReceiveQueue : public Handle {
public:
    SharedReceiveQueue() noexcept = default;

    /// A full queue is Errc::queue_full.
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

    /// What the device granted, which is at least what was asked.
    [[nodiscard]] std::uint32_t depth() const noexcept;
    [[nodiscard]] std::uint32_t slices() const noexcept;
    /// What an XRC initiator gives to WorkRequest::via(); unset without XRC.
    [[nodiscard]] std::optional<std::uint32_t> number() const noexcept;

    /// Asks for one AsyncEventKind::shared_receive_limit_reached when fewer than `limit` receives are left. 0 disarms.
    Result<> arm(std::uint32_t limit);
    /// Asks the device for the limit of the last arm(). Most devices say 0 once it has been reached.
    [[nodiscard]] Result<std::uint32_t> limit() const;
    /// Keeps the posted receives, which must fit.
    Result<> resize(std::uint32_t depth);

    /// The oldest asynchronous event of this queue that has not been taken; the first 16 are kept.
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
