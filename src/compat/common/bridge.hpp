#pragma once

#include <memory>

#include <rdmx/verbs/context.hpp>

struct ibv_qp;

namespace rdmx::compat {

/// A hash of the code that both libraries hold a copy of.
extern const char build_id[];

/// What our librdmacm needs from our libibverbs beyond the public interface.
struct Bridge {
    /// Its build_id. It stays the first member, and the rest may be used only if both libraries agree on it.
    const char* build;
    /// This process's context on the embedded device, which is never destroyed.
    Result<const Context*> (*context)();
    /// Expires when the queue pair is destroyed.
    std::weak_ptr<const void> (*lifetime)(ibv_qp* queue_pair);
};

/// Null beside the system's libibverbs.
extern "C" [[gnu::weak]] const Bridge* rdmx_embedded_bridge();

}  // namespace rdmx::compat
