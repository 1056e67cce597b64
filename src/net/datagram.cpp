#include <rdmx/net/datagram.hpp>

#include <list>
#include <map>

#include "base/text.hpp"
#include "net/address_watch.hpp"
#include "net/message_queue_pair.hpp"

namespace rdmx::net {
namespace {

constexpr std::chrono::milliseconds first_rejoin_pause{50};
constexpr std::chrono::milliseconds longest_rejoin_pause{3200};

class DatagramImpl final : public MessageQueuePair {
public:
    using MessageQueuePair::MessageQueuePair;

    Result<> bind(const Address& address, const DatagramOptions& options) {
        local = address;
        if (address.is_wildcard()) {
            return Error(Errc::invalid_argument, name(),
                         "it lives on one device, so give one of that device's addresses");
        }
        if (options.domain != nullptr) RDMX_TRY(Internal::use<DomainImpl>(*options.domain, name()));
        RDMX_ASSIGN(service_, loop->channel.create_id(PortSpace::udp));
        RDMX_TRY(watch_.start(address));
        RDMX_TRY(service_.bind(address));
        RDMX_ASSIGN(local, service_.local_address());
        RDMX_ASSIGN(const Device device, service_.device());
        RDMX_ASSIGN(const std::uint8_t port, service_.device_port());
        RDMX_ASSIGN(const PortInfo info, device.port(port));
        if (!device.capabilities().datagrams) {
            return Error(Errc::not_supported, name(), concat(quote(device.info().name), " has no datagrams"));
        }
        // The address decides the partition.
        RDMX_ASSIGN(const QueuePairAttributes place, service_.queue_pair_attributes(QueuePairState::init));
        RDMX_TRY(open(device, options.domain,
                      {.type = QueuePairType::datagram,
                       .port = port,
                       .pkey_index = place.pkey_index.value_or(0),
                       .message_size = static_cast<std::uint16_t>(info.active_mtu),
                       .send_depth = options.send_depth,
                       .receive_depth = options.receive_depth}));
        RDMX_TRY(queue_pair.modify(place));
        RDMX_TRY(queue_pair.activate());
        start_sending();
        // A look-up leaves nothing behind, and one that cannot be answered is rejected.
        service_.on<cm::ConnectRequest>(
            [this](cm::ConnectRequest request) { static_cast<void>(request.accept(queue_pair)); });
        service_.on<cm::AddressChanged>(
            [this](const cm::AddressChanged&) { lose_address("its bond has failed over"); });
        return service_.listen();
    }

    /// Finds a peer, or joins a group.
    Operation& look_up(const Address& target, bool group, const Wait& wait) {
        Operation& operation = loop->begin(group ? "join a group from" : "resolve a peer from", this);
        if (reason()) {
            loop->finish(operation, *reason());
        } else if (group && find_group(target) != lookups_.end()) {
            loop->finish(operation, Error(Errc::invalid_state, "join " + target.to_string(), "it is a member already"));
        } else {
            const auto lookup =
                lookups_.insert(lookups_.end(), {.target = target, .group = group, .waiter = &operation});
            loop->limit(operation, wait);
            check(lookup, begin(lookup));
        }
        return operation;
    }

    Result<> leave(const Address& group) {
        const auto found = find_group(group);
        if (found == lookups_.end()) return Error(Errc::invalid_state, "leave " + group.to_string(), "it is no member");
        drop(found, Error(Errc::cancelled, "join " + group.to_string(), "leave() was called meanwhile"));
        return {};
    }

    Operation& send(const AddressHandle& to, std::shared_ptr<detail::Object> target, std::span<const std::byte> bytes,
                    const Wait& wait) {
        Operation& operation = begin_send("send from", wait);
        const AddressHandle* way = &to;
        const auto found = corrections_.empty() ? corrections_.end() : corrections_.find(target);
        if (found != corrections_.end() && !operation.done) {
            const Correction& correction = found->second;
            if (bytes.size() > correction.most_bytes) {
                loop->finish(operation, Error(Errc::limit_exceeded, operation.describe(),
                                              concat("the message has ", bytes.size(),
                                                     " bytes, but the MTU of the path to that peer is ",
                                                     correction.most_bytes, "; split it")));
            } else if (correction.successor) {
                way = &correction.successor;
                target = object_of(*way);
            }
        }
        // The device needs the handle until the send completes, even if the caller has let go of both.
        operation.attachment = std::move(target);
        submit_copy(operation, SendTo{.to = way}, bytes);
        return operation;
    }

    [[nodiscard]] std::string subject() const override { return local.to_string(); }

    void give_up(Operation& operation, const Error& why) override {
        const auto found = std::ranges::find(lookups_, &operation, &Lookup::waiter);
        if (found == lookups_.end()) return MessageQueuePair::give_up(operation, why);
        drop(found, explained(why, why.code(), concat(found->group ? "join " : "resolve ", found->target.to_string()),
                              why.cause()));
    }

