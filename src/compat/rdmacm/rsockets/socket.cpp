#include "compat/rdmacm/rsockets/socket.hpp"

#include <algorithm>

namespace rdmx::compat::rsockets {
namespace {

/// Programs pass a backlog of 1 and count on librdmacm's ignoring it. Each of these connections pins its buffers.
constexpr int least_backlog = 128;

/// With the errno that TCP would give.
Error connect_error(const Error& error) {
    switch (error.code()) {
        case Errc::connection_refused:
        case Errc::rejected: return refusal(ECONNREFUSED, error.message());
        case Errc::timed_out: return refusal(ETIMEDOUT, error.message());
        case Errc::disconnected:
        case Errc::connection_lost: return refusal(ECONNRESET, error.message());
        default: return error;
    }
}

}  // namespace

class Socket::Core final : public net::StreamCore {
public:
    Core(net::ConnectionImpl& own_connection, Memory memory, Socket& owner)
        : StreamCore(own_connection, std::move(memory)), owner_(owner) {}

private:
    void hand_over(net::Operation& operation, Connection handle) override {
        connection.loop->finish_with<Connection>(operation, std::move(handle));
    }
    void on_progress() override {
        owner_.publish_mappings();
        owner_.changed();
    }
    void on_released() override { say_goodbye(); }

    Socket& owner_;
};

Result<net::StreamPlan> Socket::plan(const Address& source) {
    StreamOptions chosen{.send_buffer_size = static_cast<std::uint32_t>(options.send_buffer),
                         .receive_buffer_size = static_cast<std::uint32_t>(options.receive_buffer),
                         .keepalive = options.keepalive_time(),
                         .source = source};
    if (options.type_of_service != 0) chosen.type_of_service = static_cast<std::uint8_t>(options.type_of_service);
    return net::StreamPlan::make("make an rsocket", chosen, static_cast<std::uint32_t>(options.map_size),
                                 [this](net::ConnectionImpl& connection, net::StreamCore::Memory memory) {
                                     return std::make_shared<Core>(connection, std::move(memory), *this);
                                 });
}

void Socket::attach(Connection connection) noexcept {
    connection_ = std::move(connection);
    core_ = static_cast<net::StreamCore*>(Internal::peek<net::ConnectionImpl>(connection_)->protocol.get());
    local = connection_.local_address();
    peer = connection_.peer_address();
    state = State::connected;
    // It may have been changed while connecting.
    core_->connection.set_keepalive(options.keepalive_time());
}

Result<> Socket::bind(const Address& address) {
    if (state != State::fresh || bound_) return refusal(EINVAL, "it has an address already");
    RDMX_ASSIGN(cm::Id id, Internal::peek<net::LoopImpl>(engine_.loop)->channel.create_id());
    if (options.reuse_address != 0) RDMX_TRY(id.set_reuse_address(true));
    if (address.family() == AddressFamily::ipv6) RDMX_TRY(id.set_ipv6_only(options.ipv6_only != 0));
    RDMX_TRY(id.bind(address));
    RDMX_ASSIGN(local, id.local_address());
    // Listening or connecting reports that.
    id.on<cm::DeviceRemoved>([](const cm::DeviceRemoved&) {});
    bound_ = std::move(id);
    return {};
}

Result<> Socket::listen(int backlog) {
    if (state == State::listening) return {};
    if (state != State::fresh) return refusal(EINVAL, "it has been used to connect");
    bound_ = {};
    RDMX_ASSIGN(listener_, Listener::listen(engine_.loop, local, {.ipv6_only = options.ipv6_only != 0}));
    local = listener_.local_address();
    places_ = Semaphore(engine_.loop, static_cast<std::size_t>(std::max(backlog, least_backlog)));
    state = State::listening;
    task_ = admit();
    task_.start();
    return {};
}

/// Completes handshakes ahead of raccept(), as the kernel does for TCP.
Task<> Socket::admit() {
    for (;;) {
        Result<Permit> place = co_await places_.acquire();
        Result<IncomingConnection> request = co_await listener_.next_request();
        const auto socket = std::make_shared<Socket>(engine_, local.family());
        socket->options = options;
        socket->options.type_of_service = 0;
        const auto own = request ? socket->plan({}) : request.error();
        auto accepted = own ? net::accept_request(engine_.loop, *request, own->connection, own->maker) : own.error();
        if (accepted) {
            socket->attach(std::move(*accepted));
            arrivals_.push_back({socket, std::move(*place)});
        } else if (request) {
            logger().log(LogLevel::warn, "raccept: a peer is rejected: ", accepted.error().message());
        } else {
            failure = request.error();
        }
        changed();
    }
}

Result<std::optional<int>> Socket::accept() {
    if (state != State::listening) return refusal(EINVAL, "it is not listening");
    if (arrivals_.empty() && failure) return *std::exchange(failure, std::nullopt);
    if (arrivals_.empty()) return std::optional<int>();
    RDMX_ASSIGN(const int fd, engine_.adopt(arrivals_.front().socket));
    arrivals_.pop_front();
    return std::optional(fd);
}

Result<> Socket::connect(const Address& address) {
    if (state != State::fresh) return refusal(EINVAL, "it is listening");
    RDMX_ASSIGN(const net::StreamPlan own, plan(bound_ ? local : Address()));
    bound_ = {};
    state = State::connecting;
    task_ = establish(net::pending<Connection>(net::dial(engine_.loop, {}, address, own.connection, own.maker, {})));
    task_.start();
    return {};
}

Task<> Socket::establish(Pending<Connection> connecting) {
    Result<Connection> made = co_await connecting;
    if (made) {
        attach(std::move(*made));
    } else {
        failure = connect_error(made.error());
        state = State::failed;
    }
    changed();
}

Result<> Socket::shutdown(int how) {
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) return refusal(EINVAL, "`how` is unknown");
    if (core_ == nullptr) return refusal(ENOTCONN, "it is not connected");
    reading_ = reading_ && how == SHUT_WR;
    writing_ = writing_ && how == SHUT_RD;
    if (!writing_ && !core_->ended()) reading_ ? core_->begin_shutdown() : core_->begin_close();
    changed();
    return {};
}

