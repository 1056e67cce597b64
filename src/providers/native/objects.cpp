#include "providers/native/objects.hpp"

#include <cerrno>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "providers/attributes.hpp"

namespace rdmx::provider::native {
namespace {

namespace uverbs = abi::uverbs;

template <class C>
Result<> run_command(abi::DeviceFile& file, const typename C::Request& request) {
    RDMX_TRY(uverbs::execute<C>(file, request));
    return {};
}

std::uint32_t handle_of(provider::ProtectionDomain& domain) noexcept {
    return static_cast<ProtectionDomain&>(domain).handle();
}

std::uint32_t handle_of(provider::CompletionQueue& queue) noexcept {
    return static_cast<CompletionQueue&>(queue).handle();
}

}  // namespace

Result<bool> read_record(abi::DeviceFile& events, std::span<std::byte> record, std::string_view operation) {
    abi::Transfer transfer{.error = EINTR};
    while (transfer.error == EINTR) transfer = events.read(record);
    if (transfer.error == EAGAIN) return false;
    if (transfer.error != 0) return errno_error(operation, transfer.error);
    if (transfer.bytes != record.size()) {
        return Error(Errc::protocol_error, operation,
                     concat("the device gave ", transfer.bytes, " bytes of a record of ", record.size()));
    }
    return true;
}

Result<> ProtectionDomain::destroy() { return run_command<uverbs::DeallocPd>(file(), {handle()}); }

Result<> MemoryRegion::create(provider::ProtectionDomain& domain, std::span<std::byte> memory, Access access,
                              const DriverData& driver) {
    ib_uverbs_reg_mr request{};
    request.start = reinterpret_cast<std::uintptr_t>(memory.data());
    request.length = memory.size();
    request.hca_va = request.start;
    request.pd_handle = handle_of(domain);
    request.access_flags = wire::encode_region_access(access);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::RegMr>(file(), request, driver));
    set_handle(reply->mr_handle);
    bytes = memory;
    local_key = reply->lkey;
    remote_key = reply->rkey;
    return {};
}

Result<> MemoryRegion::destroy() { return run_command<uverbs::DeregMr>(file(), {handle()}); }

Result<> AddressHandle::create(provider::ProtectionDomain& domain, const Route& route, const DriverData& driver) {
    ib_uverbs_create_ah request{};
    request.pd_handle = handle_of(domain);
    request.attr = wire::encode(route);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::CreateAh>(file(), request, driver));
    set_handle(reply->ah_handle);
    return {};
}

Result<> AddressHandle::destroy() { return run_command<uverbs::DestroyAh>(file(), {handle()}); }

Result<std::optional<std::uint64_t>> CompletionChannel::read() {
    ib_uverbs_comp_event_desc event{};
    RDMX_ASSIGN(const bool found,
                read_record(*events_, std::as_writable_bytes(std::span(&event, 1)), "read a completion event"));
    return found ? std::optional<std::uint64_t>(event.cq_handle) : std::nullopt;
}

Result<> CompletionQueue::create(std::uint32_t wanted, provider::CompletionChannel* channel, std::uint32_t vector,
                                 const DriverData& driver) {
    ib_uverbs_create_cq request{};
    request.user_handle = token_;
    request.cqe = wanted;
    request.comp_vector = vector;
    request.comp_channel = channel != nullptr ? channel->fd() : -1;
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::CreateCq>(file(), request, driver));
    set_handle(reply->cq_handle);
    capacity = reply->cqe;
    return {};
}

Result<> CompletionQueue::destroy() { return run_command<uverbs::DestroyCq>(file(), {0, handle(), 0}); }

Result<> CompletionQueue::arm(NotifyOn what) {
    return run_command<uverbs::ReqNotifyCq>(file(), {handle(), what == NotifyOn::solicited ? 1U : 0U});
}

Result<> QueuePair::create(const QueuePairRequest& wanted, const DriverData& driver) {
    ib_uverbs_create_qp request{};
    request.user_handle = token_;
    request.pd_handle = handle_of(*wanted.domain);
    request.send_cq_handle = handle_of(*wanted.send_completions);
    request.recv_cq_handle = handle_of(*wanted.receive_completions);
    request.qp_type = static_cast<std::uint8_t>(wanted.type);
    encode_capacity(request, wanted.capacity);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::CreateQp>(file(), request, driver));
    set_handle(reply->qp_handle);
    number = reply->qpn;
    type = wanted.type;
    capacity = decode_capacity(*reply);
    return {};
}

Result<> QueuePair::destroy() { return run_command<uverbs::DestroyQp>(file(), {0, handle(), 0}); }

Result<> QueuePair::modify(const QueuePairAttributes& attributes) {
    const ib_uverbs_qp_attr raw = wire::encode(attributes);
    ib_uverbs_modify_qp request{};
    request.qp_handle = handle();
    request.attr_mask = raw.qp_attr_mask;
    copy_attributes(request, raw);
    copy_route(request.dest, raw.ah_attr);
    copy_route(request.alt_dest, raw.alt_ah_attr);
    return run_command<uverbs::ModifyQp>(file(), request);
}

Result<QueuePairAttributes> QueuePair::query() {
    ib_uverbs_query_qp request{};
    request.qp_handle = handle();
    request.attr_mask = wire::mask::queryable;
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::QueryQp>(file(), request));
    ib_uverbs_qp_attr raw{};
    raw.qp_attr_mask = request.attr_mask;
    copy_attributes(raw, *reply);
    copy_route(raw.ah_attr, reply->dest);
    copy_route(raw.alt_ah_attr, reply->alt_dest);
    return wire::decode(raw);
}

int QueuePair::ring_doorbell() const {
    ib_uverbs_post_send request{};
    request.qp_handle = handle();
    request.wqe_size = sizeof(ib_uverbs_send_wr);  // Checked by the kernel even when there are no requests.
    return abi::submit(file(), uverbs::Frame<uverbs::PostSend>(request).bytes());
}

int QueuePair::read_state(QueuePairState& state) const {
    ib_uverbs_query_qp request{};
    request.qp_handle = handle();
    request.attr_mask = wire::mask::state;
    uverbs::Frame<uverbs::QueryQp> frame(request);
    const int error = abi::submit(file(), frame.bytes());
    if (error == 0) state = QueuePairState{frame.reply()->qp_state};
    return error;
}

int QueuePair::enter_error_state() const {
    ib_uverbs_modify_qp request{};
    request.qp_handle = handle();
    request.attr_mask = wire::mask::state;
    request.qp_state = static_cast<std::uint8_t>(QueuePairState::error);
    return abi::submit(file(), uverbs::Frame<uverbs::ModifyQp>(request).bytes());
}

}  // namespace rdmx::provider::native