    Address local;

private:
    /// That of a group lasts as long as the membership.
    struct Lookup {
        Address target;
        bool group = false;
        Operation* waiter = nullptr;
        cm::Id id{};
        std::size_t most_bytes = SIZE_MAX;       ///< The path's MTU.
        std::weak_ptr<detail::Object> handle{};  ///< What join() gave.
        Destination destination{};               ///< Where the group was last known to be.
        bool lost = false;                       ///< The membership has ended, and is to be asked for again.
    };
    using Place = std::list<Lookup>::iterator;

    /// What is known of a handle that was given out, and that the handle itself cannot hold.
    struct Correction {
        std::size_t most_bytes = SIZE_MAX;
        AddressHandle successor{};  ///< Of a group that has moved.
    };

    static std::shared_ptr<detail::Object> object_of(const AddressHandle& handle) {
        return Internal::use<detail::Object>(handle, {}).value_or(nullptr);
    }

    void correct(const std::weak_ptr<detail::Object>& handle, Correction correction) {
        std::erase_if(corrections_, [](const auto& known) { return known.first.expired(); });
        corrections_[handle] = std::move(correction);
    }

    Place find_group(const Address& group) {
        return std::ranges::find_if(lookups_, [&group](const Lookup& one) {
            return one.group && one.target.with_port(0) == group.with_port(0);
        });
    }

    Result<> begin(Place lookup) {
        RDMX_ASSIGN(lookup->id, loop->channel.create_id(PortSpace::udp));
        cm::Id& id = lookup->id;
        const auto on_error = [this, lookup](const auto& event) { drop(lookup, event.error); };
        const auto on_answer = [this, lookup](const auto& event) { answer(lookup, event.destination); };
        id.on<cm::AddressError>(on_error);
        id.on<cm::RouteError>(on_error);
        id.on<cm::MulticastError>([this, lookup](const cm::MulticastError& event) {
            lookup->waiter != nullptr ? drop(lookup, event.error) : lose_group(*lookup, event.error);
        });
        id.on<cm::ServiceResolved>(on_answer);
        id.on<cm::MulticastJoined>(on_answer);
        id.on<cm::Closed>([this, lookup](const cm::Closed& event) { check(lookup, event.reason); });
        id.on<cm::AddressResolved>([this, lookup](const cm::AddressResolved&) {
            check(lookup, lookup->group ? lookup->id.join(lookup->target, queue_pair) : lookup->id.resolve_route());
        });
        id.on<cm::RouteResolved>([this, lookup](const cm::RouteResolved&) {
            const auto paths = lookup->id.paths().value_or(std::vector<PathRecord>());
            if (!paths.empty()) lookup->most_bytes = static_cast<std::size_t>(paths.front().mtu);
            // The caller's own wait bounds this, and without one the transport's retries do.
            check(lookup, lookup->id.connect(queue_pair, {.timeout = std::chrono::hours(1)}));
        });
        return id.resolve_address(lookup->target, {.source = local.with_port(0)});
    }

    void answer(Place lookup, const Destination& destination) {
        if (lookup->waiter == nullptr) return regain_group(*lookup, destination);
        auto handle = domain().protection_domain().create_address_handle(destination);
        if (handle) lookup->handle = object_of(*handle);
        if (handle && lookup->most_bytes < message_size()) correct(lookup->handle, {.most_bytes = lookup->most_bytes});
        lookup->destination = destination;
        const bool member = handle && lookup->group;
        loop->finish_with(*std::exchange(lookup->waiter, nullptr), std::move(handle));
        if (!member) lookups_.erase(lookup);
    }

    /// InfiniBand ends every membership when a port flaps or its subnet manager restarts.
    void lose_group(Lookup& group, const Error& why) {
        group.lost = true;
        if (rejoining_.deadline() != never) return;
        if (rejoin_pause_ == first_rejoin_pause) {
            loop->logger().log(LogLevel::warn, name(),
                               " has lost a group, and joins again as soon as it can: ", why.message());
        }
        loop->set_deadline(rejoining_, Clock::now() + rejoin_pause_);
        rejoin_pause_ = std::min(2 * rejoin_pause_, longest_rejoin_pause);
    }

    void rejoin() {
        for (Lookup& group : lookups_) {
            if (!std::exchange(group.lost, false)) continue;
            if (const auto asked = group.id.join(group.target, queue_pair); !asked) lose_group(group, asked.error());
        }
    }

    /// A new subnet manager may give the group another LID, and the application's handle has the old one.
    void regain_group(Lookup& group, const Destination& destination) {
        rejoin_pause_ = first_rejoin_pause;
        if (std::exchange(group.destination, destination) == destination) return;
        auto successor = domain().protection_domain().create_address_handle(destination);
        if (!successor) return fail(failure(successor.error()));
        correct(group.handle, {.successor = std::move(*successor)});
    }

