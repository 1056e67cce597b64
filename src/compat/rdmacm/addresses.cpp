// An id's life before the handshake: options, binding, listening and resolving.

#include <endian.h>

#include <algorithm>
#include <cstring>

#include <rdmx/cm/path_record.hpp>

#include "cm/address_diagnosis.hpp"
#include "compat/rdmacm/objects.hpp"
#include "verbs/wire.hpp"

namespace rdmx::compat::rdmacm {
namespace {

/// Programs read these fields without a lock, so what has not changed is not written.
template <class T>
void publish(T& field, const T& value) noexcept {
    if (std::memcmp(&field, &value, sizeof value) != 0) field = value;  // NOLINT(bugprone-suspicious-memory-comparison)
}

sockaddr_storage storage_of(const Address& address) noexcept {
    sockaddr_storage storage{};
    std::memcpy(&storage, address.as_sockaddr(), address.sockaddr_size());
    return storage;
}

ibv_gid raw_gid(const Gid& gid) noexcept { return std::bit_cast<ibv_gid>(gid.bytes); }

ibv_sa_path_rec raw_path(const PathRecord& path) noexcept {
    constexpr std::uint8_t exactly = 2;
    ibv_sa_path_rec raw{};
    raw.dgid = raw_gid(path.destination_gid);
    raw.sgid = raw_gid(path.source_gid);
    raw.dlid = htobe16(path.destination_lid);
    raw.slid = htobe16(path.source_lid);
    raw.flow_label = htobe32(path.flow_label);
    raw.hop_limit = path.hop_limit;
    raw.traffic_class = path.traffic_class;
    raw.reversible = path.reversible ? 1 : 0;
    raw.numb_path = 1;
    raw.pkey = htobe16(path.pkey);
    raw.sl = path.service_level;
    raw.mtu_selector = raw.rate_selector = raw.packet_life_time_selector = exactly;
    raw.mtu = wire::encode(path.mtu);
    raw.rate = path.rate_code;
    // 4.096 µs times two to this power.
    raw.packet_life_time =
        static_cast<std::uint8_t>(std::countr_zero(static_cast<std::uint64_t>(path.packet_lifetime.count())) - 12);
    raw.preference = path.preference;
    return raw;
}

std::uint32_t timeout_of(int milliseconds) noexcept { return static_cast<std::uint32_t>(std::max(milliseconds, 1)); }

template <class T>
Result<T> option_value(std::span<const std::byte> bytes) {
    if (bytes.size() != sizeof(T)) return refusal(EINVAL, concat("the option takes exactly ", sizeof(T), " bytes"));
    T value{};
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
}

Result<> set_id_option(const abi::cm::RawId& id, int name, std::span<const std::byte> bytes) {
    if (name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT)
        return refusal(ENOSYS, "there is no such option");
    const auto option = static_cast<abi::cm::IdOption>(name);
    if (name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY) {
        RDMX_ASSIGN(const int flag, option_value<int>(bytes));
        return id.set_option(option, flag != 0 ? 1 : 0);
    }
    RDMX_ASSIGN(const std::uint8_t code, option_value<std::uint8_t>(bytes));
    return id.set_option(option, code);
}

Result<> set_path_option(const abi::cm::RawId& id, std::span<const std::byte> bytes) {
    constexpr std::uint32_t primary = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
    for (; bytes.size() >= sizeof(ibv_path_data); bytes = bytes.subspan(sizeof(ibv_path_data))) {
        RDMX_ASSIGN(const auto entry, option_value<ibv_path_data>(bytes.first(sizeof(ibv_path_data))));
        if (entry.flags == primary) return id.set_path(std::bit_cast<abi::cm::WirePath>(entry.path));
    }
    return refusal(EINVAL, "it needs an ibv_path_data for a primary path in both directions");
}

__be16 port_of(const sockaddr& address) {
    return htobe16(Address::from_sockaddr(&address, sizeof(sockaddr_storage)).value_or(Address()).port());
}

}  // namespace

Result<Address> read_address(const sockaddr* address) {
    auto known = Address::from_sockaddr(address, sizeof(sockaddr_storage));
    if (!known) return refusal(EINVAL, known.error().message());
    return known;
}

Result<> update_addresses(Id& id) {
    RDMX_ASSIGN(const auto found, id.raw->addresses());
    RDMX_ASSIGN(const cm::Location location, cm::Location::of(*id.owner, found));
    rdma_addr& addresses = id.route.addr;
    publish(addresses.src_storage, storage_of(location.local));
    publish(addresses.dst_storage, storage_of(location.peer));
    if (!location.device) return {};
    id.private_data_limits = location.private_data_limits(id.is_datagram());
    // Elsewhere only the path tells the GIDs.
    if (location.device->info.transport == Transport::roce || location.local.family() == AddressFamily::infiniband) {
        publish(addresses.addr.ibaddr.sgid, raw_gid(location.local.gid()));
        publish(addresses.addr.ibaddr.dgid, raw_gid(location.peer.gid()));
        const bool has_pkey = location.local.family() == AddressFamily::infiniband;
        publish(addresses.addr.ibaddr.pkey, htobe16(has_pkey ? location.local.pkey() : 0xffff));
    }
    if (id.adapter != nullptr) return {};
    RDMX_ASSIGN(Adapter * adapter, open_adapter(location.device->info));
    RDMX_ASSIGN(id.pd, adapter->default_domain());
    id.adapter = adapter;
    id.verbs = adapter->verbs;
    id.port_num = location.port;
    return {};
}

Result<> update_paths(Id& id) {
    RDMX_ASSIGN(const auto records, id.raw->paths());
    if (records.empty()) return {};
    id.paths.clear();
    for (const abi::cm::WirePath& record : records) {
        RDMX_ASSIGN(const PathRecord path, PathRecord::decode(record));
        id.paths.push_back(raw_path(path));
    }
    id.route.path_rec = id.paths.data();
    id.route.num_paths = static_cast<int>(id.paths.size());
    publish(id.route.addr.addr.ibaddr.sgid, id.paths.front().sgid);
    publish(id.route.addr.addr.ibaddr.dgid, id.paths.front().dgid);
    publish(id.route.addr.addr.ibaddr.pkey, id.paths.front().pkey);
    return {};
}

extern "C" {

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, std::size_t optlen) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            if (optval == nullptr) return refusal(EFAULT, "it needs a value");
            const std::span value(static_cast<const std::byte*>(optval), optlen);
            if (level == RDMA_OPTION_ID) return set_id_option(*state.raw, optname, value);
            if (level == RDMA_OPTION_IB && optname == RDMA_OPTION_IB_PATH) return set_path_option(*state.raw, value);
            return refusal(ENOSYS, "there is no such option");
        });
    });
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            RDMX_ASSIGN(const Address local, read_address(addr));
            if (const Result<> bound = state.raw->bind(local); !bound) {
                return cm::bind_error(*state.owner, concat("bind to ", local.to_string()), local, bound.error());
            }
            return update_addresses(state);
        });
    });
}

