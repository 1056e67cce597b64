#include <rdma/rdma_user_ioctl_cmds.h>

#include "abi/trace.hpp"
#include "abi/trace_line.hpp"
#include "abi/uverbs_commands.hpp"
#include "base/text.hpp"

namespace rdmx::abi {
namespace {

// A field has the same name and meaning in every request and reply that has it.
#define RDMX_TRACE_FIELD(format, field) \
    if constexpr (requires { from.field; }) line.format(#field, from.field)

template <class T>
void trace_handles(TraceLine& line, const T& from) {
    RDMX_TRACE_FIELD(number, pd_handle);
    RDMX_TRACE_FIELD(number, mr_handle);
    RDMX_TRACE_FIELD(number, mw_handle);
    RDMX_TRACE_FIELD(number, ah_handle);
    RDMX_TRACE_FIELD(number, cq_handle);
    RDMX_TRACE_FIELD(number, send_cq_handle);
    RDMX_TRACE_FIELD(number, recv_cq_handle);
    RDMX_TRACE_FIELD(number, qp_handle);
    RDMX_TRACE_FIELD(number, srq_handle);
    RDMX_TRACE_FIELD(number, xrcd_handle);
    RDMX_TRACE_FIELD(hex, user_handle);
    RDMX_TRACE_FIELD(number, fd);
    RDMX_TRACE_FIELD(number, async_fd);
    RDMX_TRACE_FIELD(number, events_reported);
}

template <class T>
void trace_memory_and_completions(TraceLine& line, const T& from) {
    RDMX_TRACE_FIELD(hex, start);
    RDMX_TRACE_FIELD(hex, length);
    RDMX_TRACE_FIELD(hex, hca_va);
    RDMX_TRACE_FIELD(hex, access_flags);
    RDMX_TRACE_FIELD(hex, lkey);
    RDMX_TRACE_FIELD(hex, rkey);
    RDMX_TRACE_FIELD(number, mw_type);
    RDMX_TRACE_FIELD(number, cqe);
    RDMX_TRACE_FIELD(number, comp_vector);
    RDMX_TRACE_FIELD(number, comp_channel);
    RDMX_TRACE_FIELD(number, solicited_only);
    RDMX_TRACE_FIELD(number, comp_events_reported);
    RDMX_TRACE_FIELD(number, async_events_reported);
}

template <class T>
void trace_queues(TraceLine& line, const T& from) {
    if constexpr (requires { from.qp_type; }) line.queue_pair_type(from.qp_type);
    RDMX_TRACE_FIELD(number, qpn);
    RDMX_TRACE_FIELD(number, max_send_wr);
    RDMX_TRACE_FIELD(number, max_recv_wr);
    RDMX_TRACE_FIELD(number, max_send_sge);
    RDMX_TRACE_FIELD(number, max_recv_sge);
    RDMX_TRACE_FIELD(number, max_inline_data);
    RDMX_TRACE_FIELD(number, sq_sig_all);
    RDMX_TRACE_FIELD(number, is_srq);
    RDMX_TRACE_FIELD(number, srq_type);
    RDMX_TRACE_FIELD(number, srqn);
    RDMX_TRACE_FIELD(number, max_wr);
    RDMX_TRACE_FIELD(number, max_sge);
    RDMX_TRACE_FIELD(number, srq_limit);
    RDMX_TRACE_FIELD(hex, attr_mask);
}

template <class T>
void trace_device(TraceLine& line, const T& from) {
    RDMX_TRACE_FIELD(number, num_comp_vectors);
    RDMX_TRACE_FIELD(guid, node_guid);
    RDMX_TRACE_FIELD(hex, device_cap_flags);
    RDMX_TRACE_FIELD(number, max_qp);
    RDMX_TRACE_FIELD(number, max_qp_wr);
    RDMX_TRACE_FIELD(number, max_cqe);
    RDMX_TRACE_FIELD(number, phys_port_cnt);
    RDMX_TRACE_FIELD(number, state);
    RDMX_TRACE_FIELD(number, active_mtu);
    RDMX_TRACE_FIELD(number, link_layer);
    RDMX_TRACE_FIELD(number, lid);
    RDMX_TRACE_FIELD(gid, gid);
    RDMX_TRACE_FIELD(number, mlid);
}

#undef RDMX_TRACE_FIELD

template <class T>
void trace_transition(TraceLine& line, std::uint32_t mask, const T& from) {
    line.queue_pair_attributes(mask, from);
    if ((mask & TraceLine::route_in_mask) == 0) return;
    if (from.dest.is_global != 0) line.gid("dgid", from.dest.dgid).number("sgid_index", from.dest.sgid_index);
    line.number("dlid", from.dest.dlid).number("sl", from.dest.sl);
}

template <class T>
void trace_uverbs_fields(TraceLine& line, const T& from) {
    trace_handles(line, from);
    trace_memory_and_completions(line, from);
    trace_queues(line, from);
    trace_device(line, from);
    if constexpr (requires { from.base; }) trace_uverbs_fields(line, from.base);
    if constexpr (std::is_same_v<T, ib_uverbs_query_port>) line.number("port_num", from.port_num);
    if constexpr (std::is_same_v<T, ib_uverbs_create_ah>) line.route(from.attr);
    if constexpr (std::is_same_v<T, ib_uverbs_modify_qp>) trace_transition(line, from.attr_mask, from);
    if constexpr (std::is_same_v<T, ib_uverbs_query_qp_resp>) trace_transition(line, UINT32_MAX, from);
}

struct UverbsCall {
    std::uint32_t number;
    std::span<const std::byte> body;
    std::uint64_t response;
    std::size_t reply_size;
    bool succeeded;
};

template <class C>
bool trace_uverbs_as(TraceLine& line, const UverbsCall& call) {
    if (call.number != C::number) return false;
    trace_uverbs_fields(line, *Padded<typename C::Request>(call.body));
    if constexpr (!std::is_same_v<typename C::Reply, uverbs::NoReply> && !std::is_same_v<C, uverbs::PostSend>) {
        if (call.succeeded) {
            trace_uverbs_fields(line.word("->"),
                                *Padded<typename C::Reply>(pointed_to(call.response, call.reply_size)));
        }
    }
    return true;
}

template <class... Commands>
bool trace_uverbs_as_one_of(TraceLine& line, const UverbsCall& call) {
    return (trace_uverbs_as<Commands>(line, call) || ...);
}

}  // namespace

std::string describe_uverbs_command(std::span<const std::byte> command, bool succeeded) {
    using namespace uverbs;
    const Padded<ib_uverbs_cmd_hdr> header(command);
    constexpr std::size_t start = sizeof(ib_uverbs_cmd_hdr);
    if (command.size() < start) return concat("a command of only ", command.size(), " bytes");
    // The reply's address follows the header.
    const UverbsCall call{header->command, command.subspan(start),
                          *Padded<std::uint64_t>(command.subspan(sizeof(ib_uverbs_cmd_hdr))),
                          std::size_t{header->out_words} * 4, succeeded};
    TraceLine line(command_name(call.number));
    const bool known =
        trace_uverbs_as_one_of<GetContext, QueryDevice, QueryPort, AllocPd, DeallocPd, CreateAh, DestroyAh, RegMr,
                               ReregMr, DeregMr, AllocMw, DeallocMw, CreateCompChannel, CreateCq, ResizeCq, DestroyCq,
                               ReqNotifyCq, CreateQp, QueryQp, ModifyQp, DestroyQp, PostSend, AttachMcast, DetachMcast,
                               CreateSrq, ModifySrq, QuerySrq, DestroySrq, OpenXrcd, CloseXrcd, CreateXsrq, OpenQp>(
            line, call);
    if (!known) line.hex("command", call.number).number("in_words", header->in_words);
    return line.str();
}

std::string describe_uverbs_method(const void* argument) {
    const Padded<ib_uverbs_ioctl_hdr> header({static_cast<const std::byte*>(argument), sizeof(ib_uverbs_ioctl_hdr)});
    TraceLine line("ioctl");
    line.named("object_id", header->object_id,
               {"DEVICE", "PD", "COMP_CHANNEL", "CQ", "QP", "SRQ", "AH", "MR", "MW", "FLOW", "XRCD"});
    line.number("method_id", header->method_id).number("driver_id", header->driver_id);
    const std::span whole(static_cast<const std::byte*>(argument), header->length);
    for (std::size_t at = sizeof *header; at + sizeof(ib_uverbs_attr) <= whole.size(); at += sizeof(ib_uverbs_attr)) {
        const Padded<ib_uverbs_attr> attribute(whole.subspan(at));
        line.text(concat("attr", attribute->attr_id), concat(attribute->len, ':', hex(attribute->data)));
    }
    return line.str();
}

std::string describe_uverbs_event(std::span<const std::byte> record) {
    if (record.size() == sizeof(ib_uverbs_comp_event_desc)) {
        return TraceLine("COMPLETION").hex("cq_handle", Padded<ib_uverbs_comp_event_desc>(record)->cq_handle).str();
    }
    if (record.size() != sizeof(ib_uverbs_async_event_desc)) return concat("an event of ", record.size(), " bytes");
    const Padded<ib_uverbs_async_event_desc> event(record);
    return TraceLine("ASYNC_EVENT")
        .named("event_type", event->event_type,
               {"CQ_ERR",     "QP_FATAL",   "QP_REQ_ERR",        "QP_ACCESS_ERR", "COMM_EST",
                "SQ_DRAINED", "PATH_MIG",   "PATH_MIG_ERR",      "DEVICE_FATAL",  "PORT_ACTIVE",
                "PORT_ERR",   "LID_CHANGE", "PKEY_CHANGE",       "SM_CHANGE",     "SRQ_ERR",
                "SRQ_LIMIT",  "LAST_WQE",   "CLIENT_REREGISTER", "GID_CHANGE",    "WQ_FATAL"})
        .hex("element", event->element)
        .str();
}

}  // namespace rdmx::abi
