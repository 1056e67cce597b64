#pragma once

#include <cstddef>
#include <cstdint>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/access.hpp>

struct ibv_mw;

namespace rdmx {

/// Options for QueuePair::bind(). `id`, `signalled` and `fence` mean the same as in Send and the other operations.
struct BindOptions {
    std::size_t offset = 0;  ///< From the start of the window's region.
    std::uint32_t size = 0;  ///< A size of 0 unbinds a type 1 window.
    Access access = Access::local;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// A memory window (MW, `ibv_mw`), which gives peers access to a part of one region under an rkey that is quick to
/// change or revoke. MemoryRegion::create_window() makes both type 1 and type 2. A window grants nothing until
/// QueuePair::bind(). Destroying the window revokes its access. So does destroying its region or its queue pair, after
/// which the window's calls fail with Errc::invalid_state.
class RDMX_API MemoryWindow : public Handle {
public:
    MemoryWindow() noexcept = default;

    /// Destroys the window now, or says why the device would not.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_mw*> native() const;
};

}  // namespace rdmx
