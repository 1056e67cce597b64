// Which step of an id's life each event leads to. An event that does not fit the id's phase is stale, and is dropped.

#include <cerrno>

#include "cm/event_decoding.hpp"
#include "cm/id_impl.hpp"

namespace rdmx::cm {

using detail::Internal;

Questions IdImpl::questions_after(const rdma_ucm_event_resp& raw) const {
    using Number = abi::cm::EventNumber;
    if (manual_ || !kernel_) return {};
    const Number number{raw.event};
    if (number == Number::connect_request) {
        return {.id = raw.id, .address = true, .start_attributes = !is_datagram() && !is_iwarp()};
    }
    return {.id = kernel_->number(),
            .address = number == Number::addr_resolved,
            .start_attributes = number == Number::connect_response && !external_};
}

void IdImpl::on_kernel_event(const rdma_ucm_event_resp& raw, Answers answers) {
    using Number = abi::cm::EventNumber;
    const Number number{raw.event};
    const auto status = static_cast<std::int32_t>(raw.status);
    // An error can come with a status of 0.
    const int failure = status < 0 && status > -4096 ? status : -EPROTO;
    if (number == Number::multicast_join || number == Number::multicast_error) {
        on_multicast_event(raw, number == Number::multicast_join ? 0 : failure);
        return;
    }
    if (manual_ || number > Number::timewait_exit) {
        if (manual_ || phase_ != Phase::closed) emit(raw_event_of(raw, is_datagram()));
        return;
    }
    if (phase_ == Phase::closed || phase_ == Phase::removed) {
        if (number == Number::timewait_exit && phase_ == Phase::closed) emit(TimewaitExit{});
        return;
    }

    const bool on_siw = location_ && location_->device && location_->device->driver == discovery::Driver::siw;
    const auto error = [&] {
        // An iWARP adapter makes its TCP connection after the command, and reports a closed port as a reset.
        const bool closed_port = is_iwarp() && !on_siw && phase_ == Phase::connecting && status == -ECONNRESET &&
                                 raw.param.conn.private_data_len == 0;
        if (closed_port) return connect_error(handshake_name(), Stage::connect, ECONNREFUSED);
        return handshake_error(handshake_name(), handshake_stage(), raw, is_datagram());
    };
    switch (number) {
        case Number::addr_resolved:
            on_address_event(0, true);
            // A failure comes again when the location is needed.
            if (answers.address && phase_ == Phase::address_resolved)
                static_cast<void>(learn_location(*answers.address));
            break;
        case Number::addr_error:
            // This also reports a look-up that was answered with the wrong Q_Key.
            if (in_handshake() && is_datagram()) fail_handshake(error());
            on_address_event(failure, false);
            break;
        case Number::route_resolved: on_route_event(0, true); break;
        case Number::route_error: on_route_event(failure, false); break;
        case Number::connect_response:
            if (phase_ != Phase::connecting || is_datagram()) break;
            start_attributes_ = std::move(answers.start_attributes);
            on_response(peer_parameters_of(raw), private_data_of(raw, false));
            break;
        case Number::established:
            if (phase_ == Phase::connecting && is_datagram()) {
                emit(ServiceResolved{destination_of(raw.param.ud), private_data_of(raw, true)});
                close({});
            } else if (phase_ == Phase::accepting || (phase_ == Phase::connecting && is_iwarp())) {
                if (on_siw) {
                    // siw fits the depths to the peer's by itself, and reports each in the other's place.
                    depths_ = {raw.param.conn.initiator_depth, raw.param.conn.responder_resources};
                }
                on_established(passive_ ? std::vector<std::byte>() : private_data_of(raw, false));
            }
            break;
        case Number::unreachable:
            if (in_handshake()) {
                fail_handshake(error());
            } else if (in({Phase::route_resolved, Phase::established})) {
                emit(Unreachable{error()});
            }
            break;
        case Number::connect_error:
        case Number::rejected:
            if (in_handshake() || in({Phase::established, Phase::disconnecting})) fail_handshake(error());
            break;
        case Number::disconnected: on_disconnected(status == 0 ? 0 : failure); break;
        case Number::device_removal:
            if (location_ && location_->device) context_->revoke_device(*location_->device);
            on_device_removed();
            break;

        case Number::addr_change: emit(AddressChanged{}); break;
        case Number::multicast_join:
        case Number::multicast_error:
        case Number::timewait_exit:
        case Number::connect_request: break;
    }
}

void IdImpl::on_request(const rdma_ucm_event_resp& raw, std::shared_ptr<KernelId> kernel, Answers answers) {
    if (!manual_ && phase_ != Phase::listening) return;
    const auto child = std::make_shared<IdImpl>(channel_, IdKey{context_->next_serial()}, kind_, std::move(kernel));
    RawEvent decoded = raw_event_of(raw, is_datagram());
    child->phase_ = Phase::requested;
    child->passive_ = true;
    child->depths_ = decoded.peer.depths;
    child->start_attributes_ = std::move(answers.start_attributes);
    if (answers.address) static_cast<void>(child->learn_location(*answers.address));
    channel_->add(child);

    Id handle = Internal::wrap<Id>(child);
    if (manual_) {
        decoded.request = std::move(handle);
        emit(std::move(decoded), child->key);
    } else {
        emit(Internal::make<ConnectRequest>(std::move(handle), std::move(decoded.private_data), decoded.peer),
             child->key);
    }
}

void IdImpl::on_async_event(const AsyncEvent& event) {
    using enum AsyncEventKind;
    if (event.kind == communication_established && phase_ == Phase::accepting) {
        static_cast<void>(notify_established());
    }
    const bool fatal = event.kind == queue_pair_fatal || event.kind == queue_pair_request_error ||
                       event.kind == queue_pair_access_error;
    if (!fatal || !in({Phase::accepting, Phase::established})) return;

    const std::string_view cause = event.kind == queue_pair_access_error
                                       ? "the peer went outside a region's key, bounds or access flags"
                                   : event.kind == queue_pair_request_error ? "the peer sent an invalid request"
                                                                            : "the queue pair failed";
    failure_ = Error(Errc::connection_lost, concat("connection with ", peer_.to_string()),
                     concat(cause, " (", to_string(event.kind), ')'), {.stage = Stage::transfer});
    static_cast<void>(disconnect(std::chrono::seconds(5)));
}

void IdImpl::on_deadline() {
    const auto late = [this](std::string_view operation, std::string_view advice, Stage stage) {
        return Error(Errc::timed_out, operation, concat("no answer came within ", timeout_.count(), " ms; ", advice),
                     {.system_errno = ETIMEDOUT, .stage = stage});
    };
    if (phase_ == Phase::resolving_address && resolution_) {
        try_next_address(late(concat("look up ", quote(resolution_->name)),
                              "check DNS, or raise ResolveOptions::timeout", Stage::name_lookup));
    } else if (in_handshake()) {
        const Error error = late(handshake_name(),
                                 phase_ == Phase::responded ? "call establish() after ConnectResponse"
                                                            : "check that the peer runs and handles its events",
                                 handshake_stage());
        drop_kernel_id();
        fail_handshake(error);
    } else if (phase_ == Phase::disconnecting) {
        drop_kernel_id();
        close(late(concat("disconnect from ", peer_.to_string()), "this side has closed anyway", Stage::close));
    }
}

}  // namespace rdmx::cm
