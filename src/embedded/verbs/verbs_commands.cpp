// What each uverbs command does.

#include <endian.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include <bit>
#include "embedded/verbs/datagram_header.hpp"
#include "embedded/verbs/usable_memory.hpp"
#include "embedded/verbs/verbs_file.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {
namespace {

template <class T>
DriverWord word_for(T& object) noexcept {
    return reinterpret_cast<std::uintptr_t>(&object);
}

}  // namespace

std::uint32_t VerbsFile::granted(std::uint32_t asked, std::uint32_t limit, std::uint32_t spare) const noexcept {
    if (!node_->settings.habits.rounded_capacities || asked == 0) return asked;
    return std::min(std::bit_ceil(asked + spare) - spare, limit);
}

int VerbsFile::get_context(ib_uverbs_get_context_resp& reply) {
    if (async_) return EINVAL;
    Result<Signal> signal = Signal::create();
    if (!signal) return signal.error().system_errno();
    async_ = std::make_shared<AsyncEvents>(std::move(*signal));
    node_->adapter.files.insert(async_.get());
    reply.async_fd = static_cast<std::uint32_t>(async_->fd());
    reply.num_comp_vectors = node_->adapter.limits.completion_vectors;
    driver_word_ = word_for(*node_);
    return 0;
}

int VerbsFile::query_device(ib_uverbs_query_device_resp& reply) const {
    constexpr std::uint32_t atomic_everywhere = 2;
    const Limits& limits = node_->adapter.limits;
    reply.node_guid = reply.sys_image_guid = htobe64(device_guid);
    reply.vendor_id = device_guid >> 40U;  // A locally administered prefix, so nobody's.
    reply.max_mr_size = limits.region_size;
    reply.page_size_cap = ~std::uint64_t{0xFFF};
    namespace can = wire::capability;
    reply.device_cap_flags = can::system_image_guid | can::resize_queue_pair | can::resize_shared_queue |
                             can::type_1_windows | can::type_2b_windows;
    reply.max_srq = limits.queue_pairs;
    reply.max_srq_wr = limits.queue_depth;
    reply.max_srq_sge = limits.slices;
    reply.max_mw = limits.regions;
    reply.max_qp = limits.queue_pairs;
    reply.max_qp_wr = limits.queue_depth;
    reply.max_sge = limits.slices;
    reply.max_sge_rd = node_->settings.read_slices();
    reply.max_cq = limits.completion_queues;
    reply.max_cqe = limits.completion_queue_capacity;
    reply.max_mr = limits.regions;
    reply.max_pd = limits.protection_domains;
    reply.max_qp_rd_atom = reply.max_qp_init_rd_atom = limits.read_depth;
    reply.max_res_rd_atom = limits.read_depth * limits.queue_pairs;
    reply.phys_port_cnt = node_->settings.ports();
    if (node_->adapter.iwarp) return 0;
    reply.device_cap_flags |= can::receiver_not_ready | can::path_migration | can::xrc;
    reply.atomic_cap = atomic_everywhere;
    reply.max_mcast_grp = Groups::most;
    reply.max_mcast_qp_attach = reply.max_total_mcast_qp_attach = limits.queue_pairs;
    reply.max_ah = limits.address_handles;
    reply.max_pkeys = static_cast<std::uint16_t>(node_->settings.pkeys(1).size());
    reply.local_ca_ack_delay = 15;
    return 0;
}

