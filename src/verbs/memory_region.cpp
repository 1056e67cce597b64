#include <rdmx/verbs/memory_region.hpp>

#include <cerrno>

#include "verbs/protection_domain_state.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {
namespace {

using detail::Internal;

class MemoryRegionState final : public Resource {
public:
    MemoryRegionState(DeviceState& device, provider::MemoryRegion& /*backing*/, Mapping allocation)
        : Resource(device), allocation_(std::move(allocation)) {}

    void on_handle_released() noexcept override { release(); }

private:
    Mapping allocation_;
};

MemoryRegion wrap_region(const DeviceState::Control& control, const std::shared_ptr<ProtectionDomainState>& domain,
                         std::unique_ptr<provider::MemoryRegion> backing, Mapping allocation = {}) {
    const provider::MemoryRegion& region = *backing;
    return Internal::wrap<MemoryRegion>(Resource::create<MemoryRegionState>(control, domain->device(), {domain},
                                                                            std::move(backing), std::move(allocation)),
                                        region.bytes, region.local_key, region.remote_key);
}

Result<> check_region(std::string_view operation, const DeviceState& device, std::size_t size, Access access) {
    constexpr Access writes = Access::remote_write | Access::remote_atomic;
    constexpr Access known = writes | Access::remote_read | Access::relaxed_ordering | Access::read_only;
    if (size == 0) return Error(Errc::invalid_argument, operation, "a region needs at least one byte");
    if (!includes(known, access)) return Error(Errc::invalid_argument, operation, "the access flags have unknown bits");
    if (includes(access, Access::read_only) && (access & writes) != Access::local) {
        return Error(Errc::invalid_argument, operation,
                     "read_only memory cannot have Access::remote_write or remote_atomic");
    }
    return check_limit(operation, device, "the size", size, device.limits().max_region_size);
}

/// Registers `size` bytes at `start`, or with no `start`, as many new ones.
Result<MemoryRegion> make_region(const ProtectionDomain& handle, std::optional<std::byte*> start, std::size_t size,
                                 Access access) {
    const std::string operation = concat("register ", describe_size(size));
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainState>(handle, operation));
    const DeviceState::Control control(domain->device());
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_region(operation, domain->device(), size, access));
    Mapping allocation;
    if (!start) {
        RDMX_ASSIGN(allocation, control->allocate(size));
        start = allocation.bytes().data();
    }
    auto backing = control->register_memory(domain->domain(), {*start, size}, access);
    if (backing) return wrap_region(control, domain, std::move(*backing), std::move(allocation));
    if (backing.error().system_errno() != EFAULT) {
        return creation_error(operation, domain->device(), backing.error(), size);
    }
    return explained(backing.error(), Errc::invalid_argument, operation,
                     "not all of it is mapped and writable; for a read-only mapping use register_read_only()");
}

}  // namespace

Result<MemoryRegion> ProtectionDomain::allocate(std::size_t size, Access access) const {
    return make_region(*this, std::nullopt, size, access);
}

Result<MemoryRegion> ProtectionDomain::register_memory(std::span<std::byte> memory, Access access) const {
    return make_region(*this, memory.data(), memory.size(), access);
}

Result<MemoryRegion> ProtectionDomain::register_read_only(std::span<const std::byte> memory, Access access) const {
    return make_region(*this, const_cast<std::byte*>(memory.data()), memory.size(), access | Access::read_only);
}

Result<MemoryRegion> ProtectionDomain::adopt(ibv_mr* native) const {
    constexpr std::string_view operation = "adopt a memory region";
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainState>(*this, operation));
    const DeviceState::Control control(domain->device());
    RDMX_ASSIGN(auto* const library, domain->device().expose_for(control, native, operation));
    RDMX_ASSIGN(auto backing, library->adopt_memory_region(native, domain->domain()));
    return wrap_region(control, domain, std::move(backing));
}

Result<> MemoryRegion::destroy() { return destroy_handle(*this, "destroy a memory region"); }

Result<ibv_mr*> MemoryRegion::native() const { return native_of<ibv_mr>(*this); }

}  // namespace rdmx
