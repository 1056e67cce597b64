#include <rdmx/verbs/memory_region.hpp>

#include <cerrno>

#include "verbs/memory_diagnosis.hpp"
#include "verbs/memory_region_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {
namespace {

using detail::Internal;

MemoryRegion wrap_region(const DeviceImpl::ControlLock& control, const MemoryRegionImpl::Terms& terms,
                         std::unique_ptr<provider::MemoryRegion> backing, Mapping allocation = {}) {
    const provider::MemoryRegion& region = *backing;
    const auto domain = terms.domain.lock();
    return Internal::wrap<MemoryRegion>(
        Resource::create<MemoryRegionImpl>(control, domain->device(), {domain}, std::move(backing), terms,
                                           std::move(allocation)),
        region.bytes, region.local_key, region.remote_key);
}

Error registration_error(std::string_view operation, const DeviceImpl& device, const Error& error,
                         std::span<const std::byte> memory, Access access) {
    if (error.system_errno() == EFAULT) {
        return explained(error, Errc::invalid_argument, operation,
                         why_not_pinned(memory, !includes(access, Access::read_only)));
    }
    if (error.system_errno() == EINVAL && device.provider() == VerbsProvider::libibverbs) {
        if (const auto page = split_huge_page(memory)) {
            return explained(error, Errc::invalid_argument, operation,
                             concat("it covers only a part of a huge page of ", describe_size(*page),
                                    ", which libibverbs refuses after ibv_fork_init() or with RDMAV_FORK_SAFE; set "
                                    "RDMAV_HUGEPAGES_SAFE=1 too, or register whole huge pages"));
        }
    }
    return creation_error(operation, device, error, memory.size());
}

Result<> check_region(std::string_view operation, const DeviceImpl& device, std::size_t size, Access access) {
    constexpr Access writes = Access::remote_write | Access::remote_atomic | Access::read_target;
    constexpr Access known =
        writes | Access::remote_read | Access::windows | Access::relaxed_ordering | Access::read_only;
    if (size == 0) return Error(Errc::invalid_argument, operation, "a region needs at least one byte");
    if (!includes(known, access)) return Error(Errc::invalid_argument, operation, "the access flags have unknown bits");
    if (includes(access, Access::read_only) && (access & writes) != Access::local) {
        return Error(Errc::invalid_argument, operation,
                     "read_only memory cannot have Access::remote_write, remote_atomic or read_target");
    }
    const DeviceCapabilities& can = device.capabilities();
    if (includes(access, Access::windows) && !can.domain_windows && !can.connection_windows) {
        return lacks(operation, device, "memory windows");
    }
    return check_limit(operation, device, "the size", size, device.limits().max_region_size);
}

/// On iWARP the answer to a read is a write by the peer.
Access for_device(const DeviceImpl& device, Access access) {
    return device.is_iwarp() && includes(access, Access::read_target) ? access | Access::remote_write : access;
}

/// Registers `size` bytes at `start`, which `allocation` may own; or with no `start`, as many new ones.
Result<MemoryRegion> make_region(const ProtectionDomain& handle, std::optional<std::byte*> start, std::size_t size,
                                 Access access, Mapping allocation = {}) {
    const std::string operation = concat("register ", describe_size(size));
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainImpl>(handle, operation));
    const DeviceImpl::ControlLock control(domain->device());
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_region(operation, domain->device(), size, access));
    if (!start) {
        RDMX_ASSIGN(allocation, control->allocate(size));
        start = allocation.bytes().data();
    }
    auto backing = control->register_memory(domain->domain(), {*start, size}, for_device(domain->device(), access));
    if (!backing) return registration_error(operation, domain->device(), backing.error(), {*start, size}, access);
    return wrap_region(control, {domain, access}, std::move(*backing), std::move(allocation));
}

}  // namespace

Result<MemoryRegion> allocate_private(const ProtectionDomain& domain, std::size_t size) {
    RDMX_ASSIGN(Mapping allocation, Mapping::anonymous(size));
    std::byte* const start = allocation.bytes().data();
    return make_region(domain, start, size, Access::local, std::move(allocation));
}

Result<MemoryRegion> ProtectionDomain::allocate(std::size_t size, Access access) const {
    return make_region(*this, std::nullopt, size, access);
}

Result<MemoryRegion> ProtectionDomain::register_memory(std::span<std::byte> memory, Access access) const {
    return make_region(*this, memory.data(), memory.size(), access);
}

Result<MemoryRegion> ProtectionDomain::register_read_only(std::span<const std::byte> memory, Access access) const {
    return make_region(*this, const_cast<std::byte*>(memory.data()), memory.size(), access | Access::read_only);
}

