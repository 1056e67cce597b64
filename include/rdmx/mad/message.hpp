#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <rdmx/verbs/route.hpp>

/// Management datagrams (MADs): the messages of InfiniBand's subnet and general services, which RoCE carries too.
namespace rdmx::mad {

/// A management class; any value may be used. 0x09 to 0x0f are vendor classes, and 0x30 to 0x4f are vendor classes that
/// carry an OUI.
enum class Class : std::uint8_t {
    subnet = 0x01,
    subnet_administration = 0x03,
    performance = 0x04,
    baseboard = 0x05,
    device = 0x06,
    communication = 0x07,
    first_vendor = 0x09,
    device_administration = 0x10,
    boot_information = 0x12,
    first_vendor_with_oui = 0x30,
    last_vendor_with_oui = 0x4f,
    subnet_directed = 0x81,
};

/// A management method; any value may be used. Those with the top bit set are responses.
enum class Method : std::uint8_t {
    get = 0x01,
    set = 0x02,
    send = 0x03,
    trap = 0x05,
    report = 0x06,
    trap_repress = 0x07,
    get_table = 0x12,
    get_response = 0x81,
    report_response = 0x86,
    get_table_response = 0x92,
};

/// The fields that every management datagram begins with.
struct Header {
    Class management_class = Class::first_vendor;
    std::uint8_t class_version = 1;
    Method method = Method::get;
    std::uint16_t status = 0;
    std::uint16_t class_specific = 0;
    /// A request chooses only the low 32 bits, since the kernel uses the rest. A response must repeat all 64 bits of
    /// the request as it was received.
    std::uint64_t transaction_id = 0;
    std::uint16_t attribute_id = 0;
    std::uint32_t attribute_modifier = 0;
    std::uint32_t oui = 0;  ///< For the classes that carry one.

    friend bool operator==(const Header&, const Header&) = default;
};

/// The address of a port's management queue pair (QP0 or QP1).
struct Peer {
    Route route{};
    std::uint16_t pkey_index = 0;

    friend bool operator==(const Peer&, const Peer&) = default;
};

/// A message that an Agent received, reassembled if it came in segments (RMPP).
struct Message {
    Header header{};
    /// What follows the common header, the segmentation header and the OUI. Unless it came in segments, it is padded
    /// with zeros to the end of the 256-byte datagram.
    std::vector<std::byte> data{};
    Peer peer{};  ///< Where it came from, and so where to answer.
    /// Set if no response came to this agent's own request. The message then holds only that request's `peer` and its
    /// `header`, without the OUI.
    bool timed_out = false;
};

}  // namespace rdmx::mad
