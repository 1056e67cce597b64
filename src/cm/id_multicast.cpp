// Joining and leaving multicast groups. A join has its id's uid, and its events are told apart by the group's number.

#include <algorithm>
#include <cerrno>

#include "cm/event_decoding.hpp"
#include "cm/id_impl.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx::cm {
namespace {

Error join_error(std::string_view operation, const Address& group, const Error& error) {
    if (error.code() != Errc::not_supported || group.family() != AddressFamily::ipv6) return during(operation, error);
    return explained(error, Errc::not_supported, operation,
                     "Linux cannot join IPv6 groups on RoCE v2; use an IPv4 group");
}

}  // namespace

Result<> IdImpl::join(const Address& group, const std::shared_ptr<QueuePairImpl>& own, const JoinOptions& options) {
    const std::string operation = concat("join ", group.to_string());
    RDMX_TRY(require(operation, {Phase::bound, Phase::address_resolved},
                     "bind it to a device's address or resolve the group's, and join before any resolve_route()"));
    if (!is_datagram()) {
        return Error(Errc::invalid_argument, operation, "multicast needs a datagram id, such as one of PortSpace::udp",
                     {.system_errno = EINVAL});
    }
    if (manual_ && own) return Error(Errc::invalid_argument, operation, "a manual id attaches no queue pair");
    if (!manual_) {
        if (!group.is_multicast() && !group.is_wildcard()) {
            return Error(Errc::invalid_argument, operation,
                         "it is not a multicast address, as in 224.0.0.0/4 and ff00::/8");
        }
        if (std::ranges::find(groups_, group, &Membership::group) != groups_.end()) {
            return Error(Errc::invalid_state, operation, "the id has joined it already");
        }
        RDMX_ASSIGN(const auto device, open_device(operation));
        if (!device->capabilities().multicast) return lacks(operation, *device, "multicast");
        if (own) RDMX_TRY(check_queue_pair(operation, *own, *device));
        if (own) RDMX_TRY(prepare_queue_pair(*own));
    }

    rdma_ucm_join_mcast request{};
    request.uid = static_cast<std::uint64_t>(key);
    request.addr_size = store_address(request.addr, group);
    request.join_flags = options.send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER;
    const auto reply = kernel_->run<abi::cm::JoinMcast>(request);
    if (!reply) return join_error(operation, group, reply.error());
    groups_.push_back({.group = group, .number = reply->id, .receiver = options.send_only ? nullptr : own});
    return {};
}

void IdImpl::on_multicast_event(const rdma_ucm_event_resp& raw, int failure) {
    const auto found = std::ranges::find(groups_, raw.id, &Membership::number);
    if (found == groups_.end()) return;
    const Address group = found->group;
    if (manual_) {
        RawEvent event = raw_event_of(raw, true);
        event.group = group;
        emit(std::move(event));
        return;
    }

    const std::string operation = concat("join ", group.to_string());
    const Destination destination = destination_of(raw.param.ud);
    Result<> outcome = failure == 0 ? Result<>() : errno_error(operation, -failure);
    if (const auto receiver = found->receiver.lock(); outcome && receiver && !found->attached) {
        if (const auto attached =
                receiver->attach(destination.route.global.value_or(GlobalRoute{}).gid, destination.route.lid)) {
            found->attached = destination.route;
        } else {
            outcome = during(operation, attached.error());
        }
    }
    if (outcome) {
        emit(MulticastJoined{group, destination});
    } else {
        static_cast<void>(leave(group));
        emit(MulticastError{group, outcome.error()});
    }
}

Result<> IdImpl::leave(const Address& group) {
    const std::string operation = concat("leave ", group.to_string());
    const auto found = std::ranges::find(groups_, group, &Membership::group);
    if (found == groups_.end()) {
        return Error(Errc::invalid_argument, operation, "the id is not in that group", {.system_errno = EADDRNOTAVAIL});
    }
    const Membership membership = std::move(*found);
    groups_.erase(found);
    membership.detach();
    if (!kernel_) return {};
    const auto left =
        abi::cm::execute<abi::cm::LeaveMcast>(kernel_->file(), {.response = 0, .id = membership.number, .reserved = 0});
    // A device's removal has left every group already.
    return left || phase_ == Phase::removed ? Result<>() : during(operation, left.error());
}

void IdImpl::Membership::detach() const {
    const auto own = receiver.lock();
    // It fails only if the queue pair or its device has gone, which detaches it too.
    if (own && attached) static_cast<void>(own->detach(attached->global.value_or(GlobalRoute{}).gid, attached->lid));
}

}  // namespace rdmx::cm
