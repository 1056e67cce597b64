#pragma once

#include <rdmx/verbs/memory_region.hpp>

#include "verbs/protection_domain_impl.hpp"

namespace rdmx {

class MemoryRegionImpl final : public Resource {
public:
    /// What it was registered with.
    struct Terms {
        std::weak_ptr<ProtectionDomainImpl> domain;  ///< Kept alive as the parent.
        std::optional<Access> access{};              ///< Unknown for an adopted region.
        bool dma_buffer = false;
    };

    MemoryRegionImpl(DeviceImpl& device, provider::MemoryRegion& /*backing*/, Terms own_terms, Mapping allocation)
        : Resource(device), terms(std::move(own_terms)), allocation_(std::move(allocation)) {}

    void on_handle_released() noexcept override { release(); }
    [[nodiscard]] provider::MemoryRegion& region() const noexcept { return backing<provider::MemoryRegion>(); }

    Result<> reregister(std::string_view operation, const UseLock& use,
                        const std::shared_ptr<ProtectionDomainImpl>& domain, const RegionChange& change);

    Terms terms;

private:
    std::string_view contain_leak() override;

    Mapping allocation_;
};

/// As ProtectionDomain::allocate(), but on every device a forked child gets its own copy of the bytes.
Result<MemoryRegion> allocate_private(const ProtectionDomain& domain, std::size_t size);

}  // namespace rdmx
