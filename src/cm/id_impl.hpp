#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cm/channel_impl.hpp"

namespace rdmx {
class QueuePairImpl;
}

namespace rdmx::cm {

using abi::cm::IdOption;
using abi::cm::Offer;

/// What an id is created as, and passes on to the ids of its requests.
struct IdKind {
    Result<RawId> create(abi::DeviceFile& file, IdKey key) const {
        return RawId::create(file, static_cast<std::uint16_t>(space), static_cast<std::uint8_t>(type),
                             static_cast<std::uint64_t>(key));
    }

    PortSpace space = PortSpace::tcp;
    QueuePairType type = QueuePairType::reliable;
};

/// Null for an external queue pair.
using OwnQueuePair = std::shared_ptr<QueuePairImpl>;

/// What stands behind an Id: a RawId on a channel, with its handlers. By itself it is the manual id, which passes calls
/// and events straight through; ManagedId overrides those. All but `mutex` needs the lock of the id's channel.
class IdImpl : public detail::Object,
               public Timed,
               public abi::cm::CommandSender,
               public std::enable_shared_from_this<IdImpl> {
public:
    IdImpl(ChannelImpl& channel, IdKey own_key, IdKind own_kind, RawId own_raw);

    [[nodiscard]] bool inherited() const noexcept final { return context.inherited(); }
    void on_handle_released() noexcept final;
    [[nodiscard]] ChannelImpl& channel() const noexcept { return *channel_; }
    /// Needs the locks of both channels.
    virtual Result<> move_to(std::shared_ptr<ChannelImpl> channel);
    void set_handler(EventKind event_kind, std::shared_ptr<detail::EventHandler> handler);
    [[nodiscard]] std::shared_ptr<detail::EventHandler> handler(EventKind event_kind) const;
    [[nodiscard]] bool has_handlers() const noexcept { return !handlers_.empty(); }
    template <EventType T>
    void emit(T&& event, IdImpl* request = nullptr) {
        channel_->enqueue(*this, detail::Internal::make<Event>(key, std::forward<T>(event)), request);
    }
    [[nodiscard]] bool is_datagram() const noexcept { return kind.type == QueuePairType::datagram; }

    /// These bring `location` up to date. The later two fail if it has no device, and the last also sets `device`.
    virtual Result<> locate(std::string_view operation);
    Result<> locate_device(std::string_view operation);
    Result<> open_device(std::string_view operation);
    Result<PrivateDataLimits> private_data_limits(std::string_view operation);
    Result<> set_location(const abi::cm::Addresses& addresses);

    // These are as on Id.
    virtual Result<> set_option(std::string_view operation, IdOption option, std::uint8_t value);
    virtual Result<> bind(const Address& address);
    virtual Result<> listen(const std::optional<Address>& address, const ListenOptions& options);
    virtual Result<> resolve_address(const Address& to, const ResolveOptions& options);
    virtual Result<> resolve_name(std::string_view name, const ResolveOptions& options);
    virtual Result<> resolve_route(std::chrono::milliseconds timeout);
    virtual Result<> set_path(const PathRecord& path);
    virtual Result<std::vector<PathRecord>> paths();
    virtual Result<> join(const Address& group, const OwnQueuePair& own, const JoinOptions& options);
    virtual Result<> leave(const Address& group);
    virtual Result<> connect(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options);
    virtual Result<> accept(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options);
    virtual Result<> reject(std::span<const std::byte> private_data, RejectReason reason);
    virtual Result<> establish();
    virtual Result<> notify_established();
    virtual Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state);
    virtual Result<> disconnect(std::chrono::milliseconds timeout);
    [[nodiscard]] Result<ib_uverbs_qp_attr> suggested_change(QueuePairState state) const;
    /// Puts the arguments of connect() or accept() together. Depths that they leave unset are those that were
    /// `offered`.
    Result<Offer> make_offer(std::string_view operation, ExternalQueuePair named, const HandshakeOptions& options);

    // The channel calls these.
    [[nodiscard]] virtual abi::cm::Prefetch prefetch_for(abi::cm::EventNumber /*number*/) const { return {}; }
    virtual void on_event(const KernelEvent& event);
    /// False if it does not take the request's new id.
    virtual bool on_request(const KernelEvent& event, RawId request);
    void on_command_written(std::optional<int> /*failure*/) override {}
    virtual void on_async_event(const AsyncEvent& /*event*/) {}
    virtual void on_device_lost(const Notice& /*notice*/) {}
    void on_deadline() override {}

    const IdKey key;
    const IdKind kind;
    ContextImpl& context;
    std::optional<RawId> raw;  ///< Unset once the handle has gone, or the connection was abandoned.
    std::optional<Location> location;
    std::shared_ptr<DeviceImpl> device;
    Address peer;
    bool uses_newest_commands = false;  ///< Until then their events, which only a test can cause, stay raw.
    bool passive = false;               ///< It was made by a peer's request,
    ReadDepths offered;                 ///< which offered these.

    std::atomic<std::mutex*> mutex;  ///< That of its channel.
    ChannelImpl::QueuedChain queued;

protected:
    struct Membership {
        Address group{};
        std::uint32_t number = 0;
        std::weak_ptr<QueuePairImpl> receiver{};
        std::optional<Route> attached{};

        void detach() const;
    };

    /// The handle has gone. `raw` is destroyed next, if this leaves it set.
    virtual void abandon() {}
    /// A new id of type `Impl` on this channel, for a request that came to this listener.
    template <class Impl>
    std::shared_ptr<Impl> adopt(const PeerParameters& requester, RawId request) {
        auto child =
            std::allocate_shared<Impl>(Recycling<Impl>(), *channel_, IdKey{context.next_serial()}, kind, request);
        child->passive = true;
        child->offered = requester.depths;
        return child;
    }
    /// Null if the id has left the group that the event is about.
    Membership* membership_of(const KernelEvent& event);

    std::vector<Membership> groups;

private:
    void on_service_event(const KernelEvent& event);

    std::shared_ptr<ChannelImpl> channel_;
    std::vector<std::shared_ptr<std::mutex>> former_mutexes_;
    std::vector<std::pair<EventKind, std::shared_ptr<detail::EventHandler>>> handlers_;
};

/// The time that the kernel takes for a resolution, in milliseconds.
Result<std::uint32_t> kernel_timeout(std::string_view operation, std::chrono::milliseconds timeout);

}  // namespace rdmx::cm