int VerbsFile::query_port(const ib_uverbs_query_port& request, ib_uverbs_query_port_resp& reply) const {
    constexpr std::uint32_t has_connection_manager = 1U << 16U;
    constexpr std::uint32_t has_ip_gids = 1U << 26U;
    constexpr std::uint8_t link_up = 5;
    constexpr std::uint8_t ethernet = 2;
    constexpr std::uint8_t header_required = 1;
    constexpr std::uint8_t infiniband = 1;
    const Settings& settings = node_->settings;
    if (!settings.has_port(request.port_num)) return EINVAL;
    const bool roce = settings.transport == Transport::roce;
    reply.port_cap_flags = has_connection_manager | (roce ? has_ip_gids : 0);
    reply.max_msg_sz = node_->adapter.limits.message_size;
    reply.gid_tbl_len = node_->gids.size();
    reply.pkey_tbl_len = static_cast<std::uint16_t>(settings.pkeys(request.port_num).size());
    reply.state = static_cast<std::uint8_t>(PortState::active);
    reply.max_mtu = reply.active_mtu = mtu_code;
    reply.max_vl_num = reply.active_width = reply.active_speed = 1;
    reply.phys_state = link_up;
    reply.link_layer = node_->adapter.infiniband ? infiniband : ethernet;
    reply.flags = roce ? header_required : 0;
    if (!node_->adapter.infiniband) return 0;
    reply.lid = subnet::lid_of(request.port_num);
    reply.sm_lid = subnet::manager_lid;
    return 0;
}

int VerbsFile::create_domain(ib_uverbs_alloc_pd_resp& reply) {
    Adapter& adapter = node_->adapter;
    const auto number = adapter.domains.vacancy(adapter.limits.protection_domains);
    if (!number) return ENOMEM;
    adapter.domains.add(*number, std::make_unique<Domain>()).owner = async_.get();
    reply.pd_handle = *number;
    return 0;
}

int VerbsFile::destroy_domain(const ib_uverbs_dealloc_pd& request) {
    const Domain* domain = owned(node_->adapter.domains, request.pd_handle);
    if (domain == nullptr) return ENOENT;
    if (domain->users != 0) return EBUSY;
    node_->adapter.domains.remove(request.pd_handle);
    return 0;
}

int VerbsFile::check_registration(std::uint64_t start, std::uint64_t length, std::uint64_t address,
                                  std::uint32_t access) {
    constexpr std::uint32_t huge_pages = 1U << 7U;
    constexpr std::uint32_t optional_bits = 0x3FFU << 20U;
    constexpr std::uint32_t writes = permit::remote_write | permit::remote_atomic;
    constexpr std::uint32_t known = permit::local_write | permit::any_remote | permit::windows | huge_pages |
                                    permit::zero_based | permit::on_demand | optional_bits;
    const bool on_demand = (access & permit::on_demand) != 0;
    const bool implicit =
        on_demand && start == 0 && address == 0 && length == whole_address_space && (access & permit::zero_based) == 0;
    const bool written = (access & permit::local_write) != 0;
    if ((access & ~known) != 0 || ((access & writes) != 0 && !written) ||
        (address != 0 && (start - address) % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)) != 0) ||
        (length > node_->adapter.limits.region_size && !implicit) || start + length < start) {
        return EINVAL;
    }
    if (on_demand) return 0;
    const Node::Unlocked unlocked(*node_);  // This takes long for a large region.
    return usable_memory(start, length, written) ? 0 : EFAULT;
}

int VerbsFile::register_region(const ib_uverbs_reg_mr& request, ib_uverbs_reg_mr_resp& reply) {
    Adapter& adapter = node_->adapter;
    const std::uint64_t library_offset = driver_word_.value_or(Reference::not_library_memory);
    if (const int error = check_registration(request.start, request.length, request.hca_va, request.access_flags);
        error != 0) {
        return error;
    }
    Domain* domain = owned(adapter.domains, request.pd_handle);
    if (domain == nullptr) return ENOENT;
    const auto number = adapter.regions.vacancy(adapter.limits.regions);
    if (!number) return ENOMEM;
    Region& region = adapter.regions.add(*number, std::make_unique<Region>(*domain));
    region.cover(request.start, request.length, request.hca_va, request.access_flags);
    region.key = *number << Regions::key_shift | adapter.next_key_byte();
    region.library_offset = library_offset;
    reply.mr_handle = *number;
    reply.lkey = reply.rkey = region.key;
    driver_word_.reset();
    return 0;
}

int VerbsFile::deregister_region(const ib_uverbs_dereg_mr& request) {
    const Region* region = owned(node_->adapter.regions, request.mr_handle);
    if (region == nullptr || region->window != WindowType::none) return ENOENT;
    if (region->users != 0) return EBUSY;
    node_->adapter.deregister(request.mr_handle);
    return 0;
}

