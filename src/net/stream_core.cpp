#include "net/stream_core.hpp"

#include "base/text.hpp"

namespace rdmx::net {
namespace {

/// Holds what a control message sends, for a device that cannot send it inline: a slot or a mapping, then the message.
constexpr std::size_t cell_size = 32;
constexpr std::size_t cell_message_offset = sizeof(wire::Mapping);
constexpr std::size_t word_size = sizeof(std::uint32_t);
constexpr std::size_t words_offset = StreamCore::send_depth * cell_size;
/// Copies begin at a cache line.
constexpr std::uint64_t ring_alignment = 64;

template <class T>
std::span<const std::byte> bytes_of_value(const T& value) noexcept {
    return std::as_bytes(std::span(&value, 1));
}

}  // namespace

Result<StreamCore::Memory> StreamCore::Memory::allocate(const Domain& domain, std::uint32_t send_size,
                                                        std::uint32_t receive_size, std::uint32_t map_size) {
    RDMX_ASSIGN(Buffer outgoing, domain.allocate(send_size + words_offset + (receive_depth * word_size)));
    RDMX_ASSIGN(Buffer incoming,
                domain.allocate(receive_size + StreamFlow::table_size(map_size), Access::remote_write));
    return Memory{std::move(outgoing), std::move(incoming), send_size, receive_size, map_size};
}

StreamCore::StreamCore(ConnectionImpl& own_connection, Memory memory)
    : connection(own_connection),
      memory_(std::move(memory)),
      flow_(memory_.incoming.remote(0, memory_.receive_size), memory_.incoming.bytes().subspan(memory_.receive_size),
            memory_.map_size),
      iwarp_(connection.domain().device().info().transport == Transport::iwarp),
      inline_bytes_(connection.queue_pair.capacity().inline_bytes),
      greeting_(wire::infiniband_request_header + wire::Greeting::encoded_size) {
    std::ranges::copy(flow_.greeting().encode(), greeting_.begin() + wire::infiniband_request_header);
}

Error StreamCore::stream_error(Errc code, std::string_view cause) const {
    return {code, "stream with " + connection.subject(), cause, {.stage = Stage::transfer}};
}

// The handshake.

Result<> StreamCore::start() { return replace_receives(); }

std::span<const std::byte> StreamCore::greeting(bool accepting) const {
    const bool has_header = !accepting && connection.peer.family() == AddressFamily::infiniband;
    return std::span(greeting_).subspan(has_header ? 0 : wire::infiniband_request_header);
}

Result<> StreamCore::on_greeting(std::span<const std::byte> private_data, bool accepting) {
    if (accepting && connection.peer.family() == AddressFamily::infiniband) {
        private_data = private_data.subspan(std::min(wire::infiniband_request_header, private_data.size()));
    }
    const auto peer = wire::Greeting::decode(private_data);
    const auto refuse = [&](std::string_view cause) {
        return Error(Errc::protocol_error, (accepting ? "accept a stream from " : "connect to ") + connection.subject(),
                     cause, {.stage = accepting ? Stage::accept : Stage::connect});
    };
    if (!peer) return refuse(peer.error().cause());
    if (iwarp_ && peer->big_endian != wire::Greeting{}.big_endian) {
        return refuse("the peer has the other byte order, which the rsockets protocol cannot bridge on iWARP");
    }
    flow_.on_greeting(*peer);
    greeted_ = true;
    for (const Completion& completion : std::exchange(early_, {})) on_received(completion);
    if (sending_) on_sending();
    return {};
}

void StreamCore::on_sending() {
    sending_ = true;
    open_ = greeted_ && status_ && !connection.reason();
    send_controls();
    on_progress();
}

// Receiving.

Result<> StreamCore::replace_receives() {
    std::array<Receive, receive_batch> batch;
    while (receives_posted_ - receives_used_ + receive_batch <= receive_depth) {
        for (Receive& receive : batch) {
            receive.id = connection.protocol_id();
            const std::size_t word =
                memory_.send_size + words_offset + (receives_posted_++ % receive_depth * word_size);
            if (iwarp_) receive.local = memory_.outgoing.slice(word, word_size).as_slice();
        }
        RDMX_TRY(connection.queue_pair.post(batch));
    }
    return {};
}

void StreamCore::on_completion(const Completion& completion) {
    if (completion.kind() < CompletionKind::receive) {
        done_ = marks_[marks_reached_++ % marks_.size()];
    } else if (greeted_) [[likely]] {
        on_received(completion);
    } else {
        // No receive is replaced meanwhile, which bounds these.
        return early_.push_back(completion);
    }
    on_progress();
    send_controls();
}

Result<std::uint32_t> StreamCore::message_of(const Completion& completion) {
    const std::size_t word = memory_.send_size + words_offset + (receives_used_++ % receive_depth * word_size);
    if (!iwarp_) {
        if (const auto immediate = completion.immediate()) [[likely]]
            return *immediate;
        return stream_error(Errc::protocol_error, "the peer sent a message with no immediate");
    }
    if (completion.size() != word_size) {
        return stream_error(Errc::protocol_error,
                            concat("the peer sent a message of ", completion.size(), " bytes, and not of 4"));
    }
    std::uint32_t message = 0;
    std::memcpy(&message, &memory_.outgoing.bytes()[word], word_size);
    return message;
}

void StreamCore::on_received(const Completion& completion) {
    if (rejected_) [[unlikely]]
        return;
    const auto message = message_of(completion);
    if (!message) [[unlikely]]
        return reject_peer(message.error());
    if (const auto valid = flow_.on_message(*message); !valid) [[unlikely]]
        return reject_peer(valid.error());
    if (flow_.peer_closed() && status_) [[unlikely]] {
        // Its queue pair may be gone already.
        open_ = false;
        status_ = stream_error(Errc::disconnected, "the peer has closed it");
    }
    if (receives_posted_ - receives_used_ + receive_batch <= receive_depth && !connection.reason()) [[unlikely]] {
        check_posted(replace_receives());
    }
}

void StreamCore::reject_peer(const Error& why) {
    rejected_ = true;
    open_ = false;
    connection.fail(stream_error(Errc::protocol_error, why.cause()));
}

std::span<const std::byte> StreamCore::unread(std::size_t skip) const noexcept {
    if (skip >= available()) return {};
    // It stops at the end of a segment, so that the peer can refill one while the next is being read.
    const std::uint64_t position = flow_.consumed() + skip;
    const std::size_t together = flow_.segment_size() - (position & (flow_.segment_size() - 1));
    return memory_.incoming.bytes().subspan(position & (memory_.receive_size - 1),
                                            std::min(together, available() - skip));
}

void StreamCore::consume(std::size_t size) {
    flow_.consume(size);
    send_controls();
}

std::size_t StreamCore::peek(std::span<std::byte> into, std::size_t skip) const noexcept {
    std::size_t count = 0;
    while (count < into.size() && skip + count < available()) {
        const auto piece = unread(skip + count);
        const std::size_t size = std::min(piece.size(), into.size() - count);
        std::memcpy(&into[count], piece.data(), size);
        count += size;
    }
    return count;
}

std::size_t StreamCore::try_read(std::span<std::byte> into) {
    std::size_t count = 0;
    while (count < into.size() && available() != 0) {
        const auto piece = unread();
        const std::size_t size = std::min(piece.size(), into.size() - count);
        std::memcpy(&into[count], piece.data(), size);
        consume(size);
        count += size;
    }
    return count;
}

// Sending.

Slice StreamCore::copy_to_ring(Gather& bytes, std::uint32_t most) {
    const std::uint64_t offset = posted_.bytes & (memory_.send_size - 1);
    const std::uint64_t room = std::min(ring_room(), memory_.send_size - offset);
    // With several pieces in flight, copying overlaps with sending.
    const std::uint32_t largest = std::min(most, memory_.send_size / signal_divisor);
    const Slice piece =
        memory_.outgoing.slice(offset, std::min<std::uint64_t>({bytes.size(), room, largest})).as_slice();
    bytes.take(piece.bytes());
    // What goes inline is copied as it is posted.
    if (piece.size() > inline_bytes_) posted_.bytes += (piece.size() + ring_alignment - 1) & ~(ring_alignment - 1);
    return piece;
}

Slice StreamCore::copy_to_cell(std::size_t offset, std::span<const std::byte> bytes) const {
    const std::size_t cell = memory_.send_size + (posted_.entries % send_depth * cell_size);
    const Slice slice = memory_.outgoing.slice(cell + offset, bytes.size()).as_slice();
    std::ranges::copy(bytes, slice.bytes().begin());
    return slice;
}

bool StreamCore::check_posted(const Result<>& outcome) {
    if (outcome) [[likely]]
        return true;
    open_ = false;
    connection.on_protocol_refused(outcome.error());
    return false;
}

bool StreamCore::post(Slice payload, const RemoteBuffer& place, std::optional<std::uint32_t> message, bool signalled) {
    const bool by_send = iwarp_ && message;
    const Slice word = by_send ? copy_to_cell(cell_message_offset, bytes_of_value(*message)) : Slice();
    posted_.entries += by_send && payload.size() != 0 ? most_entries : 1;
    signalled = signalled || posted_.entries - signalled_.entries >= send_depth / signal_divisor ||
                posted_.bytes - signalled_.bytes >= memory_.send_size / signal_divisor;
    if (signalled) marks_[marks_set_++ % marks_.size()] = signalled_ = posted_;

    const std::uint64_t id = connection.protocol_id();
    const Write write{.local = payload,
                      .remote = place,
                      .id = id,
                      .immediate = by_send ? std::nullopt : message,
                      .signalled = signalled && !by_send,
                      .inline_data = payload.size() != 0 && payload.size() <= inline_bytes_};
    if (!by_send) return check_posted(connection.queue_pair.post(write));
    const Send send{.local = word, .id = id, .signalled = signalled, .inline_data = word_size <= inline_bytes_};
    std::array<WorkRequest, most_entries> both{write, send};
    return check_posted(connection.queue_pair.post(std::span(both).subspan(payload.size() != 0 ? 0 : 1)));
}

template <class Payload>
bool StreamCore::post(const StreamFlow::Notice<Payload>& notice) {
    return post(copy_to_cell(0, bytes_of_value(notice.payload).first(notice.place.size)), notice.place, notice.message);
}

std::size_t StreamCore::try_write(Gather& bytes) {
    const std::size_t size = bytes.size();
    while (bytes.size() != 0 && writable()) {
        const Gather before = bytes;
        const RemoteBuffer place = flow_.target();
        const Slice piece = copy_to_ring(bytes, place.size);
        if (!post(piece, place, flow_.send_data(piece.size()))) [[unlikely]]
            bytes = before;
    }
    bytes_sent_ += size - bytes.size();
    return size - bytes.size();
}

bool StreamCore::try_publish_mapping(std::uint32_t index, std::uint64_t offset, const RemoteBuffer& memory) {
    return can_post() && writing_ && flow_.has_credit() && post(flow_.send_mapping(index, offset, memory));
}

std::optional<std::size_t> StreamCore::try_write_mapped(std::uint64_t offset, Gather& bytes) {
    std::optional<RemoteBuffer> place = flow_.find_mapping(offset);
    if (!place) return std::nullopt;
    const std::size_t size = bytes.size();
    while (bytes.size() != 0 && place->size != 0 && can_copy()) {
        const Gather before = bytes;
        const Slice piece = copy_to_ring(bytes, place->size);
        if (!post(piece, *place, std::nullopt)) bytes = before;
        place = place->slice(piece.size(), place->size - piece.size());
    }
    return size - bytes.size();
}

void StreamCore::send_controls() {
    while (flow_.update_due() && can_post() && close_ == Step::unwanted) post(flow_.send_update());
    if (!writing_) [[unlikely]]
        send_endings();
}

// Ending.

void StreamCore::begin_shutdown() {
    if (!std::exchange(writing_, false)) return;
    shutdown_ = Step::wanted;
    send_endings();
}

void StreamCore::begin_close() {
    writing_ = false;
    if (close_ == Step::unwanted) close_ = Step::wanted;
    send_endings();
}

void StreamCore::send_endings() {
    const auto send = [this](Step& step, std::uint32_t value) {
        if (step != Step::wanted || !can_post()) return;
        if (!post({}, flow_.nowhere(), wire::message(wire::Type::control, value), true)) return;
        step = Step::posted;
        end_entry_ = posted_.entries;
    };
    send(shutdown_, wire::shutdown);
    // Two shutdowns are a close, after which librdmacm may answer nothing.
    if (close_ == Step::wanted && shutdown_ == Step::posted && flow_.peer_finished()) close_ = Step::posted;
    send(close_, wire::disconnect);
    const bool told = close_ == Step::posted && done_.entries >= end_entry_;
    if (close_ != Step::unwanted && (told || flow_.peer_closed()) && !std::exchange(disconnected_, true)) disconnect();
}

void StreamCore::disconnect() {
    // The peer knows of the end, so nothing has to wait for its program to answer the connection manager.
    if (!iwarp_ || flow_.peer_closed()) return connection.fail(stream_error(Errc::disconnected, "it has been closed"));
    // Here it is only TCP that has the last bytes, and it drops them if an update meets a closed socket.
    if (connection.depths.initiator_depth != 0) connection.probe();
    disconnecting_ = pending(connection.close({}));
}

bool StreamCore::end_delivered() const noexcept {
    if (flow_.peer_closed()) return true;
    if (end_entry_ == 0) return false;
    // The disconnect of a peer that has seen the end can overtake the completion.
    return done_.entries >= end_entry_ || (ended_ && connection.reason()->code() == Errc::disconnected);
}

void StreamCore::say_goodbye() {
    // librdmacm does not notice a disconnect that comes with no message.
    if (close_ != Step::posted && can_post()) {
        post({}, flow_.nowhere(), wire::message(wire::Type::control, wire::disconnect));
    }
    open_ = false;
}

void StreamCore::on_ended() {
    ended_ = true;
    open_ = false;
    const Error& reason = *connection.reason();
    if (status_ && reason.code() == Errc::disconnected && !disconnected_ &&
        !(flow_.peer_finished() && end_entry_ != 0)) {
        status_ = stream_error(Errc::connection_lost, "the peer has exited, or has dropped it without closing it");
    } else if (status_) {
        status_ = reason;
    }
    on_progress();
}

}  // namespace rdmx::net
