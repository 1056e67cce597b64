#pragma once

#include <cstdint>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/detail/data_path.hpp>
#include <rdmx/verbs/route.hpp>

struct ibv_ah;

namespace rdmx {

/// An address handle (AH, `ibv_ah`), together with the remote QP number and Q_Key of its Destination. SendTo takes it
/// on any UD queue pair of the same protection domain. Keep it until the sends that use it have completed.
class RDMX_API AddressHandle : public Handle {
public:
    AddressHandle() noexcept = default;

    [[nodiscard]] Destination destination() const noexcept;

    /// Destroys the handle now, or says why the device would not.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_ah*> native() const;

private:
    friend struct detail::Internal;
    friend class WorkRequest;

    struct Target {
        detail::RawSend::Datagram datagram;
        std::uint32_t mtu;
        const std::atomic<detail::Gate>* gate;
    };

    AddressHandle(const detail::RawSend::Datagram& datagram, std::uint32_t mtu,
                  const std::atomic<detail::Gate>* gate) noexcept
        : target_(Target{datagram, mtu, gate}) {}

    detail::Cached<Target> target_;
};

}  // namespace rdmx