int rdma_listen(rdma_cm_id* id, int backlog) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            RDMX_TRY(state.raw->listen(static_cast<std::uint32_t>(std::max(backlog, 0))));
            state.listening = true;
            return update_addresses(state);
        });
    });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
    return status_call(__func__, [&] {
        return with_id_until_answered(id, [&](Id& state, bool& /*waits*/) -> Result<> {
            Address source;
            if (src_addr != nullptr && src_addr->sa_family != AF_UNSPEC) {
                RDMX_ASSIGN(source, read_address(src_addr));
            }
            RDMX_ASSIGN(const Address peer, read_address(dst_addr));
            if (const Result<> sent = state.raw->resolve_address(source, peer, timeout_of(timeout_ms)); !sent) {
                return cm::resolve_error(*state.owner, concat("resolve ", peer.to_string()), source,
                                         sent.error().system_errno(), Stage::resolve_address);
            }
            publish(state.route.addr.dst_storage, storage_of(peer));
            return {};
        });
    });
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
    return status_call(__func__, [&] {
        return with_id_until_answered(
            id, [&](Id& state, bool& /*waits*/) { return state.raw->resolve_route(timeout_of(timeout_ms)); });
    });
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return port_of(id->route.addr.src_addr); }

__be16 rdma_get_dst_port(rdma_cm_id* id) { return port_of(id->route.addr.dst_addr); }

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
