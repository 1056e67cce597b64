#include "cm/event_decoding.hpp"
#include "cm/managed_id.hpp"
#include "verbs/queue_pair_impl.hpp"

namespace rdmx::cm {

Result<QueuePairAttributes> DatagramHandshake::queue_pair_attributes(QueuePairState state) {
    auto attributes = Handshake::queue_pair_attributes(state);
    // The kernel gives the attributes of `init` whatever is asked.
    if (!attributes || state == QueuePairState::init) return attributes;
    return QueuePairAttributes{.state = state,
                               .send_psn = state == QueuePairState::ready_to_send ? std::optional(0U) : std::nullopt};
}

Result<> DatagramHandshake::check_queue_pair(std::string_view operation, QueuePairImpl& own) const {
    RDMX_TRY(Handshake::check_queue_pair(operation, own));
    const QueuePairImpl::Known known = own.known();
    if (known.state != QueuePairState::ready_to_send) return {};
    if (known.port != id.location->port) {
        return Error(
            Errc::invalid_argument, operation,
            concat("the queue pair is active on port ", known.port, ", but this id is on port ", id.location->port));
    }
    if (known.qkey == default_qkey || id.kind.space == PortSpace::ipoib) return {};
    return Error(Errc::invalid_argument, operation,
                 concat("the queue pair is active with Q_Key ", hex(known.qkey), ", but needs default_qkey"));
}

Result<> DatagramHandshake::prepare_queue_pair(QueuePairImpl& own) {
    if (own.state() == QueuePairState::ready_to_send) return {};
    RDMX_TRY(Handshake::prepare_queue_pair(own));
    RDMX_ASSIGN(const QueuePairAttributes attributes, queue_pair_attributes(QueuePairState::init));
    RDMX_TRY(own.modify(attributes));
    return own.activate();
}

Result<> DatagramHandshake::send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data) {
    RDMX_TRY(Handshake::send_reply(own, offer, data));
    close({});
    return {};
}

void DatagramHandshake::on_event(const KernelEvent& event) {
    using enum abi::cm::EventNumber;
    // An address error also reports a look-up that was answered with the wrong Q_Key.
    if (event.number() == addr_error && id.in_handshake()) return fail(error_of(event));
    if (event.number() != established || id.phase != Phase::connecting) return Handshake::on_event(event);
    id.emit(ServiceResolved{destination_of(event.raw().param.ud), private_data_of(event.raw(), true)});
    close({});
}

}  // namespace rdmx::cm