bool Socket::ending() const noexcept {
    return core_ != nullptr && !writing_ && !core_->ended() && !(reading_ && core_->end_delivered());
}

void Socket::release() noexcept {
    state = State::closed;
    core_ = nullptr;
    task_ = {};
    for (const Arrival& arrival : arrivals_) arrival.socket->release();
    arrivals_.clear();
    places_ = {};
    listener_ = {};
    bound_ = {};
    connection_ = {};
    mappings_.clear();
    changed();
}

Result<net::StreamCore*> Socket::stream() const {
    if (core_ != nullptr || state == State::connecting) return core_;
    if (state == State::closed) return refusal(EBADF, "it has been closed");
    return state == State::failed ? *failure : refusal(ENOTCONN, "it is not connected");
}

Result<net::StreamCore*> Socket::stream_to_write() {
    if (core_ == nullptr) return stream();
    if (!core_->status()) return refusal(ECONNRESET, core_->status().error().message());
    if (!writing_) return refusal(EPIPE, "it has been shut down for writing");
    return publish_mappings() ? core_ : nullptr;
}

/// As with TCP, a peer that exits has ended its stream in good order.
bool Socket::broken() const noexcept {
    return core_->ended() && !core_->peer_finished() && core_->connection.reason()->code() != Errc::disconnected;
}

std::optional<Result<>> Socket::end_of_input() const {
    if (broken()) return Result<>(refusal(ECONNRESET, core_->status().error().message()));
    return core_->input_ended() || !reading_ ? std::optional(Result<>()) : std::nullopt;
}

unsigned Socket::events() const noexcept {
    if (state == State::listening) return !arrivals_.empty() || failure ? POLLIN : 0;
    if (state == State::failed) return POLLIN | POLLOUT | POLLHUP | (error_taken_ ? 0 : POLLERR);
    if (core_ == nullptr) return 0;
    const bool input_ended = core_->input_ended() || !reading_;
    const bool output_ended = !core_->status() || !writing_;
    unsigned found = broken() && !error_taken_ ? POLLERR : 0;
    if (input_ended) found |= POLLRDHUP;
    if (input_ended || core_->available() != 0) found |= POLLIN | POLLRDNORM;
    if (output_ended || (core_->writable() && !unpublished_)) found |= POLLOUT | POLLWRNORM;
    // Programs such as rstream give up at a hang-up, so it comes only after the last byte.
    if (input_ended && output_ended && core_->available() == 0) found |= POLLHUP;
    return found;
}

int Socket::take_error() noexcept {
    if ((events() & POLLERR) == 0) return 0;
    error_taken_ = true;
    return state == State::failed ? report("rconnect", *failure) : ECONNRESET;
}

Result<std::uint64_t> Socket::map(std::span<std::byte> memory, bool writable, std::optional<std::uint64_t> offset) {
    if (core_ == nullptr) return refusal(EINVAL, "it is not connected");
    Mapping mapping{.memory = memory, .offset = offset.value_or(reinterpret_cast<std::uintptr_t>(memory.data()))};
    if (writable) {
        if (memory.size() > UINT32_MAX) return refusal(EINVAL, "a mapping must be under 4 GiB");
        std::vector<bool> taken(core_->peer_map_size());
        for (const Mapping& other : mappings_) {
            if (other.index) taken[*other.index] = true;
        }
        const auto vacancy = std::find(taken.begin(), taken.end(), false);
        if (vacancy == taken.end()) {
            return refusal(ENOMEM, concat("the peer has room for ", taken.size(),
                                          " mappings; it must raise RDMA_IOMAPSIZE before it connects"));
        }
        RDMX_ASSIGN(mapping.buffer, core_->connection.domain().register_memory(memory, Access::remote_write));
        mapping.index = static_cast<std::uint32_t>(vacancy - taken.begin());
        mapping.published = false;
        unpublished_ = true;
    }
    const std::uint64_t chosen = mappings_.emplace_back(std::move(mapping)).offset;
    publish_mappings();
    return chosen;
}

Result<> Socket::unmap(std::span<const std::byte> memory) {
    const auto found = std::ranges::find_if(mappings_, [memory](const Mapping& mapping) {
        return mapping.memory.data() == memory.data() && mapping.memory.size() == memory.size();
    });
    if (found == mappings_.end()) return refusal(EINVAL, "riomap() was not given that buffer and length");
    mappings_.erase(found);
    return {};
}

bool Socket::publish_mappings() {
    if (!unpublished_ || core_ == nullptr) return true;
    unpublished_ = !std::ranges::all_of(mappings_, [this](Mapping& mapping) {
        return mapping.published = mapping.published ||
                                   core_->try_publish_mapping(*mapping.index, mapping.offset, mapping.buffer.remote());
    });
    return !unpublished_;
}

}  // namespace rdmx::compat::rsockets
