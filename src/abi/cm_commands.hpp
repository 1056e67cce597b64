#pragma once

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "abi/submit.hpp"

namespace rdmx::abi::cm {

struct NoReply {};

/// QUERY_PATH's reply, with room for a primary and an alternate path. `num_paths` can be more.
struct PathReply {
    std::uint32_t num_paths;
    std::uint32_t reserved;
    std::array<ib_path_rec_data, 2> paths;
};

// The commands of Linux 6.18, which older headers lack.
struct ResolveServiceRequest {
    static constexpr std::uint32_t by_id = 1;
    static constexpr std::uint32_t by_name = 2;

    std::uint32_t id;
    std::uint32_t reserved;
    std::uint64_t service_id;
    std::array<char, 64> name;
    std::uint32_t flags;
    std::uint32_t padding;
};

struct WriteEventRequest {
    std::uint32_t id;
    std::uint32_t reserved;
    std::uint32_t event;
    std::int32_t status;
    std::uint64_t value;
    std::array<std::byte, (sizeof(rdma_ucm_ud_param) - 1) / 8 * 8> rest_of_union;
};

/// The reply to QUERY with query_services. `count` can be more than there is room for.
struct ServicesReply {
    struct Record {
        std::uint64_t big_endian_id;
        std::array<std::uint8_t, 16> gid;
        std::uint16_t big_endian_pkey;
        std::array<std::byte, 22> lease_and_key;
        std::array<char, 64> name;
        std::array<std::byte, 64> data;
    };

    std::uint32_t count;
    std::uint32_t reserved;
    std::array<Record, 64> records;
};
inline constexpr std::uint32_t query_services = 3;

template <std::uint32_t Number, class RequestType, class ReplyType = NoReply>
struct Command {
    static constexpr std::uint32_t number = Number;
    using Request = RequestType;
    using Reply = ReplyType;
};

using CreateId = Command<RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id, rdma_ucm_create_id_resp>;
using DestroyId = Command<RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id, rdma_ucm_destroy_id_resp>;
using BindIp = Command<RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip>;
using ResolveIp = Command<RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip>;
using ResolveRoute = Command<RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route>;
using QueryRoute = Command<RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query, rdma_ucm_query_route_resp>;
using Connect = Command<RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect>;
using Listen = Command<RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen>;
using Accept = Command<RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept>;
using Reject = Command<RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject>;
using Disconnect = Command<RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect>;
using InitQpAttr = Command<RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr, ib_uverbs_qp_attr>;
using GetEvent = Command<RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event, rdma_ucm_event_resp>;
using SetOption = Command<RDMA_USER_CM_CMD_SET_OPTION, rdma_ucm_set_option>;
using Notify = Command<RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify>;
using JoinIpMcast = Command<RDMA_USER_CM_CMD_JOIN_IP_MCAST, rdma_ucm_join_ip_mcast, rdma_ucm_create_id_resp>;
using LeaveMcast = Command<RDMA_USER_CM_CMD_LEAVE_MCAST, rdma_ucm_destroy_id, rdma_ucm_destroy_id_resp>;
using MigrateId = Command<RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id, rdma_ucm_migrate_resp>;
using QueryAddr = Command<RDMA_USER_CM_CMD_QUERY, rdma_ucm_query, rdma_ucm_query_addr_resp>;  // And QUERY_GID.
using QueryPath = Command<RDMA_USER_CM_CMD_QUERY, rdma_ucm_query, PathReply>;
using Bind = Command<RDMA_USER_CM_CMD_BIND, rdma_ucm_bind>;
using ResolveAddr = Command<RDMA_USER_CM_CMD_RESOLVE_ADDR, rdma_ucm_resolve_addr>;
using JoinMcast = Command<RDMA_USER_CM_CMD_JOIN_MCAST, rdma_ucm_join_mcast, rdma_ucm_create_id_resp>;
using ResolveService = Command<23, ResolveServiceRequest>;
using WriteEvent = Command<24, WriteEventRequest>;
using QueryServices = Command<RDMA_USER_CM_CMD_QUERY, rdma_ucm_query, ServicesReply>;

/// The `event` of a GET_EVENT reply, which the kernel's user headers do not name.
enum class EventNumber : std::uint32_t {
    addr_resolved,
    addr_error,
    route_resolved,
    route_error,
    connect_request,
    connect_response,
    connect_error,
    unreachable,
    rejected,
    established,
    disconnected,
    device_removal,
    multicast_join,
    multicast_error,
    addr_change,
    timewait_exit,
    addrinfo_resolved,
    addrinfo_error,
    user,
    internal,
};

/// As in the kernel's headers, less the prefix; "UNKNOWN" for any other number.
std::string_view command_name(std::uint32_t number) noexcept;
std::string_view event_name(std::uint32_t number) noexcept;

/// Left in `ibdev_index` by kernels that predate the field, since 0 is a valid index.
inline constexpr std::uint32_t no_device_index = UINT32_MAX;

/// One command with the room for its reply. It holds its own address, so it stays where it is made.
template <class C>
class Frame {
public:
    using Request = typename C::Request;
    using Reply = typename C::Reply;

    explicit Frame(const Request& request = {}) noexcept
        : wire_{{.cmd = C::number, .in = sizeof(Request), .out = has_reply ? sizeof(Reply) : 0}, request} {
        if constexpr (has_reply) wire_.request.response = reinterpret_cast<std::uintptr_t>(&reply_);
        if constexpr (requires { reply_.ibdev_index; }) reply_.ibdev_index = no_device_index;
    }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() = default;

    /// Not const: writing these bytes changes the reply.
    [[nodiscard]] std::span<const std::byte> bytes() noexcept {
        return std::as_bytes(std::span(&wire_, 1)).first(sizeof(rdma_ucm_cmd_hdr) + sizeof(Request));
    }
    /// For using the frame again. Leave `response` as it is.
    [[nodiscard]] Request& request() noexcept { return wire_.request; }
    /// What an older kernel did not fill is zero.
    [[nodiscard]] const Reply& reply() const noexcept { return reply_; }

private:
    static constexpr bool has_reply = !std::is_same_v<Reply, NoReply>;

    struct Wire {
        rdma_ucm_cmd_hdr header;
        Request request;
    };

    Wire wire_;
    Reply reply_{};
};

template <class Parameters>
std::vector<std::byte> load_private_data(const Parameters& parameters) {
    const auto bytes = std::as_bytes(std::span(parameters.private_data)).first(parameters.private_data_len);
    return {bytes.begin(), bytes.end()};
}

/// What WRITE_CM_EVENT was given.
inline std::uint64_t value_of(const rdma_ucm_event_resp& event) noexcept {
    std::uint64_t value = 0;
    std::memcpy(&value, &event.param, sizeof value);
    return value;
}

/// Runs one command; `response` is filled in here.
template <class C>
Result<typename C::Reply> execute(DeviceFile& file, const typename C::Request& request) {
    Frame<C> frame(request);
    if (const int error = submit(file, frame.bytes()); error != 0) return command_error(command_name(C::number), error);
    return frame.reply();
}

}  // namespace rdmx::abi::cm
