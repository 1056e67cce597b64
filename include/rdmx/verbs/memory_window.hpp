#pragma once

#include <cstddef>
#include <cstdint>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/access.hpp>

struct ibv_mw;

namespace rdmx {

/// For QueuePair::bind(). The last three fields are as in the operations.
struct BindOptions {
    std::size_t offset = 0;  ///< In the window's region.
    std::uint32_t size = 0;  ///< 0 closes a window that serves the whole domain.
    Access access = Access::local;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// Opens a part of one region to peers, under a key that is quick to change or take back. It is closed until
/// QueuePair::bind(). Destroying it closes it, and so does destroying its region or its queue pair, after which its
/// calls fail with Errc::invalid_state.
class RDMX_API MemoryWindow : public Handle {
public:
    MemoryWindow() noexcept = default;

    /// Destroys the window now, or says why the device would not.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_mw*> native() const;
};

}  // namespace rdmx
