#include "cm/event_decoding.hpp"

#include <cerrno>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {
namespace {

struct Refusal {
    Errc code;
    std::string_view meaning;
    bool retryable = false;
};

constexpr std::string_view nobody_listens = "nobody is listening";
constexpr std::string_view peer_rejected = "the peer rejected it";

Refusal connection_refusal(int reason) {
    switch (reason) {
        case 1:
        case 3: return {Errc::rejected, "the peer is out of resources", true};
        case 4: return {Errc::connection_lost, "the peer gave up during the handshake", true};
        case 8: return {Errc::connection_refused, nobody_listens, true};
        case 10: return {Errc::rejected, "the peer still has an old connection with this queue pair number", true};
        case 12: return {Errc::rejected, "the peer does not have that GID; check that both use the same RoCE version"};
        case 26: return {Errc::rejected, "the peer cannot use the path's MTU; give both interfaces the same"};
        case 35: return {Errc::rejected, "the peer does not support the vendor options"};
        default: return {Errc::rejected, peer_rejected};
    }
}

Refusal lookup_refusal(int status) {
    switch (status) {
        case 1: return {Errc::connection_refused, nobody_listens, true};
        case 3: return {Errc::rejected, "the service has no queue pair", true};
        case 4: return {Errc::rejected, "the service is elsewhere, and redirected the look-up"};
        default: return {Errc::rejected, peer_rejected};
    }
}

}  // namespace

std::vector<std::byte> private_data_of(const rdma_ucm_event_resp& raw, bool datagram) {
    return datagram ? abi::cm::load_private_data(raw.param.ud) : abi::cm::load_private_data(raw.param.conn);
}

PeerParameters peer_parameters_of(const rdma_ucm_event_resp& raw) {
    const rdma_ucm_conn_param& parameters = raw.param.conn;
    return {.queue_pair = parameters.qp_num,
            .depths = {parameters.responder_resources, parameters.initiator_depth},
            .retry_count = parameters.retry_count,
            .receiver_not_ready_retry_count = parameters.rnr_retry_count,
            .shared_receive_queue = parameters.srq != 0,
            .flow_control = parameters.flow_control != 0,
            .ece = {raw.ece.vendor_id, raw.ece.attr_mod}};
}

Destination destination_of(const rdma_ucm_ud_param& parameters) {
    return {.route = wire::decode(parameters.ah_attr), .queue_pair = parameters.qp_num, .qkey = parameters.qkey};
}

RawEvent raw_event_of(const rdma_ucm_event_resp& raw, bool datagram) {
    return {.number = raw.event,
            .status = static_cast<std::int32_t>(raw.status),
            .private_data = private_data_of(raw, datagram),
            .peer = datagram ? PeerParameters{} : peer_parameters_of(raw),
            .destination = datagram ? std::optional(destination_of(raw.param.ud)) : std::nullopt};
}

Error handshake_error(std::string_view operation, Stage stage, const rdma_ucm_event_resp& raw, bool datagram) {
    const auto status = static_cast<std::int32_t>(raw.status);
    const std::vector<std::byte> private_data = private_data_of(raw, datagram);
    if (status > 0) {
        const Refusal refusal = datagram ? lookup_refusal(status) : connection_refusal(status);
        return {refusal.code,
                operation,
                concat(refusal.meaning, datagram ? " (look-up status " : " (reject reason ", status, ')'),
                {.stage = stage,
                 .reject_reason = static_cast<std::uint16_t>(status),
                 .private_data = private_data,
                 .retryable = refusal.retryable}};
    }
    // As events these are iWARP's reject; a closed TCP port fails the command instead. siw gives a reject the status
    // of a peer that hung up, so only private data tells those two apart.
    if (status == -ECONNREFUSED || (status == -ECONNRESET && stage == Stage::connect)) {
        const bool certain = status == -ECONNREFUSED || !private_data.empty();
        return {Errc::rejected,
                operation,
                concat(peer_rejected, certain ? "" : ", or hung up without answering", " (errno ", -status, ')'),
                {.system_errno = -status, .stage = stage, .private_data = private_data}};
    }
    constexpr std::int32_t largest_errno = 4095;
    return connect_error(operation, stage, status < 0 && status >= -largest_errno ? -status : EPROTO);
}

Error connect_error(std::string_view operation, Stage stage, int number) {
    const auto error = [&](Errc code, std::string_view meaning) {
        return Error(code, operation, concat(meaning, " (errno ", number, ')'),
                     {.system_errno = number, .stage = stage});
    };
    switch (number) {
        case ECONNREFUSED: return error(Errc::connection_refused, nobody_listens);
        case ECONNRESET:
            return error(Errc::connection_lost, "the peer closed during the handshake; it may not speak iWARP");
        case ETIMEDOUT:
            return error(Errc::timed_out, "the peer does not answer; check its RDMA device and any firewall");
        default: return errno_error(operation, number, stage);
    }
}

}  // namespace rdmx::cm
