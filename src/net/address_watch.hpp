#pragma once

#include <functional>

#include <rdmx/base/address.hpp>

#include "base/unique_fd.hpp"
#include "net/loop_impl.hpp"

namespace rdmx::net {

/// Tells when an address leaves its interface. The kernel's connection manager does not, and leaves the ids that are
/// bound to it on their old device, where nothing reaches them.
class AddressWatch final : private Watcher {
public:
    AddressWatch(LoopImpl& loop, std::function<void()> on_loss) : loop_(loop), on_loss_(std::move(on_loss)) {}
    ~AddressWatch() { stop(); }

    /// Call it before binding. It does nothing for a wildcard, or where the devices are not the kernel's.
    Result<> start(const Address& address);
    void stop() noexcept;

private:
    void on_readable() override;

    LoopImpl& loop_;
    const std::function<void()> on_loss_;
    Address address_;
    UniqueFd socket_;
};

}  // namespace rdmx::net
