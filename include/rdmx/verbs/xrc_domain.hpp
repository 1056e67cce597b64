#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/verbs/queue_pair.hpp>

struct ibv_xrcd;

namespace rdmx {

/// What Device::open_xrc_domain() expects of its file.
enum class XrcOpen : std::uint8_t { create_or_join, create, join };

/// Lets one connection reach many shared receive queues, which may be in different processes. Thread-safe, and kept
/// alive by its targets and queues.
class RDMX_API XrcDomain : public Handle {
public:
    XrcDomain() noexcept = default;

    /// A queue pair of type `xrc_target`, in QueuePairState::init. Connect it to an initiator like a reliable one.
    [[nodiscard]] Result<QueuePair> create_target(std::optional<std::uint8_t> port = {}) const;
    /// One more handle of the domain's target with this number, whichever process made it. A target lives until its
    /// last handle is destroyed.
    [[nodiscard]] Result<QueuePair> open_target(std::uint32_t number) const;

    /// Closes the domain now, or fails with Errc::busy while a target or a queue made from this handle exists.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_xrcd*> native() const;
};

}  // namespace rdmx
