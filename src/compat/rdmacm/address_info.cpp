// rdma_getaddrinfo() and its asynchronous form. The system's resolver gives one result, and no route: ibacm is not
// asked.

#include <netdb.h>

#include <algorithm>
#include <cstring>

#include "base/workers.hpp"
#include "compat/rdmacm/objects.hpp"

namespace rdmx::compat::rdmacm {
namespace {

/// Programs replace a result's parts with memory from malloc(), so each part has its own.
void* duplicate(const void* bytes, std::size_t size) {
    void* copy = std::malloc(size);
    if (copy == nullptr) throw std::bad_alloc();
    return std::memcpy(copy, bytes, size);
}

void store_address(sockaddr*& place, socklen_t& size, const sockaddr* address, std::size_t address_size) {
    if (place != nullptr || address == nullptr || address_size == 0) return;
    place = static_cast<sockaddr*>(duplicate(address, address_size));
    size = static_cast<socklen_t>(address_size);
}

/// Each of the two follows from the other if it is not given.
void choose_service(rdma_addrinfo& result, const rdma_addrinfo& hints) noexcept {
    const bool datagram = hints.ai_qp_type != 0
                              ? hints.ai_qp_type == IBV_QPT_UD
                              : hints.ai_port_space == RDMA_PS_UDP || hints.ai_port_space == RDMA_PS_IPOIB;
    result.ai_qp_type = hints.ai_qp_type != 0 ? hints.ai_qp_type : static_cast<int>(datagram ? IBV_QPT_UD : IBV_QPT_RC);
    result.ai_port_space =
        hints.ai_port_space != 0 ? hints.ai_port_space : static_cast<int>(datagram ? RDMA_PS_UDP : RDMA_PS_TCP);
}

/// Returns 0 or the resolver's error.
int look_up(rdma_addrinfo& result, const char* node, const char* service, const rdma_addrinfo& hints) {
    constexpr int infiniband = 27;
    const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
    const bool numeric = (hints.ai_flags & RAI_NUMERICHOST) != 0;
    // Then the node is a GID, in IPv6's notation.
    const bool is_gid = hints.ai_family == infiniband && numeric && (hints.ai_flags & RAI_FAMILY) != 0;
    addrinfo wanted{};
    wanted.ai_flags = (passive ? AI_PASSIVE : 0) | (numeric ? AI_NUMERICHOST : 0);
    wanted.ai_family = is_gid ? AF_INET6 : (hints.ai_family == infiniband ? AF_UNSPEC : hints.ai_family);
    wanted.ai_socktype = result.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int failure = getaddrinfo(node, service, &wanted, &first); failure != 0) return failure;
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> found(first, freeaddrinfo);

    Result<Address> address = Address::from_sockaddr(found->ai_addr, found->ai_addrlen);
    if (!address) return EAI_FAMILY;
    if (is_gid) {
        const std::uint64_t prefix = std::uint64_t{static_cast<std::uint16_t>(result.ai_port_space)} << 16U;
        address = Address::infiniband(address->gid(), prefix | address->port());
    }
    result.ai_family = address->as_sockaddr()->sa_family;
    store_address(passive ? result.ai_src_addr : result.ai_dst_addr, passive ? result.ai_src_len : result.ai_dst_len,
                  address->as_sockaddr(), address->sockaddr_size());
    return 0;
}

AddressInfo new_result(const rdma_addrinfo& hints) {
    const rdma_addrinfo blank{};
    AddressInfo result(static_cast<rdma_addrinfo*>(duplicate(&blank, sizeof blank)), rdma_freeaddrinfo);
    result->ai_flags = hints.ai_flags;
    result->ai_family = hints.ai_family;
    choose_service(*result, hints);
    return result;
}

void add_addresses(rdma_addrinfo& result, const rdma_addrinfo& given) {
    store_address(result.ai_src_addr, result.ai_src_len, given.ai_src_addr, given.ai_src_len);
    store_address(result.ai_dst_addr, result.ai_dst_len, given.ai_dst_addr, given.ai_dst_len);
}

AddressInfo copy_of(const rdma_addrinfo& original) {
    AddressInfo copy = new_result(original);
    add_addresses(*copy, original);
    return copy;
}

/// The job of a thread. It owns all that it uses.
struct LookUp {
    void operator()() const {
        rdma_addrinfo* found = nullptr;
        const int failure =
            rdma_getaddrinfo(node ? node->c_str() : nullptr, service ? service->c_str() : nullptr, hints.get(), &found);
        AddressInfo result(found, rdma_freeaddrinfo);
        // It fails only if the id has gone meanwhile.
        static_cast<void>(with_id(id.get(), [&](Id& state) {
            state.looked_up = std::move(result);
            return state.raw->write_event(internal_event, failure == 0 ? 0 : -EADDRNOTAVAIL,
                                          failure == 0 ? addrinfo_resolved : addrinfo_error);
        }));
    }

