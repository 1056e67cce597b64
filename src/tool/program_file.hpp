#pragma once

#include <string>
#include <string_view>

namespace rdmx::tool {

/// Why the dynamic loader will not give this command other libraries; empty if it will, or if there is no such command.
std::string_view why_out_of_reach(const std::string& command);

}  // namespace rdmx::tool
