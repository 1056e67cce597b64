#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <variant>

#include <rdmx/base/result.hpp>
#include <rdmx/mad/message.hpp>

/// The messages of the InfiniBand communication manager, which are the data of Class::communication. The kernel speaks
/// them for the application; these are for reading and checking what it says. Timeouts, the MTU and rates are the codes
/// of the wire. The end-to-end context fields, which only reliable datagrams used, are left out.
namespace rdmx::mad {

template <std::size_t Size>
using Octets = std::array<std::uint8_t, Size>;

struct CmPath {
    std::uint16_t local_lid = 0;
    std::uint16_t remote_lid = 0;
    Octets<16> local_gid{};
    Octets<16> remote_gid{};
    std::uint32_t flow_label = 0;
    std::uint8_t rate = 0;
    std::uint8_t traffic_class = 0;
    std::uint8_t hop_limit = 0;
    std::uint8_t service_level = 0;
    bool subnet_local = false;
    std::uint8_t ack_timeout = 0;
};

/// Each end's name for the connection, as the sender sees them.
struct CmIds {
    std::uint32_t local = 0;
    std::uint32_t remote = 0;
};

/// REQ
struct CmRequest {
    static constexpr std::uint16_t attribute = 0x10;
    std::uint32_t local_id = 0;
    std::uint64_t service_id = 0;
    std::uint64_t guid = 0;
    std::uint32_t qkey = 0;
    std::uint32_t queue_pair = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t remote_response_timeout = 0;
    std::uint8_t service_type = 0;
    bool flow_control = false;
    std::uint32_t psn = 0;
    std::uint8_t local_response_timeout = 0;
    std::uint8_t retry_count = 0;
    std::uint16_t pkey = 0;
    std::uint8_t mtu = 0;
    std::uint8_t receiver_not_ready_retry_count = 0;
    std::uint8_t max_retries = 0;
    bool shared_receive_queue = false;
    std::uint8_t extended_service_type = 0;
    CmPath primary{};
    CmPath alternate{};
    Octets<92> private_data{};
};

/// MRA
struct CmReceipt {
    static constexpr std::uint16_t attribute = 0x11;
    CmIds ids{};
    std::uint8_t message = 0;
    std::uint8_t service_timeout = 0;
    Octets<222> private_data{};
};

/// REJ
struct CmReject {
    static constexpr std::uint16_t attribute = 0x12;
    CmIds ids{};
    std::uint8_t message = 0;
    std::uint8_t information_size = 0;
    std::uint16_t reason = 0;
    Octets<72> information{};
    Octets<148> private_data{};
};

/// REP
struct CmReply {
    static constexpr std::uint16_t attribute = 0x13;
    CmIds ids{};
    std::uint32_t qkey = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t psn = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t ack_delay = 0;
    std::uint8_t failover = 0;
    bool flow_control = false;
    std::uint8_t receiver_not_ready_retry_count = 0;
    bool shared_receive_queue = false;
    std::uint64_t guid = 0;
    Octets<196> private_data{};
};

/// RTU
struct CmReadyToUse {
    static constexpr std::uint16_t attribute = 0x14;
    CmIds ids{};
    Octets<224> private_data{};
};

/// DREQ
struct CmDisconnectRequest {
    static constexpr std::uint16_t attribute = 0x15;
    CmIds ids{};
    std::uint32_t remote_queue_pair = 0;
    Octets<220> private_data{};
};

/// DREP
struct CmDisconnectReply {
    static constexpr std::uint16_t attribute = 0x16;
    CmIds ids{};
    Octets<224> private_data{};
};

/// SIDR_REQ
struct CmServiceRequest {
    static constexpr std::uint16_t attribute = 0x17;
    std::uint32_t request_id = 0;
    std::uint16_t pkey = 0;
    std::uint64_t service_id = 0;
    Octets<216> private_data{};
};

/// SIDR_REP
struct CmServiceReply {
    static constexpr std::uint16_t attribute = 0x18;
    std::uint32_t request_id = 0;
    std::uint8_t status = 0;
    std::uint8_t information_size = 0;
    std::uint32_t queue_pair = 0;
    std::uint64_t service_id = 0;
    std::uint32_t qkey = 0;
    Octets<72> information{};
    Octets<136> private_data{};
};

/// LAP
struct CmLoadAlternatePath {
    static constexpr std::uint16_t attribute = 0x19;
    CmIds ids{};
    std::uint32_t remote_queue_pair = 0;
    std::uint8_t remote_response_timeout = 0;
    CmPath path{};
    Octets<168> private_data{};
};

/// APR
struct CmAlternatePathReply {
    static constexpr std::uint16_t attribute = 0x1a;
    CmIds ids{};
    std::uint8_t information_size = 0;
    std::uint8_t status = 0;
    Octets<72> information{};
    Octets<148> private_data{};
};

/// In the order of their attribute numbers.
using CmMessage =
    std::variant<CmRequest, CmReceipt, CmReject, CmReply, CmReadyToUse, CmDisconnectRequest, CmDisconnectReply,
                 CmServiceRequest, CmServiceReply, CmLoadAlternatePath, CmAlternatePathReply>;

/// Fills in `header` and `data`. It fails if a value is too wide for its field.
Result<Message> encode_cm_message(const CmMessage& message, std::uint64_t transaction_id);
Result<CmMessage> decode_cm_message(const Message& message);

}  // namespace rdmx::mad
