#include <rdmx/net/listener.hpp>

#include <algorithm>
#include <deque>

#include <rdmx/cm/name_lookup.hpp>

#include "net/address_watch.hpp"
#include "net/connection_impl.hpp"

namespace rdmx::net {
namespace {

Result<> check_accept_options(std::string_view operation, const ConnectionOptions& options) {
    if (options.device.empty() && options.source.family() == AddressFamily::none)
        return check_connection_options(operation, options);
    return Error(Errc::invalid_argument, operation,
                 "`device` and `source` are for connect(); to keep to one device, listen on its address");
}

/// It refers to no loop, so that it can cross threads.
struct RequestImpl final : detail::Object {
    RequestImpl(std::shared_ptr<GatePage> own_page, cm::ConnectRequest own_request)
        : page(std::move(own_page)),
          request(std::move(own_request)),
          local(request.local_address().value_or(Address())),
          peer(request.peer_address().value_or(Address())) {}

    [[nodiscard]] bool inherited() const noexcept override { return page->inherited(); }

    Result<Connection> accept(const std::shared_ptr<LoopImpl>& loop, const ConnectionOptions& options,
                              const ProtocolMaker& maker) {
        const std::string operation = "accept from " + peer.to_string();
        if (answered) return Error(Errc::invalid_state, operation, "the request has been answered already");
        RDMX_TRY(check_accept_options(operation, options));
        RDMX_TRY(request.migrate(loop->channel));
        RDMX_ASSIGN(Connection connection, ConnectionImpl::prepare(loop, request, options, maker));
        RDMX_TRY(Internal::peek<ConnectionImpl>(connection)->accept(request, options));
        answered = true;
        return connection;
    }

    /// A rejection with no reason is also what the kernel sends for a server that is busy or gone, so clients try again
    /// after it. The application's own always has one.
    Result<> reject(std::span<const std::byte> reason) {
        std::vector<std::byte> data(reason.begin(), reason.end());
        if (std::ranges::all_of(data, [](std::byte one) { return one == std::byte{}; })) {
            const auto text = std::as_bytes(std::span(std::string_view("rejected")));
            const std::size_t room = request.private_data_limits().value_or(cm::PrivateDataLimits{}).reject;
            if (data.size() + text.size() <= room) data.insert(data.end(), text.begin(), text.end());
        }
        RDMX_TRY(request.reject(data));
        answered = true;
        return {};
    }

    void on_handle_released() noexcept override {
        if (!answered) static_cast<void>(reject({}));
    }

    const std::shared_ptr<GatePage> page;
    cm::ConnectRequest request;
    const Address local;
    const Address peer;
    bool answered = false;
};

class ListenerImpl final : public detail::Object, public OperationOwner, private Timed {
public:
    ListenerImpl(std::shared_ptr<LoopImpl> loop, const Address& own_address, const ListenerOptions& options)
        : address(own_address), loop_(std::move(loop)), options_(options) {}

    [[nodiscard]] bool inherited() const noexcept override { return loop_->inherited(); }
    [[nodiscard]] std::string subject() const override { return address.to_string(); }
    [[nodiscard]] const cm::Id& id() const noexcept { return id_; }

    void on_handle_released() noexcept override {
        loop_->set_deadline(*this, never);
        watch_.stop();
        while (!takers_.empty()) loop_->give_up(takers_.front(), Errc::cancelled, "the listener has been destroyed");
    }

    Result<> start() {
        RDMX_TRY(watch_.start(address));
        return listen();
    }

    Result<> listen() {
        RDMX_ASSIGN(cm::Id id, loop_->channel.create_id());
        // Connections of an earlier listener on this port may still be closing.
        if (address.port() != 0) RDMX_TRY(id.set_reuse_address(true));
        if (address.family() == AddressFamily::ipv6) RDMX_TRY(id.set_ipv6_only(options_.ipv6_only));
        // Past its own backlog the kernel drops requests in silence, so a small one is left to on_request().
        RDMX_TRY(id.listen(address, {.backlog = std::max(options_.backlog, ListenerOptions{}.backlog)}));
        RDMX_ASSIGN(const Address bound, id.local_address());
        address = address.with_port(bound.port());
        id.on<cm::ConnectRequest>([this](cm::ConnectRequest request) { on_request(std::move(request)); });
        // A wildcard listener never gets these: the kernel itself spreads it over the devices as they come and go.
        id.on<cm::DeviceRemoved>([this](const cm::DeviceRemoved&) {
            requests_.clear();
            lose_address("its device has gone");
        });
        id.on<cm::AddressChanged>([this](const cm::AddressChanged&) { lose_address("its bond has failed over"); });
        id_ = std::move(id);
        return {};
    }