Result<MemoryRegion> ProtectionDomain::register_dma_buffer(int fd, std::uint64_t offset, std::size_t size,
                                                           Access access) const {
    // An adapter can use large pages only if the address and the offset agree in their low bits.
    constexpr std::size_t alignment = 2 << 20;
    const std::string operation = concat("register ", describe_size(size), " of a dma-buf");
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainImpl>(*this, operation));
    DeviceImpl& device = domain->device();
    const DeviceImpl::ControlLock control(device);
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_region(operation, device, size, access));
    RDMX_TRY(check_limit(operation, device, "the offset", offset, INT64_MAX));
    RDMX_TRY(check_limit(operation, device, "the size", size, SIZE_MAX / 2));
    // Addresses that nothing else can have, so that touching the region's bytes faults at once.
    RDMX_ASSIGN(Mapping guard, Mapping::reserved(size + alignment));
    const std::size_t lead = (offset - reinterpret_cast<std::uintptr_t>(guard.bytes().data())) % alignment;
    const std::span<std::byte> addresses = guard.bytes().subspan(lead, size);
    auto backing = control->register_dma_buffer(domain->domain(), fd, offset, addresses, for_device(device, access));
    if (backing) return wrap_region(control, {domain, access, true}, std::move(*backing), std::move(guard));
    // The driver has been asked all the same, since a backported one can do more than its kernel's version tells.
    if (!device.capabilities().dma_buffers) return lacks(operation, device, "dma-buf regions");
    if (const int number = backing.error().system_errno(); number != EINVAL && number != EBADF) {
        return device_error(operation, device, backing.error());
    }
    return explained(backing.error(), Errc::invalid_argument, operation,
                     concat("descriptor ", fd, " is not an open dma-buf with that many bytes at offset ", offset));
}

Result<> MemoryRegionImpl::reregister(std::string_view operation, const UseLock& use,
                                      const std::shared_ptr<ProtectionDomainImpl>& domain, const RegionChange& change) {
    if (terms.dma_buffer) {
        return Error(Errc::not_supported, operation, "it is a dma-buf region; register the buffer again instead");
    }
    const std::optional<Access> access = change.access ? change.access : terms.access;
    if (!access) return Error(Errc::invalid_argument, operation, "the region was adopted, so `access` must be set");
    const std::span<std::byte> memory = change.memory.value_or(region().bytes);
    RDMX_TRY(check_region(operation, device(), memory.size(), *access));

    const bool moves = domain != terms.domain.lock();
    if (!moves && !change.memory && access == terms.access) return {};
    // Pages that were pinned for reading must be pinned again before they are written, which rxe would leave out.
    const bool pins_again =
        includes(terms.access.value_or(Access::read_only), Access::read_only) && !includes(*access, Access::read_only);
    const Access granted = for_device(device(), *access);
    const Result<> in_place =
        region().reregister(moves ? &domain->domain() : nullptr, pins_again ? memory : change.memory,
                            change.access ? std::optional(granted) : std::nullopt);
    if (!in_place && in_place.error().code() != Errc::not_supported) {
        return registration_error(operation, device(), in_place.error(), memory, *access);
    }
    if (!in_place) {
        auto fresh = use.control()->register_memory(domain->domain(), memory, granted);
        if (!fresh) return registration_error(operation, device(), fresh.error(), memory, *access);
        if (const auto dropped = region().destroy(); !dropped) {
            static_cast<void>((*fresh)->destroy());
            return device_error(operation, device(), dropped.error());
        }
        exchange_backing(use, std::move(*fresh));
    }
    if (moves) exchange_parent(use, domain);
    terms = {domain, access};
    return {};
}

std::string_view MemoryRegionImpl::contain_leak() {
    const bool disarmed = region().reregister(nullptr, std::nullopt, Access::read_only).has_value();
    const bool allocated = !allocation_.bytes().empty() && !terms.dma_buffer;
    allocation_.leak();
    if (disarmed) return "the region stays registered, but now allows no write and no remote access";
    return allocated ? "peers can still reach the region, so its memory is never freed"
                     : "the device and its peers can still reach the region, so do not use its memory again";
}

Result<> MemoryRegion::reregister(const RegionChange& change) {
    constexpr std::string_view operation = "register a region again";
    RDMX_ASSIGN(const auto state, Internal::use<MemoryRegionImpl>(*this, operation));
    if (state->has_dependants()) {
        return Error(Errc::busy, operation, "it has windows; destroy those first", {.system_errno = EBUSY});
    }
    const auto old_domain = state->terms.domain.lock();
    auto domain = old_domain;
    if (change.protection_domain != nullptr) {
        RDMX_ASSIGN(domain, use_on<ProtectionDomainImpl>(state->device(), *change.protection_domain, operation,
                                                         "protection domain"));
    }
    const Resource::UseLock use(*state);
    RDMX_TRY(use.check(operation));
    RDMX_TRY(state->reregister(operation, use, domain, change));
    view_.value = {state->region().bytes, state->region().local_key, state->region().remote_key};
    return {};
}

Result<MemoryRegion> ProtectionDomain::adopt(ibv_mr* native) const {
    constexpr std::string_view operation = "adopt a memory region";
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainImpl>(*this, operation));
    const DeviceImpl::ControlLock control(domain->device());
    RDMX_ASSIGN(auto* const library, domain->device().expose_for(control, native, operation));
    RDMX_ASSIGN(auto backing, library->adopt_memory_region(native, domain->domain()));
    return wrap_region(control, {domain}, std::move(backing));
}

Result<> MemoryRegion::destroy() { return destroy_handle(*this, "destroy a memory region"); }

Result<ibv_mr*> MemoryRegion::native() const { return native_of<ibv_mr>(*this); }

}  // namespace rdmx
