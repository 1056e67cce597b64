#include "embedded/fabric/link.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace rdmx::embedded {
namespace {

Ring& ring_of(const Mapping& memory, bool second) noexcept {
    return (*reinterpret_cast<LinkMemory*>(memory.bytes().data()))[second ? 1 : 0];
}

}  // namespace

Link::Link(Side side, std::uint32_t node, Mapping memory, Socket socket, PeerProcess process)
    : memory_(std::move(memory)),
      in_(ring_of(memory_, side == Side::connecting)),
      out_(ring_of(memory_, side == Side::accepting)),
      node_(node),
      socket_(std::move(socket)),
      process_(std::move(process)) {
    if (side == Side::loop) in_.ring().reader_awake = 1;
}

std::byte* Link::reserve_or_ask(std::uint32_t size) noexcept {
    if (std::byte* payload = out_.reserve(size)) return payload;
    // The application may go to sleep now, so the device's thread must hear of this.
    if (out_.corrupt()) shutdown(socket_.fd(), SHUT_RDWR);
    if (out_.ring().writer_wants_room.load() == 0) out_.ring().writer_wants_room.store(1);
    return out_.reserve(size);
}

bool Link::try_send(const Packet& packet, std::span<const std::byte> payload) noexcept {
    std::byte* place = reserve_or_ask(packet.size);
    if (place == nullptr) return false;
    std::ranges::copy(payload, place);
    commit(packet);
    return true;
}

void Link::send(Packet packet, std::span<const std::byte> payload) {
    // More than every id and queue pair can owe to a peer that has stopped: this one sends but does not read.
    constexpr std::size_t longest_backlog = 1U << 19U;
    packet.size = static_cast<std::uint32_t>(payload.size());
    if (withholds()) send_withheld();
    if (backlog_.empty() && try_send(packet, payload)) return;
    if (backlog_.size() == longest_backlog) {
        broken_ = true;
    } else {
        backlog_.push_back({packet, {payload.begin(), payload.end()}});
        backlog_bytes_ += payload.size();
        congested_ = true;
    }
}

void Link::acknowledge(const Acknowledgement& acknowledgement) {
    if (withholds()) send_withheld();
    if (converses()) return withhold(acknowledgement.as_word(), node_of(acknowledgement.source));
    sends_since_acknowledging_ = 0;
    const std::uint32_t unanswered = unanswered_;
    send(acknowledgement.as_packet());
    unanswered_ = unanswered;
}

// There was room when it was withheld, and nothing has been written since.
void Link::send_withheld() noexcept {
    const std::uint64_t word = take_withheld();
    if (word != 0) try_send(Acknowledgement::from_word(word, own_node_, node_).as_packet(), {});
}

bool Link::flush_backlog() {
    const std::size_t before = backlog_.size();
    while (!backlog_.empty() && try_send(backlog_.front().packet, backlog_.front().payload)) {
        backlog_bytes_ -= backlog_.front().payload.size();
        backlog_.pop_front();
    }
    congested_ = !backlog_.empty() || !waiting_.empty();
    return backlog_.size() != before;
}

Clock::duration Link::patience_left() noexcept {
    constexpr std::chrono::seconds longest_stall{1};
    const Clock::time_point now = Clock::now();
    const std::uint32_t read = out_.written() - out_.unread();
    if (std::exchange(read_when_blocked_, read) != read) patience_ends_ = now + longest_stall;
    return std::max(patience_ends_ - now, Clock::duration::zero());
}

std::optional<std::uint32_t> Link::next_to_resume() {
    if (waiting_.empty() || reserve(Ring::max_payload) == nullptr) return std::nullopt;
    const std::uint32_t queue_pair = waiting_.front();
    waiting_.pop_front();
    congested_ = !backlog_.empty() || !waiting_.empty();
    return queue_pair;
}

