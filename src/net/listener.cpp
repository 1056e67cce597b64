#include <rdmx/net/listener.hpp>

#include <deque>

#include <rdmx/cm/name_lookup.hpp>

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

    Result<Connection> accept(const std::shared_ptr<LoopImpl>& loop, const ConnectionOptions& options) {
        const std::string operation = "accept from " + peer.to_string();
        if (answered) return Error(Errc::invalid_state, operation, "the request has been answered already");
        RDMX_TRY(check_accept_options(operation, options));
        RDMX_TRY(request.migrate(loop->channel));
        RDMX_ASSIGN(Connection connection, ConnectionImpl::prepare(loop, request, options));
        ConnectionImpl& state = *Internal::peek<ConnectionImpl>(connection);
        state.private_data.assign(request.private_data().begin(), request.private_data().end());
        RDMX_ASSIGN(cm::Id id, request.accept(state.queue_pair, ConnectionImpl::handshake_options(
                                                                    options, options.timeout.value_or(usual_timeout))));
        answered = true;
        state.attach(std::move(id));
        return connection;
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

    void on_handle_released() noexcept override {
        loop_->set_deadline(*this, never);
        while (!takers_.empty()) loop_->give_up(takers_.front(), Errc::cancelled, "the listener has been destroyed");
    }

    Result<> listen() {
        RDMX_ASSIGN(cm::Id id, loop_->channel.create_id());
        // Connections of an earlier listener on this port may still be closing.
        if (address.port() != 0) RDMX_TRY(id.set_reuse_address(true));
        if (address.family() == AddressFamily::ipv6) RDMX_TRY(id.set_ipv6_only(options_.ipv6_only));
        RDMX_TRY(id.listen(address, {.backlog = options_.backlog}));
        RDMX_ASSIGN(const Address bound, id.local_address());
        address = address.with_port(bound.port());
        id.on<cm::ConnectRequest>([this](cm::ConnectRequest request) {
            if (requests_.size() == options_.backlog) return;
            requests_.push_back(std::make_shared<RequestImpl>(loop_->page, std::move(request)));
            serve();
        });
        // A wildcard listener never gets this: the kernel itself spreads it over the devices as they come and go.
        id.on<cm::DeviceRemoved>([this](const cm::DeviceRemoved&) {
            id_ = {};
            requests_.clear();
            try_again_later();
        });
        id_ = std::move(id);
        return {};
    }

    /// With `options` the result is a Connection, and without them an IncomingConnection.
    Operation& take(const ConnectionOptions* options, const Wait& wait) {
        Operation& operation = loop_->begin("accept on", this);
        if (options != nullptr) {
            if (const auto valid = check_accept_options("accept", *options); !valid) {
                loop_->finish(operation, valid);
                return operation;
            }
            operation.attachment = std::make_shared<KeptOptions>(*options);
        }
        takers_.push_back(operation);
        serve();
        loop_->limit(operation, wait);
        return operation;
    }

    Address address;

private:
    void serve() {
        for (; !takers_.empty() && !requests_.empty(); requests_.pop_front()) {
            Operation& taker = takers_.front();
            const auto* options = static_cast<const KeptOptions*>(taker.attachment.get());
            if (options == nullptr) {
                loop_->finish_with<IncomingConnection>(taker, Internal::wrap<IncomingConnection>(requests_.front()));
                continue;
            }
            auto accepted = requests_.front()->accept(loop_, *options);
            // A request that has gone with its device is no fault of the caller's.
            const bool gone =
                !accepted && accepted.error().code() == Errc::device_removed && !requests_.front()->request.device();
            if (!gone) loop_->finish_with(taker, std::move(accepted));
        }
    }

    /// Nothing announces that an address is usable again, since that takes both the device and its interface.
    void try_again_later() { loop_->set_deadline(*this, Clock::now() + std::chrono::milliseconds(100)); }

    void on_deadline() override {
        if (!listen()) try_again_later();
    }

    const std::shared_ptr<LoopImpl> loop_;
    const ListenerOptions options_;
    cm::Id id_;
    std::deque<std::shared_ptr<RequestImpl>> requests_;
    List<Operation> takers_;
};

}  // namespace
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
    RDMX_ASSIGN(const auto state, Internal::use<net::RequestImpl>(*this, "accept"));
    RDMX_ASSIGN(const auto target, Internal::use<net::LoopImpl>(loop, "accept"));
    return state->accept(target, options);
}

Result<> IncomingConnection::reject(std::span<const std::byte> private_data) {
    RDMX_ASSIGN(const auto state, Internal::use<net::RequestImpl>(*this, "reject"));
    RDMX_TRY(state->request.reject(private_data));
    state->answered = true;
    return {};
}

Result<Listener> Listener::listen(Loop& loop, const Address& address, const ListenerOptions& options) {
    RDMX_ASSIGN(auto own, Internal::use<net::LoopImpl>(loop, "listen"));
    if (options.backlog == 0) return Error(Errc::invalid_argument, "listen", "backlog is 0, and must be at least 1");
    auto state = std::make_shared<net::ListenerImpl>(std::move(own), address, options);
    RDMX_TRY(state->listen());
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

Pending<IncomingConnection> Listener::next_request(const Wait& wait) {
    auto* const state = Internal::usable<net::ListenerImpl>(*this);
    if (state == nullptr) return net::refusal<IncomingConnection>(Internal::unusable(*this, "accept"));
    return net::pending<IncomingConnection>(state->take(nullptr, wait));
}

Pending<Connection> Listener::accept(const ConnectionOptions& options, const Wait& wait) {
    auto* const state = Internal::usable<net::ListenerImpl>(*this);
    if (state == nullptr) return net::refusal<Connection>(Internal::unusable(*this, "accept"));
    return net::pending<Connection>(state->take(&options, wait));
}

}  // namespace rdmx
