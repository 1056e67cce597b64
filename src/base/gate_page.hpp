#pragma once

#include <atomic>

#include <rdmx/base/handle.hpp>

#include "base/mapping.hpp"

namespace rdmx {

using detail::Gate;

/// A Gate, open at first, on a page that a forked child sees as zeros: so one load tells the child from its parent.
class GatePage {
public:
    static Result<GatePage> create();

    [[nodiscard]] std::atomic<Gate>& gate() const noexcept { return *gate_; }
    [[nodiscard]] bool inherited() const noexcept { return gate_->load(std::memory_order_relaxed) == Gate::inherited; }

private:
    explicit GatePage(Mapping page) noexcept;

    Mapping page_;
    std::atomic<Gate>* gate_;
};

/// Has the effect of a full memory barrier in every thread of the process.
void process_wide_barrier() noexcept;

}  // namespace rdmx
