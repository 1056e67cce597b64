#pragma once

#include <rdmx/verbs/queue_pair.hpp>

#include "verbs/datagram_receives.hpp"
#include "verbs/resource.hpp"

namespace rdmx {

/// What stands behind a QueuePair. (QueuePairState is the public name of its place in the state machine.)
class QueuePairImpl final : public Resource, public std::enable_shared_from_this<QueuePairImpl> {
public:
    /// What the library last set or saw; the device can move to `error` by itself.
    struct Known {
        QueuePairState state = QueuePairState::reset;
        std::uint8_t port = 1;
        std::uint16_t pkey_index = 0;
        /// Unset on iWARP unless an id moves the queue pair: the kernel agrees it there, out of the library's sight.
        std::optional<std::uint8_t> initiator_depth{};
        std::uint32_t qkey = default_qkey;
        std::optional<Endpoint> endpoint{};  ///< As last told to the application.
        std::chrono::nanoseconds ack_timeout{};
        bool closed_in_order = false;  ///< Both ends have agreed that its connection is over.
    };

    /// A pool, which is offered the queue pair when its handle is dropped after an orderly close.
    class Recycler {
    public:
        /// False if it is to be destroyed after all.
        virtual bool take_back(std::shared_ptr<QueuePairImpl> core) = 0;

    protected:
        ~Recycler() = default;
    };

    QueuePairImpl(DeviceImpl& device, provider::QueuePair& backing, const QueuePairOptions& options,
                  bool has_shared_receive_queue);
    static QueuePair handle(std::shared_ptr<QueuePairImpl> core);

    /// In the order of QueuePairParents. An XRC target has only its XRC domain.
    using Resource::parent;

    Result<> modify(const QueuePairAttributes& attributes);
    /// In order, and in one system call where the provider can. It stops at the first failure. The values
    /// are not checked, so they must come from the kernel or the library.
    Result<> apply(std::span<const wire::Change> changes);
    /// Also brings known() up to date.
    Result<QueuePairAttributes> query();
    /// Asks the device whether it has failed, or its connection is closing.
    bool has_ended();
    /// Moves to `init`, ready to take receives.
    Result<> initialize();
    /// The same under the lock that it was made under, while no other thread knows it.
    Result<> initialize_new(const DeviceImpl::ControlLock& control);
    /// Moves to `reset`, and makes it as these options made it.
    Result<> renew(const QueuePairOptions& options);
    /// Moves a datagram queue pair from `init` to `ready_to_send`.
    Result<> activate();
    /// Moves to `error`, so that every outstanding request completes.
    void flush();
    /// Records a change that the kernel made, as it does on iWARP.
    void assume(const QueuePairAttributes& attributes);

    Result<> resize(std::uint32_t send_depth, std::uint32_t receive_depth);
    /// Counted, so that several ids can join one group with it. Destruction detaches from all groups.
    Result<> attach(const Gid& group, std::uint16_t lid);
    Result<> detach(const Gid& group, std::uint16_t lid);
    Result<Ece> ece();
    Result<Ece> set_ece(const Ece& wanted);
    /// As provider::QueuePair's.
    bool awaits_living_peer();

    [[nodiscard]] bool is_reliable() const noexcept {
        return type != QueuePairType::unreliable && type != QueuePairType::datagram;
    }
    [[nodiscard]] Known known();
    /// That of known(), without its lock.
    [[nodiscard]] QueuePairState state() const noexcept { return state_.load(std::memory_order_relaxed); }
    void remember(const Endpoint& endpoint);
    void note_orderly_close();
    void set_recycler(std::weak_ptr<Recycler> recycler);

    void on_handle_released() noexcept override;

    [[nodiscard]] bool has_receive_queue() const noexcept {
        return !shares_receives && type != QueuePairType::xrc_initiator;
    }

    detail::Lane<detail::PostSend> send_lane;
    detail::Lane<detail::PostReceive> receive_lane;
    const std::uint32_t number;
    const QueuePairType type;
    const bool shares_receives;
    QueuePairCapacity capacity;
    const provider::LateRequests late_requests;
    const DeviceImpl::FullQueueErrors* full_errors;
    DatagramReceives datagram_receives;

    /// The key of the id that it is connected through, or 0.
    std::atomic<std::uint64_t> owner{0};
    /// Not 0 during an iWARP handshake, when destroying it would block until the peer answers. Its handle then only
    /// flushes it, and the id's reference is the one that destroys it.
    std::atomic<unsigned> handshakes{0};

private:
    struct Group {
        Gid gid;
        std::uint16_t lid;
        friend bool operator==(const Group&, const Group&) = default;
    };

    void before_destroy() noexcept override;
    std::string_view contain_leak() override;
    [[nodiscard]] bool occupied() const noexcept override;
    std::uint64_t on_event(AsyncEvent& event) noexcept override;
    Result<> apply(const DeviceImpl::ControlLock& control, std::span<const wire::Change> changes);
    void record(std::span<const wire::Change> changes);
    Error modify_error(std::string_view operation, const QueuePairAttributes& attributes, const Error& error);

    std::atomic<QueuePairState> state_{QueuePairState::reset};
    std::atomic<bool> pooled_{false};  // Whether `recycler_` is set.
    std::mutex known_mutex_;
    Known known_;
    std::weak_ptr<Recycler> recycler_;  // Dropped by any change that a reset does not undo.
    std::vector<Group> groups_;         // One entry for each attach(); guarded by a UseLock.
};

}  // namespace rdmx
