#include "providers/native/objects.hpp"

#include <rdma/ib_user_ioctl_verbs.h>

#include <cerrno>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "providers/attributes.hpp"

namespace rdmx::provider::native {
namespace {

namespace uverbs = abi::uverbs;

template <class C>
Result<> run_command(abi::DeviceFile& file, const typename C::Request& request, const DriverData& driver = {}) {
    RDMX_TRY(uverbs::execute<C>(file, request, driver));
    return {};
}

template <class C>
Result<> run_group_command(const QueuePair& pair, const Gid& group, std::uint16_t lid) {
    typename C::Request request{};
    std::memcpy(request.gid, group.bytes.data(), sizeof request.gid);
    request.qp_handle = pair.handle();
    request.mlid = lid;
    return run_command<C>(pair.file(), request);
}

using ModifyFrame = uverbs::Frame<uverbs::ModifyQp>;

std::span<const std::byte> encode_change(ModifyFrame& frame, std::uint32_t handle, const wire::Change& raw) noexcept {
    ib_uverbs_modify_qp& request = frame.start();
    request.qp_handle = handle;
    request.attr_mask = raw.qp_attr_mask;
    copy_attributes(request, raw);
    if ((raw.qp_attr_mask & wire::mask::route) != 0) copy_route(request.dest, raw.ah_attr);
    if ((raw.qp_attr_mask & wire::mask::alternate_path) != 0) copy_route(request.alt_dest, raw.alt_ah_attr);
    return frame.bytes();
}

std::uint32_t handle_of(provider::XrcDomain& domain) noexcept { return static_cast<XrcDomain&>(domain).handle(); }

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
    if (transfer.error != 0) return event_file_error(operation, transfer.error);
    if (transfer.bytes != record.size()) {
        return Error(Errc::protocol_error, operation,
                     concat("the device gave ", transfer.bytes, " bytes of a record of ", record.size()));
    }
    return true;
}

Result<> ProtectionDomain::destroy() { return run_command<uverbs::DeallocPd>(file(), {handle()}); }

Result<> MemoryRegion::create(provider::ProtectionDomain& domain, std::span<std::byte> memory, Access access,
                              const DriverData& driver, std::byte* address) {
    if (address == nullptr) address = memory.data();
    ib_uverbs_reg_mr request{};
    request.start = reinterpret_cast<std::uintptr_t>(memory.data());
    request.length = memory.size();
    request.hca_va = reinterpret_cast<std::uintptr_t>(address);
    request.pd_handle = handle_of(domain);
    request.access_flags = wire::encode_region_access(access);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::RegMr>(file(), request, driver));
    set_handle(reply->mr_handle);
    bytes = {address, memory.size()};
    local_key = reply->lkey;
    remote_key = reply->rkey;
    return {};
}

Result<> MemoryRegion::destroy() { return run_command<uverbs::DeregMr>(file(), {handle()}); }

Result<> MemoryRegion::reregister(provider::ProtectionDomain* domain, std::optional<std::span<std::byte>> memory,
                                  std::optional<Access> access) {
    ib_uverbs_rereg_mr request{};
    request.mr_handle = handle();
    request.flags = wire::encode_region_change(memory.has_value(), domain != nullptr, access.has_value());
    if (memory) {
        request.start = request.hca_va = reinterpret_cast<std::uintptr_t>(memory->data());
        request.length = memory->size();
    }
    if (domain != nullptr) request.pd_handle = handle_of(*domain);
    if (access) request.access_flags = wire::encode_region_access(*access);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::ReregMr>(file(), request));
    bytes = memory.value_or(bytes);
    local_key = reply->lkey;
    remote_key = reply->rkey;
    return {};
}

Result<> MemoryWindow::create(provider::ProtectionDomain& domain, WindowType type) {
    ib_uverbs_alloc_mw request{};
    request.pd_handle = handle_of(domain);
    request.mw_type = static_cast<std::uint8_t>(type);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::AllocMw>(file(), request));
    set_handle(reply->mw_handle);
    key = reply->rkey;
    return {};
}

Result<> MemoryWindow::destroy() { return run_command<uverbs::DeallocMw>(file(), {handle()}); }

int MemoryWindow::bind(provider::QueuePair& queue_pair, provider::MemoryRegion& region, detail::RawSend& request) {
    request.bind.window = reinterpret_cast<void*>(std::uintptr_t{key});
    request.bind.region = reinterpret_cast<void*>(std::uintptr_t{region.local_key});
    request.bind.key = next_key();
    detail::RawSend* refused = nullptr;
    const int failure = queue_pair.post_send.call(queue_pair.post_send.queue, &request, &refused);
    if (failure == 0) key = request.bind.key;
    return failure;
}

Result<> XrcDomain::destroy() { return run_command<uverbs::CloseXrcd>(file(), {handle()}); }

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

Result<> CompletionQueue::request_resize(std::uint32_t wanted, const DriverData& driver) {
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::ResizeCq>(file(), {0, handle(), wanted}, driver));
    capacity = reply->cqe;
    return {};
}

