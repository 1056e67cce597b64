#include "codecs/cm_messages.hpp"

#include <cstring>
#include <span>
#include <utility>

#include "base/text.hpp"
#include "mad/datagram.hpp"

namespace rdmx::mad {
namespace {

constexpr std::uint8_t cm_class_version = 2;
constexpr std::size_t cm_message_size = datagram_size - common_header_size;

/// Moves one field between a message and its bytes, in either direction, so that each layout is written once.
class FieldMover {
public:
    enum class Direction : bool { to_wire, from_wire };

    FieldMover(std::span<std::byte, cm_message_size> wire, Direction direction) noexcept
        : wire_(wire), direction_(direction) {}

    /// `width` bits, most significant first, from bit `skip` of byte `offset`.
    template <std::integral Number>
    void operator()(Number& value, std::size_t offset, unsigned skip, unsigned width) noexcept {
        value = static_cast<Number>(move_bits(value, (offset * 8) + skip, width));
    }

    void operator()(std::span<std::uint8_t> octets, std::size_t offset) const noexcept {
        if (direction_ == Direction::to_wire) {
            std::memcpy(&wire_[offset], octets.data(), octets.size());
        } else {
            std::memcpy(octets.data(), &wire_[offset], octets.size());
        }
    }

    /// The byte at which a field was too narrow for its value.
    std::optional<std::size_t> overflow;

private:
    std::uint64_t move_bits(std::uint64_t value, std::size_t first, unsigned width) noexcept {
        std::uint64_t result = 0;
        for (unsigned i = 0; i < width; ++i) {
            std::byte& byte = wire_[(first + i) / 8];
            const std::byte bit = std::byte{0x80} >> ((first + i) % 8);
            if (direction_ == Direction::to_wire && (value >> (width - 1 - i) & 1U) != 0) byte |= bit;
            result = result << 1U | ((byte & bit) != std::byte{0} ? 1U : 0U);
        }
        if (direction_ == Direction::to_wire && result != value) overflow = first / 8;
        return result;
    }

    std::span<std::byte, cm_message_size> wire_;
    Direction direction_;
};

void ids_layout(CmIds& ids, FieldMover& field) {
    field(ids.local, 0, 0, 32);
    field(ids.remote, 4, 0, 32);
}

/// REQ and LAP order the rate, the traffic class and the hop limit differently.
void path_layout(CmPath& path, FieldMover& field, std::size_t start, std::size_t rate, std::size_t traffic_class) {
    field(path.local_lid, start, 0, 16);
    field(path.remote_lid, start + 2, 0, 16);
    field(path.local_gid, start + 4);
    field(path.remote_gid, start + 20);
    field(path.flow_label, start + 36, 0, 20);
    field(path.rate, rate, 2, 6);
    field(path.traffic_class, traffic_class, 0, 8);
    field(path.hop_limit, traffic_class + 1, 0, 8);
    field(path.service_level, start + 42, 0, 4);
    field(path.subnet_local, start + 42, 4, 1);
    field(path.ack_timeout, start + 43, 0, 5);
}

void layout(CmRequest& message, FieldMover& field) {
    field(message.local_id, 0, 0, 32);
    field(message.service_id, 8, 0, 64);
    field(message.guid, 16, 0, 64);
    field(message.qkey, 28, 0, 32);
    field(message.queue_pair, 32, 0, 24);
    field(message.responder_resources, 35, 0, 8);
    field(message.initiator_depth, 39, 0, 8);
    field(message.remote_response_timeout, 43, 0, 5);
    field(message.service_type, 43, 5, 2);
    field(message.flow_control, 43, 7, 1);
    field(message.psn, 44, 0, 24);
    field(message.local_response_timeout, 47, 0, 5);
    field(message.retry_count, 47, 5, 3);
    field(message.pkey, 48, 0, 16);
    field(message.mtu, 50, 0, 4);
    field(message.receiver_not_ready_retry_count, 50, 5, 3);
    field(message.max_retries, 51, 0, 4);
    field(message.shared_receive_queue, 51, 4, 1);
    field(message.extended_service_type, 51, 5, 3);
    path_layout(message.primary, field, 52, 91, 92);
    path_layout(message.alternate, field, 96, 135, 136);
    field(message.private_data, 140);
}

void layout(CmReceipt& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.message, 8, 0, 2);
    field(message.service_timeout, 9, 0, 5);
    field(message.private_data, 10);
}

void layout(CmReject& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.message, 8, 0, 2);
    field(message.information_size, 9, 0, 7);
    field(message.reason, 10, 0, 16);
    field(message.information, 12);
    field(message.private_data, 84);
}

