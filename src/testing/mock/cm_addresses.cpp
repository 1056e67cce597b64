// Which device an id belongs to, and the queries that report it.

#include <endian.h>

#include <array>
#include <cerrno>

#include "base/byte_order.hpp"
#include "testing/mock/kernel.hpp"
#include "verbs/wire.hpp"

namespace rdmx::testing::mock {
namespace {

constexpr std::uint16_t family_infiniband = 27;
constexpr std::uint16_t infiniband_address_size = 48;

int port_clash(const Kernel& kernel, const KernelId& id, const Address& address) {
    for (const auto& [number, other] : kernel.ids) {
        if (other.port_space != id.port_space || other.local.port() != address.port()) continue;
        if (other.phase == IdPhase::idle || (id.reuse_address && other.reuse_address)) continue;
        if (other.local.family() != address.family()) continue;
        if (other.local.is_wildcard() || address.is_wildcard()) return EADDRNOTAVAIL;
        if (other.local == address) return EADDRINUSE;
    }
    return 0;
}

/// The local address of the peer's family that shares the longest prefix with it.
std::optional<Attachment> nearest_attachment(const Kernel& kernel, const Address& peer) {
    const Gid wanted = peer.gid();
    std::optional<Attachment> nearest;
    std::ptrdiff_t longest = -1;
    for (const Attachment& attachment : attachments(kernel.adapters)) {
        const Gid own = attachment.address.gid();
        const std::ptrdiff_t shared =
            std::mismatch(own.bytes.begin(), own.bytes.end(), wanted.bytes.begin()).first - own.bytes.begin();
        if (attachment.address.family() != peer.family() || shared <= longest) continue;
        nearest = attachment;
        longest = shared;
    }
    return nearest;
}

template <class Storage>
std::uint16_t store_address(Storage& storage, const Address& address) noexcept {
    std::memcpy(&storage, address.as_sockaddr(), address.sockaddr_size());
    return static_cast<std::uint16_t>(address.sockaddr_size());
}

/// A sockaddr_ib, which the kernel's user headers do not define.
std::uint16_t store_gid_address(__kernel_sockaddr_storage& storage, const KernelId& id, const Gid& gid,
                                std::uint16_t port) noexcept {
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(&storage, 1));
    std::memcpy(bytes.data(), &family_infiniband, sizeof family_infiniband);
    store_big_endian(bytes, 2, id.device ? id.device->port_description().pkeys.front() : std::uint16_t{0});
    std::memcpy(&bytes[8], gid.bytes.data(), gid.bytes.size());
    store_big_endian(bytes, 24, std::uint64_t{id.port_space} << 16U | port);
    return infiniband_address_size;
}

/// Older kernels stop before `ibdev_index`.
template <class Reply>
int respond_with_device(const Kernel& kernel, const KernelId& id, Reply reply, Call& call) {
    constexpr std::size_t old_size = offsetof(Reply, ibdev_index);
    if (call.room < old_size) return ENOSPC;
    if (id.device) {
        reply.node_guid = htobe64(id.device->adapter->description.guid);
        reply.port_num = id.device->port;
        reply.ibdev_index = id.device->adapter->record.info.index.value_or(0);
    }
    call.respond(reply);
    if (!kernel.device_indexes) call.reply.resize(old_size);
    return 0;
}

/// Null before the route is resolved, and on iWARP.
const Attachment* path_source(const KernelId& id) noexcept {
    return id.device && id.phase >= IdPhase::route_resolved && !id.on_iwarp() ? &*id.device : nullptr;
}

int run_query_path(const KernelId& id, Call& call) {
    constexpr std::size_t fixed_size = 8;
    if (call.room < fixed_size) return ENOSPC;
    const Attachment* source = path_source(id);
    call.respond(std::array{source != nullptr ? 1U : 0U, 0U});
    if (source == nullptr || call.room < fixed_size + sizeof(ib_path_rec_data)) return 0;

    ib_path_rec_data path{
        .flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL, .reserved = 0, .path_rec = {}};
    const std::span<std::byte> record = std::as_writable_bytes(std::span(path.path_rec));
    std::memcpy(&record[8], id.peer.gid().bytes.data(), sizeof(Gid));
    std::memcpy(&record[24], source->source_gid().gid.bytes.data(), sizeof(Gid));
    store_big_endian(record, 40, source->route_to(id.peer).lid);
    if (source->adapter->is(Transport::infiniband)) store_big_endian(record, 42, source->port_description().lid);
    store_big_endian(record, 50, source->port_description().pkeys.front());
    record[54] = std::byte{0x80} | std::byte{wire::encode(source->port_description().mtu)};
    return call.respond(path);
}

}  // namespace

