#include "mad/umad.hpp"

#include <endian.h>
#include <rdma/ib_user_mad.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "abi/submit.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "mad/datagram.hpp"
#include "verbs/routing.hpp"

namespace rdmx::mad {
namespace {

constexpr std::uint32_t general_services_qkey = 0x80010000;
constexpr std::string_view receiving = "receive a management datagram";

Error registration_error(std::string_view operation, const AgentOptions& options, int number) {
    const ErrorDetails details{.system_errno = number};
    if (number == EPROTONOSUPPORT) {
        return {Errc::not_supported, operation, "the port has no subnet management; only InfiniBand does", details};
    }
    if (number != EINVAL || options.methods.empty()) return errno_error(operation, number);
    if (options.management_class == Class::communication) {
        return {Errc::busy, operation, "the kernel's connection manager serves that class; use rdmx::cm", details};
    }
    return {Errc::busy, operation, "another agent of the port serves one of those methods", details};
}

Peer peer_of(const ib_user_mad_hdr& raw, std::uint8_t port) {
    Peer peer{
        .route = {.port = port, .lid = be16toh(raw.lid), .service_level = raw.sl, .source_path_bits = raw.path_bits},
        .pkey_index = raw.pkey_index};
    if (raw.grh_present != 0) {
        peer.route.global = {.gid = {std::to_array(raw.gid)},
                             .source_gid_index = raw.gid_index,
                             .hop_limit = raw.hop_limit,
                             .traffic_class = raw.traffic_class,
                             .flow_label = be32toh(raw.flow_label)};
    }
    return peer;
}

/// One record, or no bytes if none waits.
Result<std::vector<std::byte>> read_record(abi::DeviceFile& file) {
    std::vector<std::byte> record(sizeof(ib_user_mad_hdr) + datagram_size);
    for (;;) {
        const abi::Transfer transfer = file.read(record);
        if (transfer.error == 0 && (transfer.bytes < sizeof(ib_user_mad_hdr) || transfer.bytes > record.size())) {
            return Error(Errc::protocol_error, receiving,
                         concat("the device gave a record of ", transfer.bytes, " bytes"));
        }
        if (transfer.error == 0 || transfer.error == EAGAIN) {
            record.resize(transfer.bytes);
            return record;
        }
        if (transfer.error == EINTR) continue;
        if (transfer.error != ENOSPC) return event_file_error(receiving, transfer.error);
        // It came in segments. It stays queued, and its header tells how much room it needs.
        ib_user_mad_hdr raw{};
        std::memcpy(&raw, record.data(), sizeof raw);
        if (raw.length <= record.size()) {
            return Error(Errc::protocol_error, receiving, "the device wants more room, but names a length that fits");
        }
        record.resize(raw.length);
    }
}

}  // namespace

Result<Registration> register_agent(abi::DeviceFile& file, const AgentOptions& options) {
    const Class own_class = options.management_class;
    const std::string operation = concat("register an agent for class ", hex(static_cast<std::uint8_t>(own_class)));
    const auto invalid = [&operation](std::string_view cause) {
        return Error(Errc::invalid_argument, operation, cause);
    };
    const bool subnet = own_class == Class::subnet || own_class == Class::subnet_directed;
    const bool serves = !options.methods.empty();
    if (serves && has_oui(own_class) && (options.oui == 0 || options.oui >> 24U != 0)) {
        return invalid("this class needs an OUI, of 24 bits");
    }
    if (serves && (own_class == Class{0} || (own_class > Class::last_vendor_with_oui && !subnet))) {
        return invalid("Linux serves the classes from 0x1 to 0x4f, and 0x81");
    }

    ib_user_mad_reg_req2 request{};
    request.qpn = subnet ? 0 : 1;
    // Class 0 makes a client, which may send in any class.
    request.mgmt_class = serves ? static_cast<std::uint8_t>(own_class) : 0;
    request.mgmt_class_version = options.class_version;
    request.oui = has_oui(own_class) ? options.oui : 0;
    request.rmpp_version = has_segments(own_class) ? 1 : 0;
    for (const Method method : options.methods) {
        const auto number = static_cast<unsigned>(method);
        if (number >= 0x80)
            return invalid(concat("method ", hex(number), " is a response, and only requests are served"));
        request.method_mask[number / 64] |= std::uint64_t{1} << (number % 64);
    }
    if (const int number = file.ioctl(IB_USER_MAD_REGISTER_AGENT2, &request); number != 0) {
        return registration_error(operation, options, number);
    }
    if (subnet) return Registration{request.id, request.id, request.qpn};
    ib_user_mad_reg_req2 other{};
    other.qpn = request.qpn;
    other.rmpp_version = has_segments(own_class) ? 0 : 1;
    if (const int number = file.ioctl(IB_USER_MAD_REGISTER_AGENT2, &other); number != 0)
        return errno_error(operation, number);
    return has_segments(own_class) ? Registration{other.id, request.id} : Registration{request.id, other.id};
}

Result<> write_datagram(abi::DeviceFile& file, const Registration& agent, const Peer& peer, const Header& header,
                        std::span<const std::byte> data, const SendOptions& options) {
    constexpr std::string_view operation = "send a management datagram";
    const bool request = !is_response(header.method);
    const bool answered = request && header.method != Method::send;
    if (request && header.transaction_id > UINT32_MAX) {
        return Error(Errc::invalid_argument, operation, "a request's transaction_id has only 32 bits");
    }
    if (answered && options.timeout.count() <= 0) {
        return Error(Errc::invalid_argument, operation, "the timeout must be at least 1 ms");
    }

    ib_user_mad_hdr raw{};
    raw.id = has_segments(header.management_class) ? agent.segmenting : agent.plain;
    raw.timeout_ms =
        answered ? static_cast<std::uint32_t>(std::min<std::int64_t>(options.timeout.count(), INT_MAX)) : 0;
    raw.retries = options.retries;
    raw.qpn = htobe32(agent.queue_pair);
    raw.qkey = htobe32(agent.queue_pair == 0 ? 0 : general_services_qkey);
    raw.lid = htobe16(peer.route.lid);
    raw.sl = peer.route.service_level;
    raw.path_bits = peer.route.source_path_bits;
    raw.pkey_index = peer.pkey_index;
    if (const auto& global = peer.route.global) {
        raw.grh_present = 1;
        raw.gid_index = global->source_gid_index;
        raw.hop_limit = global->hop_limit;
        raw.traffic_class = global->traffic_class;
        raw.flow_label = htobe32(global->flow_label);
        std::ranges::copy(global->gid.bytes, std::begin(raw.gid));
    }
    std::vector<std::byte> record(sizeof raw);
    std::memcpy(record.data(), &raw, sizeof raw);
    RDMX_TRY(encode_datagram(record, header, data, options.segmented));

    // The kernel pairs a response or an acknowledgement by the GIDs in its routing header, and IPv4 has none there.
    const bool in_segments = options.segmented || record.size() > sizeof raw + datagram_size;
    if ((answered || in_segments) && peer.route.global && peer.route.global->gid.is_ipv4()) {
        return Error(Errc::not_supported, operation,
                     "over IPv4, Linux drops responses and cannot send segments; use one of the peer's IPv6 GIDs");
    }
    const int number = abi::submit(file, record);
    if (number == 0) return {};
    if (number != EINVAL) return route_error(operation, peer.route, abi::command_error("write", number));
    return Error(
        Errc::invalid_argument, operation,
        concat("transaction ", header.transaction_id,
               " is in flight already, or the route does not suit the port; Agent::peer() gives one that does"),
        {.system_errno = number});
}

Result<std::optional<Message>> read_datagram(abi::DeviceFile& file, std::uint8_t port) {
    RDMX_ASSIGN(const std::vector<std::byte> record, read_record(file));
    if (record.empty()) return std::nullopt;
    ib_user_mad_hdr raw{};
    std::memcpy(&raw, record.data(), sizeof raw);
    const auto datagram = std::span(record).subspan(sizeof raw);

    Message message{.timed_out = raw.status != 0};
    if (message.timed_out) {
        RDMX_ASSIGN(message.header, decode_header(datagram));
    } else {
        RDMX_ASSIGN(message, decode_datagram(datagram));
    }
    // In this agent's own transactions, the upper half is the kernel's.
    if (is_response(message.header.method) != message.timed_out) message.header.transaction_id &= UINT32_MAX;
    message.peer = peer_of(raw, port);
    return message;
}

}  // namespace rdmx::mad