    void lose_address(std::string_view why) {
        fail(Error(Errc::address_unavailable, name(), concat(why, ", and it cannot follow; open a new one"),
                   {.stage = Stage::transfer}));
    }

    void check(Place lookup, const Result<>& step) {
        if (!step) drop(lookup, step.error());
    }

    void drop(Place lookup, const Error& why) {
        if (lookup->waiter != nullptr) loop->finish(*lookup->waiter, why);
        lookups_.erase(lookup);
    }

    [[nodiscard]] std::string name() const override { return "datagram endpoint " + subject(); }

    void on_flushing() override {
        fail(Error(Errc::flushed, name(), "its queue pair has failed; open a new one", {.stage = Stage::transfer}));
    }

    void on_ended() override {
        service_ = {};
        watch_.stop();
        loop->set_deadline(rejoining_, never);
        while (!lookups_.empty()) drop(lookups_.begin(), *reason());
    }

    cm::Id service_;
    std::list<Lookup> lookups_;
    std::map<std::weak_ptr<detail::Object>, Correction, std::owner_less<>> corrections_;
    AddressWatch watch_{*loop, [this] { lose_address("its address has left its interface"); }};
    Alarm<DatagramImpl, &DatagramImpl::rejoin> rejoining_{*this};
    std::chrono::milliseconds rejoin_pause_ = first_rejoin_pause;
};

Pending<AddressHandle> look_up_from(const DatagramSocket& datagram, const Address& target, bool group,
                                    const Wait& wait) {
    auto* const state = Internal::usable<DatagramImpl>(datagram);
    if (state == nullptr) return refusal<AddressHandle>(Internal::unusable(datagram, "look up " + target.to_string()));
    return pending<AddressHandle>(state->look_up(target, group, wait));
}

}  // namespace
}  // namespace rdmx::net

namespace rdmx {

using detail::Internal;
using net::DatagramImpl;

Result<DatagramSocket> DatagramSocket::open(Loop& loop, const Address& local, const DatagramOptions& options) {
    RDMX_ASSIGN(auto own, Internal::use<net::LoopImpl>(loop, "open a datagram endpoint"));
    const auto state = std::make_shared<DatagramImpl>(std::move(own));
    auto datagram = Internal::wrap<DatagramSocket>(state);
    RDMX_TRY(state->bind(local, options));
    return datagram;
}

Pending<AddressHandle> DatagramSocket::resolve(const Address& peer, const Wait& wait) {
    return net::look_up_from(*this, peer, false, wait);
}

Pending<AddressHandle> DatagramSocket::join(const Address& group, const Wait& wait) {
    return net::look_up_from(*this, group, true, wait);
}

Result<> DatagramSocket::leave(const Address& group) {
    RDMX_ASSIGN(const auto state, Internal::use<DatagramImpl>(*this, "leave a group"));
    return state->leave(group);
}

Result<AddressHandle> DatagramSocket::sender(const Message& message) const {
    constexpr std::string_view operation = "find a datagram's sender";
    RDMX_ASSIGN(const auto state, Internal::use<DatagramImpl>(*this, operation));
    if (state->reason()) return *state->reason();
    // An empty message has no buffer, and stands on no slot.
    const auto* slot = message.buffer().size() != 0 ? static_cast<const net::Slot*>(message.head_) : nullptr;
    if (slot == nullptr || !state->received(*slot)) {
        return Error(Errc::invalid_argument, operation, "the message did not arrive on this endpoint");
    }
    RDMX_ASSIGN(const Destination back, state->queue_pair.sender(slot->completion, slot->buffer.bytes()));
    return state->domain().protection_domain().create_address_handle(back);
}

Pending<> DatagramSocket::send(const AddressHandle& to, std::span<const std::byte> bytes, const Wait& wait) {
    auto* const state = Internal::usable<DatagramImpl>(*this);
    if (state == nullptr) return net::refusal(Internal::unusable(*this, "send a datagram"));
    auto target = Internal::use<detail::Object>(to, "send a datagram");
    if (!target) return net::refusal(target.error());
    return net::pending(state->send(to, std::move(*target), bytes, wait));
}

Pending<Message> DatagramSocket::receive(const Wait& wait) {
    auto* const state = Internal::usable<DatagramImpl>(*this);
    if (state == nullptr) return net::refusal<Message>(Internal::unusable(*this, "receive"));
    return net::pending<Message>(state->receive("receive at", wait));
}

Address DatagramSocket::local_address() const noexcept {
    const auto* state = Internal::peek<DatagramImpl>(*this);
    return state != nullptr ? state->local : Address();
}

std::size_t DatagramSocket::max_message_size() const noexcept {
    const auto* state = Internal::peek<DatagramImpl>(*this);
    return state != nullptr ? state->message_size() : 0;
}

const Domain& DatagramSocket::domain() const noexcept {
    static const Domain none;
    const auto* state = Internal::peek<DatagramImpl>(*this);
    return state != nullptr ? state->domain() : none;
}

}  // namespace rdmx