    /// With `options` the result is a Connection, and without them an IncomingConnection.
    Operation& take(const ConnectionOptions* options, const ProtocolMaker& maker, const Wait& wait) {
        Operation& operation = loop_->begin("accept on", this);
        if (options != nullptr) {
            if (const auto valid = check_accept_options("accept", *options); !valid) {
                loop_->finish(operation, valid);
                return operation;
            }
            operation.attachment = std::make_shared<KeptOptions>(*options, maker);
        }
        takers_.push_back(operation);
        serve();
        loop_->limit(operation, wait);
        return operation;
    }

    Address address;

private:
    void on_request(cm::ConnectRequest request) {
        if (requests_.size() == options_.backlog) {
            return loop_->logger().log(LogLevel::info, "listener on ", subject(), ": a request is rejected, since ",
                                       options_.backlog, " are waiting");
        }
        if (!takes_packets_of(request) && options_.agree_on_mtu) {
            static_cast<void>(request.reject({}, cm::RejectReason::vendor_options));
            return;
        }
        requests_.push_back(std::make_shared<RequestImpl>(loop_->page, std::move(request)));
        serve();
    }

    /// On RoCE the kernel accepts all the same, and every full packet is then lost. It cannot be made to give the
    /// reject reason for a bad MTU, so the one for an unsupported option serves; connect() then asks with smaller
    /// packets.
    bool takes_packets_of(const cm::ConnectRequest& request) {
        const Mtu asked = request.path_mtu().value_or(plain_ethernet_mtu);
        if (asked <= plain_ethernet_mtu) return true;
        const Address local = request.local_address().value_or(Address());
        const Clock::time_point now = Clock::now();
        if (local == checked_.address && asked <= checked_.mtu && now < checked_.until) return true;
        const auto device = request.device();
        const auto port = device ? device->port(request.device_port().value_or(std::uint8_t{1})) : device.error();
        // Accepting will meet the same error, and report it.
        if (!port) return true;
        checked_ = {local, port->active_mtu, now + std::chrono::seconds(1)};
        if (asked <= port->active_mtu || port->transport != Transport::roce) return true;
        loop_->logger().log(
            LogLevel::warn, "listener on ", subject(), ": ", request.peer_address().value_or(Address()).to_string(),
            " asks for an MTU of ", static_cast<unsigned>(asked), ", but that of ", quote(device->info().name), " is ",
            static_cast<unsigned>(port->active_mtu),
            options_.agree_on_mtu
                ? "; it is rejected until it asks for less"
                : "; its full packets will be lost, so give both interfaces the same MTU or set agree_on_mtu");
        return false;
    }

    void serve() {
        for (; !takers_.empty() && !requests_.empty(); requests_.pop_front()) {
            Operation& taker = takers_.front();
            const auto* options = static_cast<const KeptOptions*>(taker.attachment.get());
            if (options == nullptr) {
                loop_->finish_with<IncomingConnection>(taker, Internal::wrap<IncomingConnection>(requests_.front()));
                continue;
            }
            auto accepted = requests_.front()->accept(loop_, *options, options->maker);
            // A request that has gone with its device is no fault of the caller's.
            const bool gone =
                !accepted && accepted.error().code() == Errc::device_removed && !requests_.front()->request.device();
            if (!gone) hand_over(taker, std::move(accepted));
        }
    }

    void lose_address(std::string_view why) {
        if (!id_) return;
        id_ = {};
        loop_->logger().log(LogLevel::warn, "listener on ", subject(), ": ", why,
                            "; it listens again as soon as it can");
        try_again_later();
    }

    /// Nothing announces that an address is usable again, since that takes both the device and its interface.
    void try_again_later() { loop_->set_deadline(*this, Clock::now() + std::chrono::milliseconds(100)); }

    void on_deadline() override {
        const Result<> listening = listen();
        const bool away = !listening && (listening.error().code() == Errc::address_unavailable ||
                                         listening.error().code() == Errc::device_removed ||
                                         listening.error().code() == Errc::no_device);
        refusals_ = listening || away ? 0 : refusals_ + 1;
        if (listening) return;
        try_again_later();
        // The address is back, and something else stands in the way. For a moment that can be the old listener.
        constexpr unsigned most_quiet_refusals = 10;
        while (refusals_ > most_quiet_refusals && !takers_.empty()) {
            loop_->finish(takers_.front(), during(takers_.front().describe(), listening.error()));
        }
    }

