#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/completion.hpp>
#include <rdmx/verbs/ece.hpp>
#include <rdmx/verbs/endpoint.hpp>
#include <rdmx/verbs/memory_window.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>
#include <rdmx/verbs/work_request.hpp>

struct ibv_qp;

namespace rdmx {

/// The outcome of posting a batch, which is success if all of it was posted. Otherwise the error belongs to the request
/// at index posted() (`bad_wr`), and neither that request nor any later one was posted.
class [[nodiscard]] BatchResult : public Result<> {
public:
    BatchResult(std::size_t posted, const Result<>& outcome) noexcept : Result<>(outcome), posted_(posted) {}
    [[nodiscard]] std::size_t posted() const noexcept { return posted_; }

private:
    std::size_t posted_;
};

/// A queue pair (QP, `ibv_qp`). Only one thread at a time may post to the send queue, and one to the receive queue; the
/// other calls are thread-safe.
///
/// On a kernel device rdmx takes no lock and allocates nothing for a post that succeeds, until the queue pair fails; a
/// libibverbs provider may lock. The embedded device takes a lock, and may wake the peer by a system call. Between
/// queue pairs of one context, threads on different CQs mostly take different locks; see CompletionQueue::poll().
///
/// Once the queue pair's destruction returns, the device has stopped using the buffers of its requests. Whether
/// completions that were already queued can still be polled depends on the device.
class RDMX_API QueuePair : public Handle {
public:
    QueuePair() noexcept = default;

    /// Posts one work request (`ibv_post_send`, `ibv_post_recv`). Fails with Errc::queue_full if the queue is full.
    [[gnu::always_inline]] Result<> post(const Send& send) { return post_one(send); }
    [[gnu::always_inline]] Result<> post(const SendTo& send) { return post_one(send); }
    [[gnu::always_inline]] Result<> post(const Write& write) { return post_one(write); }
    [[gnu::always_inline]] Result<> post(const Read& read) { return post_one(read); }
    [[gnu::always_inline]] Result<> post(const FetchAdd& atomic) { return post_one(atomic); }
    [[gnu::always_inline]] Result<> post(const CompareSwap& atomic) { return post_one(atomic); }

    Result<> post(WorkRequest request) {
        request.link(nullptr);
        const int failure = enter(lanes_.value.send, request.needs_, &request.raw_);
        if (failure != 0) [[unlikely]]
            return recover(request.raw_, request.needs_, failure);
        return {};
    }

    [[gnu::always_inline]] Result<> post(const Receive& receive) {
        Single<detail::RawReceive> one;  // NOLINT(*-member-init)
        one.raw.id = receive.id;
        one.raw.slices = receive.local.list_;
        one.raw.slice_count = receive.local.count_;
        return submit(lanes_.value.receive, one, receive.local, needs_of(receive));
    }

    /// Posts a batch in order, with one doorbell. The requests are linked into a list in place, which writes to them
    /// but does not change their meaning.
    BatchResult post(std::span<WorkRequest> requests);
    BatchResult post(std::span<const Receive> receives);

    /// Posts a request that binds the window to a part of its region, and returns what the peer needs, with a new rkey.
    /// The rkey is valid by the time any later request is carried out, so the next Send can carry it. The call counts
    /// as a post to the send queue, and takes the window's lock.
    Result<RemoteBuffer> bind(const MemoryWindow& window, const BindOptions& options);

    [[nodiscard]] std::uint32_t number() const noexcept;
    [[nodiscard]] QueuePairType type() const noexcept;
    /// The capacity that the device granted, which is at least what was requested.
    [[nodiscard]] QueuePairCapacity capacity() const noexcept;

    /// Queries the device for the current state.
    [[nodiscard]] Result<QueuePairState> state() const;
    /// Queries the device (`ibv_query_qp`). The fields that do not apply to the queue pair's type are unset.
    [[nodiscard]] Result<QueuePairAttributes> attributes() const;
    /// Makes a state transition or changes attributes (`ibv_modify_qp`). If it is refused, the error names the
    /// attribute that is missing or not allowed.
    Result<> modify(const QueuePairAttributes& attributes);
    /// Makes the transition to ERR, so that every outstanding request completes. Requests that are posted later
    /// complete too, unless the device refuses them, in which case the post fails with Errc::flushed.
    Result<> flush();
    /// Changes the depths of both queues. The outstanding requests are kept, and must fit. No other call on the queue
    /// pair may run meanwhile.
    Result<> resize(std::uint32_t send_depth, std::uint32_t receive_depth);
    /// Creates an unconnected queue pair with the same PD, queues, type, capacity, port, partition and Q_Key.
    [[nodiscard]] Result<QueuePair> create_similar() const;

    /// The ECE options that the queue pair would offer a peer (`ibv_query_ece`). They are all 0 if the device has none.
    [[nodiscard]] Result<Ece> ece() const;
    /// Applies a peer's ECE options (`ibv_set_ece`), and returns those that the device will use. Call it before
    /// connecting; it leaves the queue pair in INIT. A device that names a vendor in ece() may still fail this with
    /// Errc::not_supported.
    Result<Ece> set_ece(const Ece& ece);