void layout(CmReply& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.qkey, 8, 0, 32);
    field(message.queue_pair, 12, 0, 24);
    field(message.psn, 20, 0, 24);
    field(message.responder_resources, 24, 0, 8);
    field(message.initiator_depth, 25, 0, 8);
    field(message.ack_delay, 26, 0, 5);
    field(message.failover, 26, 5, 2);
    field(message.flow_control, 26, 7, 1);
    field(message.receiver_not_ready_retry_count, 27, 0, 3);
    field(message.shared_receive_queue, 27, 3, 1);
    field(message.guid, 28, 0, 64);
    field(message.private_data, 36);
}

void layout(CmReadyToUse& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.private_data, 8);
}

void layout(CmDisconnectRequest& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.remote_queue_pair, 8, 0, 24);
    field(message.private_data, 12);
}

void layout(CmDisconnectReply& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.private_data, 8);
}

void layout(CmServiceRequest& message, FieldMover& field) {
    field(message.request_id, 0, 0, 32);
    field(message.pkey, 4, 0, 16);
    field(message.service_id, 8, 0, 64);
    field(message.private_data, 16);
}

void layout(CmServiceReply& message, FieldMover& field) {
    field(message.request_id, 0, 0, 32);
    field(message.status, 4, 0, 8);
    field(message.information_size, 5, 0, 8);
    field(message.queue_pair, 8, 0, 24);
    field(message.service_id, 12, 0, 64);
    field(message.qkey, 20, 0, 32);
    field(message.information, 24);
    field(message.private_data, 96);
}

void layout(CmLoadAlternatePath& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.remote_queue_pair, 12, 0, 24);
    field(message.remote_response_timeout, 15, 0, 5);
    path_layout(message.path, field, 20, 61, 59);
    field(message.private_data, 64);
}

void layout(CmAlternatePathReply& message, FieldMover& field) {
    ids_layout(message.ids, field);
    field(message.information_size, 8, 0, 8);
    field(message.status, 9, 0, 8);
    field(message.information, 12);
    field(message.private_data, 84);
}

template <std::size_t... Index>
std::optional<CmMessage> blank_message(std::uint16_t attribute, std::index_sequence<Index...> /*kinds*/) {
    std::optional<CmMessage> blank;
    ((std::variant_alternative_t<Index, CmMessage>::attribute == attribute
          ? void(blank.emplace(std::in_place_index<Index>))
          : void()),
     ...);
    return blank;
}

}  // namespace

Result<Message> encode_cm_message(const CmMessage& message, std::uint64_t transaction_id) {
    Message encoded{.header = {.management_class = Class::communication,
                               .class_version = cm_class_version,
                               .method = Method::send,
                               .transaction_id = transaction_id},
                    .data = std::vector<std::byte>(cm_message_size)};
    FieldMover field(std::span(encoded.data).first<cm_message_size>(), FieldMover::Direction::to_wire);
    std::visit(
        [&](auto copy) {
            encoded.header.attribute_id = copy.attribute;
            layout(copy, field);
        },
        message);
    if (!field.overflow) return encoded;
    return Error(Errc::invalid_argument, "encode a communication manager message",
                 concat("the value of the field at byte ", *field.overflow, " has too many bits"));
}

Result<CmMessage> decode_cm_message(const Message& message) {
    const auto malformed = [](std::string_view cause) {
        return Error(Errc::protocol_error, "decode a communication manager message", cause);
    };
    const Header& header = message.header;
    if (header.management_class != Class::communication || header.class_version != cm_class_version) {
        return malformed("it is not of class 7, version 2");
    }
    if (message.data.size() != cm_message_size) {
        return malformed(concat("it has ", message.data.size(), " bytes, and not ", cm_message_size));
    }
    auto decoded = blank_message(header.attribute_id, std::make_index_sequence<std::variant_size_v<CmMessage>>());
    if (!decoded) return malformed(concat("attribute ", hex(header.attribute_id), " is none of its messages"));
    std::vector<std::byte> wire = message.data;
    FieldMover field{std::span(wire).first<cm_message_size>(), FieldMover::Direction::from_wire};
    std::visit([&field](auto& own) { layout(own, field); }, *decoded);
    return *decoded;
}

}  // namespace rdmx::mad
