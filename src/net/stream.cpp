#include <rdmx/net/stream.hpp>

#include <bit>

#include "base/text.hpp"
#include "net/stream_impl.hpp"

namespace rdmx::net {
namespace {

/// For what the connection posts by itself: probes, and siw's opening.
constexpr std::uint32_t connection_sends = 16;

Result<StreamPlan> plan_stream(std::string_view operation, const StreamOptions& options) {
    return StreamPlan::make(operation, options, 0, [](ConnectionImpl& connection, StreamCore::Memory memory) {
        return std::make_shared<StreamImpl>(connection, std::move(memory));
    });
}

Pending<Stream> dial_stream(Loop& loop, std::string_view name, const Address& address, const StreamOptions& options,
                            const Wait& wait) {
    const auto plan = plan_stream("connect", options);
    if (!plan) return refusal<Stream>(plan.error());
    return pending<Stream>(dial(loop, name, address, plan->connection, plan->maker, wait));
}

StreamImpl* usable_stream(const Stream& stream) noexcept {
    const auto* const connection = Internal::usable<ConnectionImpl>(stream);
    return connection != nullptr ? static_cast<StreamImpl*>(connection->protocol.get()) : nullptr;
}

/// Has `begin` start an operation, if the handle can be used.
template <class T = void, class Begin>
Pending<T> on_stream(const Stream& stream, std::string_view operation, Begin begin) {
    StreamImpl* const state = usable_stream(stream);
    if (state == nullptr) [[unlikely]]
        return refusal<T>(Internal::unusable(stream, operation));
    return pending<T>(begin(*state));
}

}  // namespace

Result<StreamPlan> StreamPlan::make(std::string_view operation, const StreamOptions& options, std::uint32_t map_size,
                                    CoreMaker make_core) {
    for (const auto& [name, size] : {std::pair("send_buffer_size", options.send_buffer_size),
                                     std::pair("receive_buffer_size", options.receive_buffer_size)}) {
        if (size >= smallest_stream_buffer && size <= largest_stream_buffer) continue;
        return Error(Errc::invalid_argument, operation,
                     concat(name, " is ", size, ", and must be from 4 KiB to 1 GiB"));
    }
    const auto maker = [send = std::bit_ceil(options.send_buffer_size),
                        receive = std::bit_ceil(options.receive_buffer_size), map = wire::rounded_map_size(map_size),
                        make = std::move(make_core)](ConnectionImpl& own) -> Result<std::shared_ptr<Protocol>> {
        auto memory = StreamCore::Memory::allocate(own.domain(), send, receive, map);
        if (!memory) return during("get the buffers of a stream with " + own.subject(), memory.error());
        auto stream = make(own, std::move(*memory));
        RDMX_TRY(stream->start());
        return stream;
    };
    return StreamPlan{{.timeout = options.timeout,
                       .send_depth = StreamCore::send_depth + connection_sends,
                       .receive_depth = StreamCore::receive_depth,
                       .receive_mode = ReceiveMode::lent,
                       .keepalive = options.keepalive,
                       .domain = options.domain,
                       .device = options.device,
                       .source = options.source,
                       .retries = options.retries,
                       .retry_delay = options.retry_delay,
                       .type_of_service = options.type_of_service,
                       .ack_timeout = options.ack_timeout},
                      maker};
}

}  // namespace rdmx::net

namespace rdmx {

Pending<Stream> Stream::connect(Loop& loop, std::string_view peer, const StreamOptions& options, const Wait& wait) {
    return net::dial_stream(loop, peer, Address::parse(peer).value_or(Address()), options, wait);
}

Pending<Stream> Stream::connect(Loop& loop, const Address& peer, const StreamOptions& options, const Wait& wait) {
    if (peer.family() == AddressFamily::none) {
        return net::refusal<Stream>(Error(Errc::invalid_argument, "connect", "the peer's Address is empty"));
    }
    return net::dial_stream(loop, {}, peer, options, wait);
}

Result<Stream> Stream::connect(std::string_view peer, const StreamOptions& options, const Wait& wait) {
    RDMX_ASSIGN(Loop loop, net::private_loop(options.domain));
    return connect(loop, peer, options, wait).wait();
}

Pending<Stream> Stream::accept(Listener& listener, const StreamOptions& options, const Wait& wait) {
    const auto plan = net::plan_stream("accept", options);
    if (!plan) return net::refusal<Stream>(plan.error());
    return net::pending<Stream>(net::accept_next(listener, plan->connection, plan->maker, wait));
}

Result<Stream> Stream::accept(Loop& loop, IncomingConnection& request, const StreamOptions& options) {
    RDMX_ASSIGN(const net::StreamPlan plan, net::plan_stream("accept", options));
    RDMX_ASSIGN(Connection connection, net::accept_request(loop, request, plan.connection, plan.maker));
    return detail::Internal::make<Stream>(std::move(connection));
}

Pending<std::size_t> Stream::read_some(std::span<std::byte> buffer, const Wait& wait) {
    return net::on_stream<std::size_t>(*this, "read", [&](net::StreamImpl& state) -> net::Operation& {
        return state.read(net::StreamImpl::Reading::some, buffer, 0, wait);
    });
}

Pending<> Stream::read(std::span<std::byte> buffer, const Wait& wait) {
    return net::on_stream(*this, "read", [&](net::StreamImpl& state) -> net::Operation& {
        return state.read(net::StreamImpl::Reading::all, buffer, 0, wait);
    });
}

Pending<std::vector<std::byte>> Stream::read_message(std::size_t limit, const Wait& wait) {
    return net::on_stream<std::vector<std::byte>>(*this, "read", [&](net::StreamImpl& state) -> net::Operation& {
        return state.read(net::StreamImpl::Reading::message, {}, limit, wait);
    });
}

Pending<> Stream::write(std::span<const std::span<const std::byte>> parts, const Wait& wait) {
    return net::on_stream(*this, "write",
                          [&](net::StreamImpl& state) -> net::Operation& { return state.write(parts, false, wait); });
}

Pending<> Stream::write_message(std::span<const std::span<const std::byte>> parts, const Wait& wait) {
    return net::on_stream(*this, "write",
                          [&](net::StreamImpl& state) -> net::Operation& { return state.write(parts, true, wait); });
}

Pending<> Stream::shutdown(const Wait& wait) {
    return net::on_stream(*this, "shut down",
                          [&](net::StreamImpl& state) -> net::Operation& { return state.shutdown(wait); });
}

Pending<> Stream::close(const Wait& wait) {
    return net::on_stream(*this, "close", [&](net::StreamImpl& state) -> net::Operation& { return state.close(wait); });
}

Result<> Stream::status() const {
    const net::StreamImpl* const state = net::usable_stream(*this);
    return state != nullptr ? state->status() : detail::Internal::unusable(*this, "get a stream's status");
}

StreamCounters Stream::counters() const noexcept {
    const net::StreamImpl* const state = net::usable_stream(*this);
    return state != nullptr ? state->counters() : StreamCounters{};
}

Address Stream::local_address() const noexcept {
    const auto* state = detail::Internal::peek<net::ConnectionImpl>(*this);
    return state != nullptr ? state->local : Address();
}

Address Stream::peer_address() const noexcept {
    const auto* state = detail::Internal::peek<net::ConnectionImpl>(*this);
    return state != nullptr ? state->peer : Address();
}

}  // namespace rdmx