    const std::shared_ptr<LoopImpl> loop_;
    const ListenerOptions options_;
    AddressWatch watch_{*loop_, [this] { lose_address("its address has left its interface"); }};
    unsigned refusals_ = 0;
    /// The MTU of the port that the last large request came to, since asking an adapter for it is slow.
    struct {
        Address address;
        Mtu mtu = plain_ethernet_mtu;
        Clock::time_point until;
    } checked_;
    cm::Id id_;
    std::deque<std::shared_ptr<RequestImpl>> requests_;
    List<Operation> takers_;
};

}  // namespace

Operation& accept_next(Listener& listener, const ConnectionOptions& options, const ProtocolMaker& maker,
                       const Wait& wait) {
    auto* const state = Internal::usable<ListenerImpl>(listener);
    if (state == nullptr) return Operation::refused(Internal::unusable(listener, "accept"));
    return state->take(&options, maker, wait);
}

Result<Connection> accept_request(Loop& loop, IncomingConnection& request, const ConnectionOptions& options,
                                  const ProtocolMaker& maker) {
    RDMX_ASSIGN(const auto state, Internal::use<RequestImpl>(request, "accept"));
    RDMX_ASSIGN(const auto target, Internal::use<LoopImpl>(loop, "accept"));
    return state->accept(target, options, maker);
}

}  // namespace rdmx::net

namespace rdmx {

using detail::Internal;

Address IncomingConnection::peer_address() const noexcept {
    const auto* state = Internal::peek<net::RequestImpl>(*this);
    return state != nullptr ? state->peer : Address();
}

Address IncomingConnection::local_address() const noexcept {
    const auto* state = Internal::peek<net::RequestImpl>(*this);
    return state != nullptr ? state->local : Address();
}

std::span<const std::byte> IncomingConnection::private_data() const noexcept {
    const auto* state = Internal::peek<net::RequestImpl>(*this);
    return state != nullptr ? state->request.private_data() : std::span<const std::byte>();
}

Result<Device> IncomingConnection::device() const {
    RDMX_ASSIGN(const auto state, Internal::use<net::RequestImpl>(*this, "open a request's device"));
    return state->request.device();
}

Result<Connection> IncomingConnection::accept(Loop& loop, const ConnectionOptions& options) {
    return net::accept_request(loop, *this, options, {});
}

Result<> IncomingConnection::reject(std::span<const std::byte> private_data) {
    RDMX_ASSIGN(const auto state, Internal::use<net::RequestImpl>(*this, "reject"));
    return state->reject(private_data);
}

Result<Listener> Listener::listen(Loop& loop, const Address& address, const ListenerOptions& options) {
    RDMX_ASSIGN(auto own, Internal::use<net::LoopImpl>(loop, "listen"));
    if (options.backlog == 0) return Error(Errc::invalid_argument, "listen", "backlog is 0, and must be at least 1");
    auto state = std::make_shared<net::ListenerImpl>(std::move(own), address, options);
    RDMX_TRY(state->start());
    return Internal::wrap<Listener>(std::move(state));
}

Result<Listener> Listener::listen(Loop& loop, std::string_view address, const ListenerOptions& options) {
    RDMX_ASSIGN(cm::NameLookup lookup, cm::NameLookup::start(loop.context(), address));
    RDMX_ASSIGN(const std::vector<Address> found, lookup.get(net::usual_timeout));
    Result<Listener> first = listen(loop, found.front(), options);
    for (std::size_t i = 1; !first && i < found.size(); ++i) {
        if (auto other = listen(loop, found[i], options)) return other;
    }
    return first;
}

Address Listener::local_address() const noexcept {
    const auto* state = Internal::peek<net::ListenerImpl>(*this);
    return state != nullptr ? state->address : Address();
}

const cm::Id& Listener::id() const noexcept {
    static const cm::Id none;
    const auto* state = Internal::peek<net::ListenerImpl>(*this);
    return state != nullptr ? state->id() : none;
}

Pending<IncomingConnection> Listener::next_request(const Wait& wait) {
    auto* const state = Internal::usable<net::ListenerImpl>(*this);
    if (state == nullptr) return net::refusal<IncomingConnection>(Internal::unusable(*this, "accept"));
    return net::pending<IncomingConnection>(state->take(nullptr, {}, wait));
}

Pending<Connection> Listener::accept(const ConnectionOptions& options, const Wait& wait) {
    return net::pending<Connection>(net::accept_next(*this, options, {}, wait));
}

}  // namespace rdmx
