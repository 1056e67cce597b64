#include "cm/event_decoding.hpp"

#include <algorithm>
#include <cerrno>

#include "abi/submit.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {
namespace {

struct Refusal {
    Errc code;
    std::string_view meaning;
    bool lasting = false;  ///< Asking again gets the same answer.
};

constexpr std::string_view nobody_listens = "nobody is listening";
constexpr std::string_view peer_rejected = "the peer rejected it";

constexpr std::string_view without_reason =
    " with no reason given, which is also the answer of a server whose backlog is full, that is stopping, or that "
    "listens on another address";

Refusal connection_refusal(int reason) {
    switch (reason) {
        case 1:
        case 3: return {Errc::rejected, "the peer is out of resources"};
        case 4: return {Errc::connection_lost, "the peer gave up during the handshake"};
        case 8: return {Errc::connection_refused, nobody_listens};
        case 10: return {Errc::rejected, "the peer still has an old connection with this queue pair number"};
        case 12:
            return {Errc::rejected, "the peer does not have that GID; check that both use the same RoCE version", true};
        case 26: return {Errc::rejected, "the peer cannot use the path's MTU; give both interfaces the same", true};
        case 28: return {Errc::rejected, peer_rejected};
        case 35: return {Errc::rejected, "the peer does not support the vendor options, or the path's MTU", true};
        default: return {Errc::rejected, peer_rejected, true};
    }
}

Refusal lookup_refusal(int status) {
    switch (status) {
        case 1: return {Errc::connection_refused, nobody_listens};
        case 2: return {Errc::rejected, peer_rejected};
        case 3: return {Errc::rejected, "the service has no queue pair"};
        case 4: return {Errc::rejected, "the service is elsewhere, and redirected the look-up", true};
        default: return {Errc::rejected, peer_rejected, true};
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
        const bool bare = refusal.meaning == peer_rejected && !refusal.lasting &&
                          std::ranges::all_of(private_data, [](std::byte one) { return one == std::byte{}; });
        return {refusal.code,
                operation,
                concat(refusal.meaning, bare ? without_reason : "", datagram ? " (look-up status " : " (reject reason ",
                       status, ')'),
                {.stage = stage,
                 .reject_reason = static_cast<std::uint16_t>(status),
                 .private_data = private_data,
                 .retryable = refusal.lasting ? std::optional(false) : std::nullopt}};
    }
    // As events these are iWARP's reject; a closed TCP port fails the command instead. siw gives a reject the status
    // of a peer that hung up, so only private data tells those two apart.
    if (status == -ECONNREFUSED || (status == -ECONNRESET && stage == Stage::connect)) {
        const bool certain = status == -ECONNREFUSED || !private_data.empty();
        return {Errc::rejected,
                operation,
                concat(peer_rejected, certain ? "" : ", or hung up,", private_data.empty() ? without_reason : "",
                       " (errno ", -status, ')'),
                // iWARP does not pad private data, so even zeros are the application's.
                {.system_errno = -status,
                 .stage = stage,
                 .private_data = private_data,
                 .retryable = private_data.empty() ? std::nullopt : std::optional(false)}};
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
        case EACCES: return during(operation, abi::command_error("CONNECT", number), stage);
        case EPROTONOSUPPORT:  // Only the embedded device says this.
            return error(Errc::not_supported,
                         "the listener's context has another transport; give both the same RDMX_TRANSPORT");
        default: return errno_error(operation, number, stage);
    }
}

}  // namespace rdmx::cm