    std::shared_ptr<Id> id;
    std::optional<std::string> node;
    std::optional<std::string> service;
    std::shared_ptr<rdma_addrinfo> hints;
};

std::optional<std::string> optional_text(const char* text) {
    return text != nullptr ? std::optional<std::string>(text) : std::nullopt;
}

Result<> ask_administrator(const Id& id, const char* node, const char* service) {
    if (node != nullptr || service == nullptr) return refusal(EINVAL, "RAI_SA takes a service and no node");
    char* rest = nullptr;
    const std::uint64_t number = std::strtoull(service, &rest, 0);
    return rest != service && *rest == '\0' ? id.raw->resolve_service(number, {})
                                            : id.raw->resolve_service({}, service);
}

Result<AddressInfo> services_of(const Id& id) {
    RDMX_ASSIGN(auto services, id.raw->services());
    std::ranges::reverse(services);  // Each goes to the front of the list.
    rdma_addrinfo hints{};
    hints.ai_qp_type = id.qp_type;
    hints.ai_port_space = id.ps;
    AddressInfo list(nullptr, rdma_freeaddrinfo);
    for (const auto& service : services) {
        AddressInfo entry = new_result(hints);
        entry->ai_family = service.address.as_sockaddr()->sa_family;
        store_address(entry->ai_dst_addr, entry->ai_dst_len, service.address.as_sockaddr(),
                      service.address.sockaddr_size());
        entry->ai_dst_canonname = static_cast<char*>(duplicate(service.name.c_str(), service.name.size() + 1));
        entry->ai_next = list.release();
        list = std::move(entry);
    }
    return list;
}

}  // namespace

extern "C" {

int rdma_resolve_addrinfo(rdma_cm_id* id, const char* node, const char* service, const rdma_addrinfo* hints) {
    constexpr int by_administrator = 0x10;  // RAI_SA
    constexpr int by_resolver = 0x20;       // RAI_DNS
    return status_call(__func__, [&]() -> Result<> {
        const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
        const int source = given.ai_flags & (by_administrator | by_resolver);
        if (source == (by_administrator | by_resolver)) return refusal(EINVAL, "RAI_SA and RAI_DNS exclude each other");
        if (node == nullptr && service == nullptr && hints == nullptr)
            return refusal(EINVAL, "it needs a node, a service or hints");
        bool waits = false;
        RDMX_TRY(with_id(id, [&](Id& state) {
            waits = state.synchronous;
            state.looked_up.reset();
            return source == by_administrator ? ask_administrator(state, node, service)
                                              : state.raw->check_newest_commands();
        }));
        if (source != by_administrator) {
            Workers(true).run(
                LookUp{own(id).shared_from_this(), optional_text(node), optional_text(service), copy_of(given)});
        }
        return waits ? await_answer(own(id)) : Result<>();
    });
}

int rdma_query_addrinfo(rdma_cm_id* id, rdma_addrinfo** info) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            if (info == nullptr) return refusal(EINVAL, "it needs a place for the result");
            RDMX_ASSIGN(AddressInfo result, state.looked_up ? copy_of(*state.looked_up) : services_of(state));
            *info = result.release();
            return {};
        });
    });
}

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints, rdma_addrinfo** res) {
    int resolver_failure = 0;
    const int status = status_call(__func__, [&]() -> Result<> {
        const bool named = node != nullptr || service != nullptr;
        if (res == nullptr || (!named && hints == nullptr)) {
            return refusal(EINVAL, "it needs a node, a service or hints, and a place for the result");
        }
        const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
        AddressInfo result = new_result(given);
        if (named) resolver_failure = look_up(*result, node, service, given);
        if (resolver_failure != 0) return {};
        add_addresses(*result, given);
        *res = result.release();
        return {};
    });
    return status != 0 ? status : resolver_failure;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
    while (res != nullptr) {
        for (void* part : std::initializer_list<void*>{res->ai_src_addr, res->ai_dst_addr, res->ai_src_canonname,
                                                       res->ai_dst_canonname, res->ai_route, res->ai_connect}) {
            std::free(part);
        }
        std::free(std::exchange(res, res->ai_next));
    }
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
