#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/verbs/queue_pair.hpp>

struct ibv_xrcd;

namespace rdmx {

/// Whether Device::open_xrc_domain() may create the file's domain (`O_CREAT`), must create it (`O_CREAT | O_EXCL`), or
/// must find that it exists.
enum class XrcOpen : std::uint8_t { create_or_join, create, join };

/// An extended reliable connection (XRC) domain (`ibv_xrcd`), which lets one connection reach many SRQs, even in
/// different processes. It groups only XRC targets and SRQs; memory is still registered in a ProtectionDomain, and
/// Domain is unrelated. It is thread-safe, and its targets and queues keep it alive.
class RDMX_API XrcDomain : public Handle {
public:
    XrcDomain() noexcept = default;

    /// Creates an XRC target (receive) QP in the INIT state. Connect it to an initiator as if it were an RC queue pair.
    [[nodiscard]] Result<QueuePair> create_target(std::optional<std::uint8_t> port = {}) const;
    /// Opens another handle of the domain's target with this QP number, whichever process made it (`ibv_open_qp`). A
    /// target lives until its last handle is destroyed.
    [[nodiscard]] Result<QueuePair> open_target(std::uint32_t number) const;

    /// Closes the domain now, or fails with Errc::busy while a target or a queue made from this handle exists.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_xrcd*> native() const;
};

}  // namespace rdmx
