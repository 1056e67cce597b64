#include <rdmx/net/domain.hpp>

#include "base/try.hpp"
#include "net/buffers.hpp"

namespace rdmx {
namespace {

template <class Make>
Result<Buffer> make_buffer(const Domain& domain, Make make) {
    RDMX_ASSIGN(const auto state, detail::Internal::use<net::DomainImpl>(domain, "register memory"));
    RDMX_ASSIGN(MemoryRegion region, make(state->protection));
    return detail::Internal::make<Buffer>(domain.share(), state.get(), std::move(region));
}

}  // namespace

using detail::Internal;

Result<Domain> Domain::create(const Device& device) {
    RDMX_ASSIGN(ProtectionDomain protection, device.create_protection_domain());
    RDMX_ASSIGN(GatePage page, GatePage::create());
    return Internal::wrap<Domain>(
        std::make_shared<net::DomainImpl>(std::move(page), net::share_handle(device), std::move(protection)));
}

Result<Buffer> Domain::allocate(std::size_t size, Access access) const {
    return make_buffer(*this, [&](const ProtectionDomain& own) { return own.allocate(size, access); });
}

Result<Buffer> Domain::register_memory(std::span<std::byte> memory, Access access) const {
    return make_buffer(*this, [&](const ProtectionDomain& own) { return own.register_memory(memory, access); });
}

Result<Buffer> Domain::register_read_only(std::span<const std::byte> memory, Access access) const {
    return make_buffer(*this, [&](const ProtectionDomain& own) { return own.register_read_only(memory, access); });
}

Result<Buffer> Domain::register_dma_buffer(int fd, std::uint64_t offset, std::size_t size, Access access) const {
    return make_buffer(*this,
                       [&](const ProtectionDomain& own) { return own.register_dma_buffer(fd, offset, size, access); });
}

Result<std::size_t> Domain::trim() const {
    RDMX_ASSIGN(const auto state, Internal::use<net::DomainImpl>(*this, "trim a domain"));
    return state->trim();
}

const Device& Domain::device() const noexcept {
    static const Device none;
    const auto* state = Internal::peek<net::DomainImpl>(*this);
    return state != nullptr ? state->device : none;
}

const ProtectionDomain& Domain::protection_domain() const noexcept {
    static const ProtectionDomain none;
    const auto* state = Internal::peek<net::DomainImpl>(*this);
    return state != nullptr ? state->protection : none;
}

Domain Domain::share() const { return net::share_handle(*this); }

bool operator==(const Domain& left, const Domain& right) noexcept {
    return Internal::peek<net::DomainImpl>(left) == Internal::peek<net::DomainImpl>(right);
}

}  // namespace rdmx
