#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "abi/cm_commands.hpp"

namespace rdmx::cm {

/// The kernel's attributes for `init`, `ready_to_receive` and `ready_to_send`.
using StartAttributes = std::array<ib_uverbs_qp_attr, 3>;

/// What an id is about to ask the kernel because of an event.
struct Questions {
    std::uint32_t id = 0;
    bool address = false;
    bool start_attributes = false;
};

struct Answers {
    std::optional<rdma_ucm_query_addr_resp> address{};
    std::unique_ptr<StartAttributes> start_attributes{};
};

/// Asks for many ids in one system call. What is left unanswered, after a failure or because a batch would save
/// nothing, each id asks for itself when it needs it.
std::vector<Answers> look_ahead(abi::DeviceFile& file, std::span<const Questions> questions);

/// Asks for one id.
Result<StartAttributes> fetch_start_attributes(abi::DeviceFile& file, std::uint32_t id);

}  // namespace rdmx::cm