int VerbsFile::create_address_handle(const ib_uverbs_create_ah& request, ib_uverbs_create_ah_resp& reply) {
    Adapter& adapter = node_->adapter;
    Domain* domain = owned(adapter.domains, request.pd_handle);
    if (domain == nullptr) return ENOENT;
    if (adapter.iwarp) return EOPNOTSUPP;
    ib_uverbs_qp_dest route{};
    route.dlid = request.attr.dlid;
    std::memcpy(route.dgid, request.attr.grh.dgid, sizeof route.dgid);
    route.sgid_index = request.attr.grh.sgid_index;
    route.is_global = request.attr.is_global;
    route.port_num = request.attr.port_num;
    if (const int error = adapter.check_route(route); error != 0) return error;
    const auto number = adapter.address_handles.vacancy(adapter.limits.address_handles);
    if (!number) return ENOMEM;
    AddressHandle& handle = adapter.address_handles.add(*number, std::make_unique<AddressHandle>(*domain));
    const Gid destination{std::to_array(route.dgid)};
    handle.route = subnet::Header::toward(route.dlid, route.is_global != 0 ? &destination : nullptr);
    handle.service_level = request.attr.sl;
    if (route.is_global != 0) {
        const Gid source = adapter.infiniband ? subnet::gid_of(route.port_num) : adapter.gids.at(route.sgid_index)->gid;
        handle.header = make_datagram_header(source, request.attr.grh, adapter.infiniband);
    }
    reply.ah_handle = *number;
    return 0;
}

int VerbsFile::destroy_address_handle(const ib_uverbs_destroy_ah& request) {
    if (owned(node_->adapter.address_handles, request.ah_handle) == nullptr) return ENOENT;
    node_->adapter.address_handles.remove(request.ah_handle);
    return 0;
}

int VerbsFile::create_channel(ib_uverbs_create_comp_channel_resp& reply) {
    Result<Signal> signal = Signal::create();
    if (!signal) return signal.error().system_errno();
    const auto channel = std::make_shared<CompletionEvents>(std::move(*signal));
    channels_[channel->fd()] = unadopted_[channel->fd()] = channel;
    reply.fd = static_cast<std::uint32_t>(channel->fd());
    return 0;
}

int VerbsFile::create_completion_queue(const ib_uverbs_create_cq& request, ib_uverbs_create_cq_resp& reply) {
    Adapter& adapter = node_->adapter;
    if (request.cqe == 0 || request.cqe > adapter.limits.completion_queue_capacity ||
        request.comp_vector >= adapter.limits.completion_vectors) {
        return EINVAL;
    }
    const auto found = channels_.find(request.comp_channel);
    auto channel = found != channels_.end() ? found->second.lock() : nullptr;
    if (request.comp_channel >= 0 && !channel) return EBADF;
    const auto number = adapter.completion_queues.vacancy(adapter.limits.completion_queues);
    if (!number) return ENOMEM;
    reply.cqe = granted(request.cqe, adapter.limits.completion_queue_capacity, 1);
    CompletionQueue& queue =
        adapter.completion_queues.add(*number, std::make_unique<CompletionQueue>(reply.cqe, std::move(channel)));
    queue.owner = async_.get();
    queue.token = request.user_handle;
    reply.cq_handle = *number;
    driver_word_ = word_for(queue);
    return 0;
}

int VerbsFile::destroy_completion_queue(const ib_uverbs_destroy_cq& request, ib_uverbs_destroy_cq_resp& reply) {
    CompletionQueue* queue = owned(node_->adapter.completion_queues, request.cq_handle);
    if (queue == nullptr) return ENOENT;
    if (queue->users != 0) return EBUSY;
    reply.comp_events_reported = queue->withdraw_notifications();
    reply.async_events_reported = queue->withdraw_events();
    node_->adapter.completion_queues.remove(request.cq_handle);
    return 0;
}