Result<> SharedReceiveQueue::create(const SharedReceiveQueueRequest& wanted, const DriverData& driver) {
    const auto run = [&]<class C>(C /*command*/, typename C::Request& request) -> Result<> {
        request.user_handle = token_;
        request.pd_handle = handle_of(*wanted.domain);
        request.max_wr = wanted.depth;
        request.max_sge = wanted.slices;
        RDMX_ASSIGN(const auto reply, uverbs::execute<C>(file(), request, driver));
        set_handle(reply->srq_handle);
        depth = reply->max_wr;
        slices = reply->max_sge;
        if (wanted.xrc_domain != nullptr) number = reply->srqn;
        return {};
    };
    if (wanted.xrc_domain == nullptr) {
        ib_uverbs_create_srq request{};
        return run(uverbs::CreateSrq{}, request);
    }
    ib_uverbs_create_xsrq request{};
    request.srq_type = IB_UVERBS_SRQT_XRC;
    request.xrcd_handle = handle_of(*wanted.xrc_domain);
    request.cq_handle = handle_of(*wanted.completions);
    return run(uverbs::CreateXsrq{}, request);
}

Result<> SharedReceiveQueue::destroy() { return run_command<uverbs::DestroySrq>(file(), {0, handle(), 0}); }

Result<> SharedReceiveQueue::request_arm(std::uint32_t limit, const DriverData& driver) {
    return run_command<uverbs::ModifySrq>(file(), {handle(), wire::shared_queue_mask::limit, 0, limit}, driver);
}

Result<> SharedReceiveQueue::request_resize(std::uint32_t wanted, const DriverData& driver) {
    return run_command<uverbs::ModifySrq>(file(), {handle(), wire::shared_queue_mask::depth, wanted, 0}, driver);
}

Result<std::uint32_t> SharedReceiveQueue::query_limit() {
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::QuerySrq>(file(), {0, handle(), 0}));
    return reply->srq_limit;
}

Result<> QueuePair::create(const QueuePairRequest& wanted, const DriverData& driver) {
    ib_uverbs_create_qp request{};
    request.user_handle = token_;
    request.pd_handle = handle_of(*wanted.domain);
    request.send_cq_handle = handle_of(*wanted.send_completions);
    request.recv_cq_handle = handle_of(*wanted.receive_completions);
    request.qp_type = static_cast<std::uint8_t>(wanted.type);
    if (wanted.shared_receive_queue != nullptr) {
        request.is_srq = 1;
        request.srq_handle = static_cast<SharedReceiveQueue&>(*wanted.shared_receive_queue).handle();
    }
    encode_capacity(request, wanted.capacity);
    RDMX_ASSIGN(const auto reply, uverbs::execute<uverbs::CreateQp>(file(), request, driver));
    set_handle(reply->qp_handle);
    number = reply->qpn;
    type = wanted.type;
    capacity = decode_capacity(*reply);
    return {};
}

Result<> QueuePair::open_target(provider::XrcDomain& domain, std::optional<std::uint32_t> existing) {
    type = QueuePairType::xrc_target;
    capacity = {0, 0, 0, 0, 0};
    const auto run = [&]<class C>(C /*command*/, typename C::Request& request) -> Result<> {
        request.user_handle = token_;
        request.pd_handle = handle_of(domain);  // For a target, the kernel looks for the XRC domain here.
        request.qp_type = static_cast<std::uint8_t>(type);
        RDMX_ASSIGN(const auto reply, uverbs::execute<C>(file(), request));
        set_handle(reply->qp_handle);
        number = reply->qpn;
        return {};
    };
    if (!existing) {
        ib_uverbs_create_qp request{};
        return run(uverbs::CreateQp{}, request);
    }
    ib_uverbs_open_qp request{};
    request.qpn = *existing;
    return run(uverbs::OpenQp{}, request);
}

Result<> QueuePair::attach(const Gid& group, std::uint16_t lid) {
    return run_group_command<uverbs::AttachMcast>(*this, group, lid);
}

Result<> QueuePair::detach(const Gid& group, std::uint16_t lid) {
    return run_group_command<uverbs::DetachMcast>(*this, group, lid);
}

Result<> QueuePair::destroy() { return run_command<uverbs::DestroyQp>(file(), {0, handle(), 0}); }

Result<> QueuePair::apply(const wire::Change& change) {
    ModifyFrame frame;
    const int error = abi::submit(file(), encode_change(frame, handle(), change));
    return error == 0 ? Result<>() : abi::command_error("MODIFY_QP", error);
}

std::size_t QueuePair::write_changes(std::span<const wire::Change> changes) {
    constexpr std::size_t most = 3;
    std::array<ModifyFrame, most> frames;
    std::array<std::span<const std::byte>, most> commands;
    const std::size_t count = std::min(changes.size(), most);
    for (std::size_t i = 0; i < count; ++i) commands[i] = encode_change(frames[i], handle(), changes[i]);
    return abi::submit_batch(file(), std::span(commands).first(count), abi::OnLostErrno::leave).done;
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
