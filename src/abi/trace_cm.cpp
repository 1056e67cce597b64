#include <endian.h>

#include "abi/cm_commands.hpp"
#include "abi/trace.hpp"
#include "abi/trace_line.hpp"
#include "base/text.hpp"

namespace rdmx::abi {
namespace {

template <class SocketAddress>
std::span<const std::byte> bytes_of_address(const SocketAddress& address) noexcept {
    return std::as_bytes(std::span(&address, 1));
}

void trace_parameters(TraceLine& line, const rdma_ucm_conn_param& from) {
    line.number("qp_num", from.qp_num).number("responder_resources", from.responder_resources);
    line.number("initiator_depth", from.initiator_depth).number("retry_count", from.retry_count);
    line.number("rnr_retry_count", from.rnr_retry_count).number("srq", from.srq);
    line.data("private_data", {from.private_data, from.private_data_len});
}

void trace_event(TraceLine& line, const rdma_ucm_event_resp& event) {
    using cm::EventNumber;
    const std::string_view name = cm::event_name(event.event);
    line.word(name == "UNKNOWN" ? concat("EVENT_", event.event) : std::string(name));
    line.number("id", event.id).hex("uid", event.uid).number("status", static_cast<std::int32_t>(event.status));
    // Only the id's type tells which member of the union is meant. A connection's has no Q_Key.
    const auto& datagram = event.param.ud;
    if (datagram.qkey != 0) {
        line.number("qp_num", datagram.qp_num).hex("qkey", datagram.qkey).route(datagram.ah_attr);
        line.data("private_data", {datagram.private_data, datagram.private_data_len});
    } else if (event.param.conn.qp_num != 0 || event.param.conn.private_data_len != 0) {
        trace_parameters(line, event.param.conn);
    }
}

// A field has the same name and meaning in every request and reply that has it.
template <class T>
void trace_addresses(TraceLine& line, const T& from) {
    if constexpr (requires { from.addr; }) line.address("addr", bytes_of_address(from.addr));
    if constexpr (requires { from.src_addr; }) {
        line.address("src_addr", bytes_of_address(from.src_addr)).address("dst_addr", bytes_of_address(from.dst_addr));
    }
    if constexpr (requires { from.node_guid; }) {
        line.guid("node_guid", from.node_guid).number("port_num", from.port_num);
        if (from.ibdev_index != cm::no_device_index) line.number("ibdev_index", from.ibdev_index);
    }
    if constexpr (requires { from.pkey; }) line.hex("pkey", be16toh(from.pkey));
    if constexpr (requires { from.num_paths; }) line.number("num_paths", from.num_paths);
    if constexpr (requires { from.timeout_ms; }) line.number("timeout_ms", from.timeout_ms);
    if constexpr (requires { from.join_flags; }) line.number("join_flags", from.join_flags);
}

template <class T>
void trace_handshake(TraceLine& line, const T& from) {
    if constexpr (requires { from.conn_param; }) {
        line.number("valid", from.conn_param.valid);
        if (from.conn_param.valid != 0) trace_parameters(line, from.conn_param);
        if (from.ece.vendor_id != 0)
            line.hex("ece.vendor_id", from.ece.vendor_id).hex("ece.attr_mod", from.ece.attr_mod);
    }
    if constexpr (requires { from.reason; }) {
        line.number("reason", from.reason).data("private_data", {from.private_data, from.private_data_len});
    }
    if constexpr (requires { from.qp_attr_mask; }) {
        line.hex("qp_attr_mask", from.qp_attr_mask).queue_pair_attributes(from.qp_attr_mask, from);
        if ((from.qp_attr_mask & TraceLine::route_in_mask) != 0) line.route(from.ah_attr);
    } else if constexpr (requires { from.qp_state; }) {
        line.queue_pair_state(from.qp_state);
    }
}

template <class T>
void trace_cm_fields(TraceLine& line, const T& from) {
    if constexpr (requires { from.id; }) line.number("id", from.id);
    if constexpr (requires { from.uid; }) line.hex("uid", from.uid);
    if constexpr (requires { from.ps; }) line.hex("ps", from.ps).queue_pair_type(from.qp_type);
    if constexpr (requires { from.option; }) line.named("option", from.option, {"ADDR", "PATH", "GID", "IB_SERVICE"});
    if constexpr (requires { from.backlog; }) line.number("backlog", from.backlog);
    if constexpr (requires { from.event; }) line.number("event", from.event);
    if constexpr (requires { from.fd; }) line.number("fd", from.fd);
    if constexpr (requires { from.events_reported; }) line.number("events_reported", from.events_reported);
    trace_addresses(line, from);
    trace_handshake(line, from);
}

void trace_cm_fields(TraceLine& line, const rdma_ucm_event_resp& from) { trace_event(line, from); }

void trace_option(TraceLine& line, const rdma_ucm_set_option& option, bool succeeded) {
    line.named("level", option.level, {"ID", "IB"});
    if (option.level == RDMA_OPTION_ID) {
        line.named("optname", option.optname, {"TOS", "REUSEADDR", "AFONLY", "ACK_TIMEOUT"});
    } else {
        line.named("optname", option.optname, {"", "PATH"});
    }
    if (!succeeded) return;
    const auto value = pointed_to(option.optval, option.optlen);
    line.data("optval", {reinterpret_cast<const std::uint8_t*>(value.data()), value.size()});
}

struct CmCall {
    rdma_ucm_cmd_hdr header;
    std::span<const std::byte> body;
    bool succeeded;
};

template <class C>
bool trace_cm_as(TraceLine& line, const CmCall& call) {
    if (call.header.cmd != C::number) return false;
    const Padded<typename C::Request> request(call.body);
    trace_cm_fields(line, *request);
    if constexpr (std::is_same_v<C, cm::SetOption>) trace_option(line, *request, call.succeeded);
    if constexpr (!std::is_same_v<typename C::Reply, cm::NoReply>) {
        if (call.succeeded) {
            trace_cm_fields(line.word("->"),
                            *Padded<typename C::Reply>(pointed_to(request->response, call.header.out)));
        }
    }
    return true;
}

template <class... Commands>
bool trace_cm_as_one_of(TraceLine& line, const CmCall& call) {
    return (trace_cm_as<Commands>(line, call) || ...);
}

}  // namespace

std::string describe_cm_command(std::span<const std::byte> command, bool succeeded) {
    using namespace cm;
    if (command.size() < sizeof(rdma_ucm_cmd_hdr)) return concat("a command of only ", command.size(), " bytes");
    const CmCall call{*Padded<rdma_ucm_cmd_hdr>(command), command.subspan(sizeof(rdma_ucm_cmd_hdr)), succeeded};
    TraceLine line(command_name(call.header.cmd));
    const bool wants_paths = Padded<rdma_ucm_query>(call.body)->option == RDMA_USER_CM_QUERY_PATH;
    const bool known =
        (Padded<rdma_ucm_query>(call.body)->option == query_services && trace_cm_as<QueryServices>(line, call)) ||
        (wants_paths && trace_cm_as<QueryPath>(line, call)) ||
        trace_cm_as_one_of<CreateId, DestroyId, BindIp, ResolveIp, ResolveRoute, QueryRoute, Connect, Listen, Accept,
                           Reject, Disconnect, InitQpAttr, GetEvent, SetOption, Notify, JoinIpMcast, LeaveMcast,
                           MigrateId, QueryAddr, Bind, ResolveAddr, JoinMcast, ResolveService, WriteEvent>(line, call);
    if (!known) line.number("cmd", call.header.cmd).number("in", call.header.in);
    return line.str();
}

}  // namespace rdmx::abi
