// Work requests between two queue pairs, some with a bad key, length, alignment or access.
//
// No outcome may depend on time. So nothing is retried, an unreliable message is sent only if a receive awaits it, and
// an unsignalled request is followed at once by a signalled one.

#include <array>
#include <cstring>
#include <set>
#include <vector>

#include "differential/verbs_player.hpp"

namespace rdmx::test {
namespace {

using detail::Opcode;
using detail::RawSend;
using detail::RawSlice;

constexpr Access every_remote_access = Access::remote_read | Access::remote_write | Access::remote_atomic;

class TrafficPlayer final : public VerbsPlayer {
public:
    TrafficPlayer(discovery::Platform& platform, std::uint64_t seed)
        : VerbsPlayer(platform, seed),
          domain_(device->create_protection_domain().value()),
          other_domain_(device->create_protection_domain().value()),
          handle_(device->create_address_handle(*domain_, route).value()) {
        for (End& end : ends_) {
            for (std::size_t i = 0; i < end.memory.size(); ++i)
                end.memory[i] = static_cast<std::byte>(i % 251 + (end.name == 'A' ? 0U : 3U));
            end.open = device->register_memory(*domain_, end.memory, every_remote_access).value();
            end.closed = device->register_memory(*domain_, end.memory, Access::read_only).value();
            end.foreign = device->register_memory(*other_domain_, end.memory, every_remote_access).value();
            end.channel = device->create_completion_channel().value();
            end.sends = device->create_completion_queue(255, nullptr, 0).value();
        }
    }

    std::string step() override {
        for (End& end : ends_) end.sent = end.received = end.events = end.notifications = "";
        if (!ends_[0].pair || (failed_ && one_in(2))) return connect();
        const std::uint32_t side = below(2);
        End& end = ends_[side];
        End& peer = ends_[1 - side];
        const std::string name = concat(end.name, ' ');
        const std::uint32_t choice = below(40);
        if (choice == 0) return concat(name, "fail", answer_of(end.pair->modify({.state = QueuePairState::error})));
        if (choice <= 3) {
            const NotifyOn what = any_of({NotifyOn::any, NotifyOn::solicited});
            end.armed_for_solicited = end.armed_for_solicited || what == NotifyOn::solicited;
            return concat(name, what == NotifyOn::any ? "arm" : "arm solicited", answer_of(end.receives->arm(what)));
        }
        if (choice <= 10 && end.waiting < 16) return name + receive(end);
        if (peer.waiting == 0 && (type_ != QueuePairType::reliable || !one_in(4))) {
            return concat(peer.name, ' ', receive(peer));
        }
        return name + send(end, peer);
    }

    std::string observe() override {
        while (const auto event = device->read_async_event().value()) {
            // rxe does not tell a responder why it has failed.
            if (event->kind == AsyncEventKind::queue_pair_access_error ||
                event->kind == AsyncEventKind::queue_pair_request_error)
                continue;
            ends_[event->element == ends_[1].pair->token() ? 1 : 0].events += concat(' ', to_string(event->kind));
        }
        std::string seen;
        failed_ = false;
        for (End& end : ends_) {
            end.sent += drain(*end.sends, nullptr);
            end.received += drain(*end.receives, &end.waiting);
            while (end.channel->read().value()) end.notifications += " notified";
            const QueuePairState state = *end.pair->query().value().state;
            // rxe does not count a failure as solicited.
            if (end.armed_for_solicited && state == QueuePairState::error) end.notifications.clear();
            failed_ = failed_ || state != QueuePairState::ready_to_send;
            // A datagram's header has fields that are each device's own, so all receives put it in the unread start.
            seen += concat(end.name, ": ", to_string(state), " memory ",
                           digest_of(std::span(end.memory).subspan(datagram_header_size)), end.sent, end.received,
                           end.events, end.notifications, "; ");
        }
        return seen;
    }

private:
    struct End {
        char name;
        alignas(8) std::array<std::byte, 16384> memory{};
        std::unique_ptr<provider::MemoryRegion> open{}, closed{}, foreign{};
        std::unique_ptr<provider::CompletionChannel> channel{};
        std::unique_ptr<provider::CompletionQueue> sends{}, receives{};
        std::unique_ptr<provider::QueuePair> pair{};
        int waiting = 0;  // Receives.
        bool armed_for_solicited = false;
        std::string sent{}, received{}, events{}, notifications{};
    };
    // The device writes to the first half of the memory and reads from the second, so no request races with another.
    static constexpr std::uint32_t source_half = 8192;