std::optional<Reference> Link::refer_to(std::span<const std::byte> bytes, std::uint64_t library_offset) noexcept {
    constexpr std::size_t least_to_map = 4U << 10U;
    constexpr std::size_t least_to_pull = 32U << 10U;
    if (bytes.size() < least_to_map) return std::nullopt;
    const Ring& ring = out_.ring();
    if (ring.reader_maps.load(std::memory_order_relaxed) == 0) library_offset = Reference::not_library_memory;
    if (socket_ && library_offset == Reference::not_library_memory &&
        (bytes.size() < least_to_pull || ring.reader_cannot_pull.load(std::memory_order_relaxed) != 0)) {
        return std::nullopt;
    }
    last_reference_ = out_.written();
    return Reference{.address = reinterpret_cast<std::uintptr_t>(bytes.data()),
                     .library_offset = library_offset,
                     .size = static_cast<std::uint32_t>(std::min<std::size_t>(bytes.size(), Reference::max_size)),
                     .epoch = epoch_};
}

bool Link::references_unread() noexcept {
    if (last_reference_ && out_.unread() < out_.written() - *last_reference_) last_reference_.reset();
    return last_reference_.has_value();
}

void Link::revoke_references() noexcept {
    if (!references_unread()) return;
    out_.ring().reference_epoch.exchange(++epoch_);
    last_reference_.reset();
}

bool Link::follow(const Reference& reference, std::uint32_t offset, std::span<std::byte> to) {
    Ring& ring = in_.ring();
    if (ring.reference_epoch.load() != reference.epoch) return false;
    if (!socket_) {
        std::memmove(to.data(), reinterpret_cast<const void*>(reference.address + offset), to.size());
        return true;
    }
    const PeerMemory::Outcome outcome = peer_memory_.read(process_.id, reference, offset, to);
    if (outcome == PeerMemory::Outcome::cannot_map) ring.reader_maps = 0;
    if (outcome == PeerMemory::Outcome::cannot_pull) ring.reader_cannot_pull = 1;
    // A read-modify-write, since a plain load could be done before the copy.
    if (ring.reference_epoch.fetch_add(0) == reference.epoch) return outcome == PeerMemory::Outcome::copied;
    // The owner may already have put something else there, which was never meant for this process.
    std::ranges::fill(to, std::byte{});
    return false;
}

void Link::attach_peer_memory(UniqueFd library_memory) noexcept {
    if (peer_memory_.attach(std::move(library_memory))) in_.ring().reader_maps = 1;
}

bool Link::request_doorbell() noexcept {
    std::atomic<std::uint32_t>& awake = in_.ring().reader_awake;
    return socket_ && awake.load() != 0 && awake.exchange(0) != 0;
}

bool Link::can_rest() noexcept {
    const std::uint32_t traffic = in_.read() + out_.written();
    if (std::exchange(traffic_seen_, traffic) != traffic || has_news() || withholds() || broken()) {
        quiet_looks_ = 0;
        return false;
    }
    // The look after the request is the second one that notify() counts on.
    if (request_doorbell()) quiet_looks_ = 0;
    if (++quiet_looks_ < 2) return false;
    quiet_looks_ = 0;
    return true;
}

void Link::ring_if_asleep() noexcept {
    constexpr std::uint32_t fenced_packets = 256;
    if (out_.ring().reader_awake.exchange(1) == 0) {
        fences_left_ = fenced_packets;
        ring_doorbell();
    } else if (fences_left_ != 0) {
        --fences_left_;
    }
}

void Link::ring_doorbell() const noexcept {
    // If the socket is full the peer has been rung, and if it is closed the device's thread hears of that.
    const std::byte bell{};
    if (!unsent_memory) static_cast<void>(socket_.send({&bell, 1}));  // Else the greeting will do.
}

void Link::nudge() noexcept {
    const std::uint32_t unread = out_.unread();
    const std::uint32_t read = out_.written() - unread;
    // A peer that is following a reference is busy, not absent.
    const bool stalled = unread != 0 && read == read_at_last_nudge_ && !references_unread();
    read_at_last_nudge_ = read;
    idle_nudges_ = stalled ? idle_nudges_ + 1 : 0;
    if (idle_nudges_ == 2) ring_doorbell();
}

}  // namespace rdmx::embedded
