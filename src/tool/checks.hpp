#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdmx::tool {

/// A warning is for what works, but not as well as it could; after a failure programs cannot use RDMA, or that device.
enum class Verdict : std::uint8_t { ok, warning, failed };

struct Finding {
    std::string check{};
    std::string device{};  ///< Empty for a check of the machine.
    Verdict verdict = Verdict::ok;
    std::string detail{};
    std::string fix{};  ///< A shell command, with capitals for what must be filled in; or empty.
};

/// Goes through what a program needs, in the order that it needs it, and leaves out what an earlier failure prevents.
std::vector<Finding> run_checks();

}  // namespace rdmx::tool