    /// Returns what the peer needs for its connect(). Without `gid`, the best local GID is chosen: those of this
    /// network namespace first, then routable before link-local, RoCE v2 before v1, and IPv4 before IPv6.
    Result<Endpoint> endpoint(const std::optional<Gid>& gid = {});
    /// Connects without the connection manager, by taking the queue pair through RTR to RTS. It uses the GID of the
    /// last endpoint(), and the smaller MTU and read depths of the two sides. Both sides must call it. iWARP cannot do
    /// this.
    Result<> connect(const Endpoint& peer, const EndpointOptions& options = {});

    /// Takes a UD queue pair to RTS without the connection manager. It also recovers one after a failed send. From SQE
    /// the receives stay posted; from ERR none do, so poll the flushed completions first.
    Result<> activate();
    /// Returns the Destination for datagrams to the peer whose endpoint() is given.
    [[nodiscard]] Result<Destination> destination(const Endpoint& peer, std::uint32_t qkey = default_qkey) const;
    /// Returns the Destination for a reply to a datagram that was received into `buffer`, which begins with the GRH.
    [[nodiscard]] Result<Destination> sender(const Completion& completion, std::span<const std::byte> buffer) const;
    /// Attaches a UD queue pair to a multicast group (`ibv_attach_mcast`), until it is destroyed or detach() has been
    /// called as often as attach(). This does not join the group in the network; cm::Id::join() does both.
    Result<> attach(const Destination& group);
    Result<> detach(const Destination& group);

    /// Takes this queue pair's oldest unread asynchronous event, if there is one. The first 16 are kept.
    Result<std::optional<AsyncEvent>> try_next_event();

    /// Destroys the queue pair now, or says why the device would not.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_qp*> native() const;

private:
    friend struct detail::Internal;
    friend class SharedReceiveQueue;

    struct Lanes {
        detail::Lane<detail::PostSend>* send = &detail::shut_lane<detail::PostSend>;
        detail::Lane<detail::PostReceive>* receive = &detail::shut_lane<detail::PostReceive>;
    };
    static constexpr int not_entered = -0x10000;

    QueuePair(detail::Lane<detail::PostSend>* send, detail::Lane<detail::PostReceive>* receive) noexcept
        : lanes_(Lanes{send, receive}) {}

    /// One request on the stack, of which only what the provider reads is set. `needs` is first so that a failure is
    /// reported with an address that the usual path has no use for, and that takes no register across its call.
    template <class Raw>
    struct Single {
        std::uint32_t needs;
        int failure;
        Raw* refused;
        detail::RawSlice slice;
        Raw raw;
    };

    static std::uint32_t needs_of(const Receive& receive) noexcept {
        return detail::need_receive | (receive.local.lists_empty_slice() ? detail::flaw_empty_slice : 0);
    }

    template <class Operation>
    [[gnu::always_inline]] Result<> post_one(const Operation& operation) {
        Single<detail::RawSend> one;  // NOLINT(*-member-init)
        return submit(lanes_.value.send, one, operation.local, WorkRequest::describe(one.raw, operation));
    }

    template <class Function, class Raw>
    [[gnu::always_inline]] Result<> submit(detail::Lane<Function>* lane, Single<Raw>& one, const Slices& local,
                                           std::uint32_t needs) {
        one.slice = local.single_;
        one.raw.next = nullptr;
        if (local.list_ == nullptr) one.raw.slices = &one.slice;
        // Tested apart, since the rest of what a request needs is nearly always a constant.
        if ((needs & detail::any_flaw) == 0) [[likely]] {
            needs &= ~detail::any_flaw;
            const int failure = enter(lane, needs, &one.raw, &one.refused);
            if (failure == 0) [[likely]]
                return {};
            one.failure = failure;
        } else {
            one.failure = not_entered;
        }
        one.needs = needs;
        return recover(one);
    }

    template <class Function, class Raw>
    static int enter(detail::Lane<Function>* lane, std::uint32_t needs, Raw* first) {
        Raw* refused;  // NOLINT(cppcoreguidelines-init-variables): written by the provider, never read.
        return enter(lane, needs, first, &refused);
    }

    template <class Function, class Raw>
    static int enter(detail::Lane<Function>* lane, std::uint32_t needs, Raw* first, Raw** refused) {
        const detail::Passage passage(*lane);
        if (!passage.open() || (lane->accepted.load(std::memory_order_relaxed) & needs) != needs) [[unlikely]] {
            return not_entered;
        }
        return lane->call(lane->queue, first, refused);
    }

    /// Posts after all if the state had changed behind the library's back; otherwise explains the failure.
    [[gnu::cold]] Result<> recover(detail::RawSend& request, std::uint32_t needs, int failure);
    [[gnu::cold]] Result<> recover(detail::RawReceive& request, int failure);
    [[gnu::cold]] Result<> recover(Single<detail::RawSend>& one);
    [[gnu::cold]] Result<> recover(Single<detail::RawReceive>& one);

    template <class Queue>
    static BatchResult post_receives(Queue& queue, detail::Lane<detail::PostReceive>* lane,
                                     std::span<const Receive> receives);

    detail::Cached<Lanes> lanes_;
};

}  // namespace rdmx