int VerbsFile::arm(const ib_uverbs_req_notify_cq& request) {
    CompletionQueue* queue = owned(node_->adapter.completion_queues, request.cq_handle);
    if (queue == nullptr) return ENOENT;
    queue->arm(request.solicited_only != 0, node_->adapter.armed_queues);
    node_->expect_sleep();
    return 0;
}

int VerbsFile::create_queue_pair(const ib_uverbs_create_qp& request, ib_uverbs_create_qp_resp& reply) {
    Adapter& adapter = node_->adapter;
    const Limits& limits = adapter.limits;
    const QueuePairType type{request.qp_type};
    if (adapter.iwarp && type != QueuePairType::reliable) return EOPNOTSUPP;
    if (type == QueuePairType::xrc_target)
        return hold_target(request.pd_handle, std::nullopt, request.user_handle, reply);
    if (type < QueuePairType::reliable || (type > QueuePairType::datagram && type != QueuePairType::xrc_initiator)) {
        return EOPNOTSUPP;
    }
    SharedReceiveQueue* shared = request.is_srq != 0 ? owned(adapter.shared_queues, request.srq_handle) : nullptr;
    if (request.is_srq != 0 && (shared == nullptr || shared->xrc)) return EINVAL;
    Domain* domain = owned(adapter.domains, request.pd_handle);
    CompletionQueue* sends = owned(adapter.completion_queues, request.send_cq_handle);
    CompletionQueue* receives = owned(adapter.completion_queues, request.recv_cq_handle);
    if (domain == nullptr || sends == nullptr || receives == nullptr ||
        std::max(request.max_send_wr, request.max_recv_wr) > limits.queue_depth ||
        std::max(request.max_send_sge, request.max_recv_sge) > limits.slices ||
        request.max_inline_data > limits.inline_bytes) {
        return EINVAL;
    }
    QueuePair* made = adapter.add_queue_pair(
        *domain, *sends, *receives,
        {.number = 0,
         .type = type,
         .capacity = {reply.max_send_wr = granted(request.max_send_wr, limits.queue_depth),
                      reply.max_recv_wr = granted(request.max_recv_wr, limits.queue_depth),
                      reply.max_send_sge = granted(request.max_send_sge, limits.slices, 2),
                      reply.max_recv_sge = granted(request.max_recv_sge, limits.slices),
                      reply.max_inline_data = granted(request.max_inline_data, limits.inline_bytes, 4)},
         .signal_all = request.sq_sig_all != 0,
         .shared = shared});
    if (made == nullptr) return ENOMEM;
    made->token = request.user_handle;
    reply.qpn = made->description.number;
    reply.qp_handle = index_of(reply.qpn);
    driver_word_ = word_for(*made);
    return 0;
}

int VerbsFile::modify_queue_pair(const ib_uverbs_modify_qp& request) {
    QueuePair* queue_pair = owned(node_->adapter.queue_pairs, request.qp_handle);
    if (queue_pair == nullptr) return ENOENT;
    if (request.attr_mask != wire::mask::capacity || !driver_word_) return queue_pair->modify(request);
    return queue_pair->resize(static_cast<std::uint32_t>(*driver_word_ >> 32U),
                              static_cast<std::uint32_t>(*driver_word_));
}

int VerbsFile::query_queue_pair(const ib_uverbs_query_qp& request, ib_uverbs_query_qp_resp& reply) const {
    QueuePair* queue_pair = owned(node_->adapter.queue_pairs, request.qp_handle);
    return queue_pair != nullptr ? queue_pair->query(reply) : ENOENT;
}

int VerbsFile::destroy_queue_pair(const ib_uverbs_destroy_qp& request, ib_uverbs_destroy_qp_resp& reply) {
    const QueuePair* queue_pair = owned(node_->adapter.queue_pairs, request.qp_handle);
    if (queue_pair == nullptr) return ENOENT;
    if (node_->adapter.groups.has(queue_pair->description.number)) return EBUSY;
    reply.events_reported = queue_pair->withdraw_events();
    node_->adapter.queue_pairs.remove(request.qp_handle);
    return 0;
}

}  // namespace rdmx::embedded