int bind_id(Kernel& kernel, KernelId& id, const Address& address) {
    if (id.phase != IdPhase::idle || address == Address()) return EINVAL;
    if (address.is_link_local() && address.scope() == 0) return EINVAL;
    std::optional<Attachment> device;
    for (const Attachment& attachment : attachments(kernel.adapters)) {
        if (!device && attachment.address.gid() == address.gid()) device = attachment;
    }
    if (!device && !address.is_wildcard() && !address.is_loopback()) return ENODEV;
    if (address.port() != 0) {
        if (const int error = port_clash(kernel, id, address); error != 0) return error;
    }
    id.local = address.port() != 0 ? address : address.with_port(kernel.next_port++);
    id.device = device;
    id.phase = IdPhase::bound;
    return 0;
}

int resolve_id(Kernel& kernel, KernelId& id, const Address& source, const Address& peer, Command command) {
    if (peer == Address() || (peer.is_link_local() && peer.scope() == 0)) return EINVAL;
    if (id.phase == IdPhase::idle) {
        const int error = bind_id(kernel, id, source == Address() ? Address::any(peer.family()) : source);
        if (error != 0) return error;
    }
    if (id.phase != IdPhase::bound || id.local.family() != peer.family()) return EINVAL;
    id.peer = peer;
    id.phase = IdPhase::resolving_address;
    if (!id.device) id.device = nearest_attachment(kernel, peer);
    if (!id.device) {
        follow(kernel, id, command, MockEvent{.number = EventNumber::addr_error, .status = -ENODEV});
        return 0;
    }
    id.local = id.device->address.with_port(id.local.port());
    follow(kernel, id, command, MockEvent{.number = EventNumber::addr_resolved});
    return 0;
}

int run_query(const Kernel& kernel, const KernelId& id, Call& call) {
    rdma_ucm_query_addr_resp reply{};
    if (id.device) reply.pkey = htobe16(id.device->port_description().pkeys.front());
    switch (call.request<rdma_ucm_query>().option) {
        case RDMA_USER_CM_QUERY_ADDR:
            reply.src_size = store_address(reply.src_addr, id.local);
            reply.dst_size = store_address(reply.dst_addr, id.peer);
            return respond_with_device(kernel, id, reply, call);
        case RDMA_USER_CM_QUERY_GID:
            reply.src_size =
                store_gid_address(reply.src_addr, id, id.device ? id.device->source_gid().gid : Gid{}, id.local.port());
            reply.dst_size = store_gid_address(reply.dst_addr, id, id.peer.gid(), id.peer.port());
            return respond_with_device(kernel, id, reply, call);
        case RDMA_USER_CM_QUERY_PATH: return run_query_path(id, call);
        default: return ENOSYS;
    }
}

int run_query_route(const Kernel& kernel, const KernelId& id, Call& call) {
    rdma_ucm_query_route_resp reply{};
    store_address(reply.src_addr, id.local);
    store_address(reply.dst_addr, id.peer);
    if (id.device) {
        ib_user_path_rec& path = reply.ib_route[0];
        std::memcpy(path.sgid, id.device->source_gid().gid.bytes.data(), sizeof path.sgid);
        std::memcpy(path.dgid, id.peer.gid().bytes.data(), sizeof path.dgid);
        path.pkey = htobe16(id.device->port_description().pkeys.front());
    }
    if (const Attachment* source = path_source(id)) {
        reply.num_paths = 1;
        reply.ib_route[0].mtu = wire::encode(source->port_description().mtu);
        reply.ib_route[0].dlid = htobe16(source->route_to(id.peer).lid);
    }
    return respond_with_device(kernel, id, reply, call);
}

}  // namespace rdmx::testing::mock