    std::string connect() {
        using enum QueuePairType;
        type_ = any_of({reliable, reliable, reliable, unreliable, datagram});
        access_ = one_in(6) ? Access{below(8) << 1U} : every_remote_access;
        for (End& end : ends_) {
            if (end.pair) end.pair->destroy().value();
            if (end.receives) end.receives->destroy().value();
            end.receives = device->create_completion_queue(255, end.channel.get(), 0).value();
            end.armed_for_solicited = false;
            end.pair = device
                           ->create_queue_pair(
                               {domain_.get(), end.sends.get(), end.receives.get(), type_, {127, 31, 2, 2, 64}})
                           .value();
            end.waiting = 0;
        }
        for (std::size_t side = 0; side < 2; ++side) {
            QueuePairAttributes first{.state = QueuePairState::init, .port = 1, .pkey_index = 0};
            QueuePairAttributes second{.state = QueuePairState::ready_to_receive};
            QueuePairAttributes third{.state = QueuePairState::ready_to_send, .send_psn = 0xFF'FFFE};
            if (type_ == datagram) {
                first.qkey = default_qkey;
            } else {
                first.access = access_;
                second.route = route;
                second.path_mtu = Mtu::bytes_1024;
                second.remote_queue_pair = ends_[1 - side].pair->number;
                second.receive_psn = third.send_psn;
            }
            if (type_ == reliable) {
                second.responder_resources = third.initiator_depth = 4;
                second.receiver_not_ready_delay = std::chrono::microseconds(10);
                third.ack_timeout = std::chrono::nanoseconds(0);
                third.retry_count = third.receiver_not_ready_retry_count = 0;
            }
            for (const auto& change : {first, second, third}) ends_[side].pair->modify(change).value();
        }
        return concat("connect ", to_string(type_), " access ", hex(static_cast<unsigned>(access_)));
    }

    /// Part of an end's memory, now and then under a key that does not allow the use.
    RawSlice any_slice(End& end, std::uint32_t offset, std::uint32_t size, bool may_be_bad, std::string& text) {
        RawSlice slice{reinterpret_cast<std::uintptr_t>(&end.memory[offset]), size, end.open->local_key};
        const std::uint32_t flaw = may_be_bad ? below(50) : 50;
        if (flaw == 0) slice.key ^= 0x55;
        if (flaw == 1) slice.key = end.closed->local_key;
        if (flaw == 2) slice.key = end.foreign->local_key;
        if (flaw == 3) slice.address += end.memory.size();
        constexpr std::array flaws{" stale", " read-only", " foreign", " outside"};
        text += concat(" [", offset, '+', size, flaw < flaws.size() ? flaws.at(flaw) : "", ']');
        return slice;
    }

    std::string receive(End& end) {
        std::string text = concat("receive #", ++requests_);
        const std::uint32_t size = one_in(12) ? 100 : 4000;
        const std::array slices{any_slice(end, 0, size, true, text), any_slice(end, 4096, 50, false, text), RawSlice{}};
        detail::RawReceive request{requests_, nullptr, slices.data(), one_in(20) ? 3 : any_of({1, 2})};
        detail::RawReceive* refused = nullptr;
        // rxe grants as many slices as fit its entries, so ask for one more than that.
        std::vector<RawSlice> many(end.pair->capacity.receive_slices + 1, slices[1]);
        text += request.slice_count == 3 ? " too many slices" : concat(" slices ", request.slice_count);
        if (request.slice_count == 3)
            request = {requests_, nullptr, many.data(), static_cast<std::int32_t>(many.size())};
        const int error = end.pair->post_receive.call(end.pair->post_receive.queue, &request, &refused);
        end.waiting += error == 0 ? 1 : 0;
        return text + answer_of(error);
    }

    std::string send(End& end, End& peer) {
        constexpr std::array names{"write", "write+imm", "send", "send+imm", "read", "compare_swap", "fetch_add"};
        const bool datagram = type_ == QueuePairType::datagram;
        const std::uint32_t opcode = datagram ? 2 + below(2) : below(type_ == QueuePairType::reliable ? 7 : 4);
        std::array<RawSend, 2> requests{};
        RawSend& request = requests[0];
        request.id = ++requests_;
        request.opcode = Opcode{opcode};
        request.immediate_or_key = below(1000);
        const bool fetches = request.opcode >= Opcode::read;
        const bool atomic = request.opcode > Opcode::read;
        const std::uint32_t size = atomic ? 8 : any_of({0U, 1U, 64U, 200U, datagram ? 1024U : 3000U});
        const bool is_inline = !fetches && size <= 64 && one_in(3);
        const bool signalled = type_ != QueuePairType::reliable || !one_in(5);
        request.flags = (signalled ? RawSend::signalled : 0) | (is_inline ? RawSend::inline_data : 0) |
                        (one_in(3) ? RawSend::solicited : 0) | (one_in(8) ? RawSend::fence : 0);
        std::string text = concat(names.at(opcode), " #", request.id, " flags ", request.flags);
        // rxe looks at the local key of a read or an atomic only after the peer has carried it out.
        const bool doubt_local =
            !datagram && !is_inline && !atomic && (!fetches || (access_ == every_remote_access && one_in(2)));
        const RawSlice local = any_slice(end, 64 + below(500) + (fetches ? 0 : source_half), size, doubt_local, text);
        excused_ = fetches ? 0 : request.id;
        if (!fetches && request.opcode >= Opcode::send) messages_.insert(request.id);
        request.slices = &local;
        request.slice_count = 1;
        if (datagram) {
            request.remote.datagram = {handle_->address, peer.pair->number, default_qkey + (one_in(8) ? 1 : 0)};
            text += concat(" qkey ", hex(request.remote.datagram.qkey));
        } else if (fetches || request.opcode < Opcode::send) {
            const std::uint32_t offset =
                64 + 8 * below(60) + (one_in(12) ? 1 : 0) + (fetches && !atomic ? source_half : 0);
            const RawSlice remote = any_slice(peer, offset, size, !fetches || !doubt_local, text);
            request.remote.memory = {remote.address, remote.key};
            std::uint64_t present = 0;
            std::memcpy(&present, &peer.memory[offset], sizeof present);
            if (atomic) request.remote.atomic = {remote.address, one_in(2) ? present : 5, request.id, remote.key};
        }
        if (!signalled) {
            request.next = &requests[1];
            requests[1].id = ++requests_;
            requests[1].flags = RawSend::signalled;
        }
        RawSend* refused = nullptr;
        return text + answer_of(end.pair->post_send.call(end.pair->post_send.queue, &request, &refused));
    }

    /// The embedded device gives the statuses of adapters, which tell more.
    [[nodiscard]] CompletionStatus as_on_rxe(const detail::RawCompletion& done, bool received) const {
        using enum CompletionStatus;
        const CompletionStatus status{done.status};
        if (received && (status == local_protection_error || status == local_length_error))
            return local_operation_error;
        if (received && status == local_access_error) return remote_access_error;
        if (messages_.contains(done.id) && status == remote_invalid_request) return remote_operation_error;
        return done.id == excused_ && status == local_protection_error ? flushed : status;
    }

    std::string drain(provider::CompletionQueue& queue, int* receives_waiting) const {
        std::string text;
        for (detail::RawCompletion done{}; queue.poll.call(queue.poll.queue, 1, &done) == 1;) {
            if (receives_waiting != nullptr) --*receives_waiting;
            text += concat(" #", done.id, ' ', to_string(as_on_rxe(done, receives_waiting != nullptr)));
            if (done.status != 0) continue;
            text += concat(" kind ", done.opcode, " size ", done.size);
            if (receives_waiting == nullptr) continue;
            if ((done.flags & detail::RawCompletion::with_immediate) != 0)
                text += concat(" imm ", done.immediate_or_key);
            if (type_ == QueuePairType::datagram)
                text += done.source_queue_pair == ends_[0].pair->number ? " from A" : " from B";
        }
        return text;
    }

    std::unique_ptr<provider::ProtectionDomain> domain_;
    std::unique_ptr<provider::ProtectionDomain> other_domain_;
    std::unique_ptr<provider::AddressHandle> handle_;
    std::array<End, 2> ends_{End{'A'}, End{'B'}};
    QueuePairType type_ = QueuePairType::reliable;
    Access access_{};
    std::uint64_t requests_ = 0;
    std::uint64_t excused_ = 0;  // rxe reports a send or a write with a bad local key as flushed.
    std::set<std::uint64_t> messages_;
    bool failed_ = false;
};

}  // namespace

std::unique_ptr<Player> make_traffic_player(discovery::Platform& platform, std::uint64_t seed) {
    return std::make_unique<TrafficPlayer>(platform, seed);
}

}  // namespace rdmx::test
