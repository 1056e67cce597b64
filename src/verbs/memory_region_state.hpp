#pragma once

#include <rdmx/verbs/memory_region.hpp>

#include "verbs/protection_domain_state.hpp"

namespace rdmx {

class MemoryRegionState final : public Resource {
public:
    /// What it was registered with.
    struct Terms {
        std::weak_ptr<ProtectionDomainState> domain;  ///< Kept alive as the parent.
        std::optional<Access> access{};               ///< Unknown for an adopted region.
        bool dma_buffer = false;
    };

    MemoryRegionState(DeviceState& device, provider::MemoryRegion& /*backing*/, Terms own_terms, Mapping allocation)
        : Resource(device), terms(std::move(own_terms)), allocation_(std::move(allocation)) {}

    void on_handle_released() noexcept override { release(); }
    [[nodiscard]] provider::MemoryRegion& region() const noexcept { return backing<provider::MemoryRegion>(); }

    Result<> reregister(std::string_view operation, const Use& use,
                        const std::shared_ptr<ProtectionDomainState>& domain, const RegionChange& change);

    Terms terms;

private:
    Mapping allocation_;
};

}  // namespace rdmx
