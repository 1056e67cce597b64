#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include <rdmx/testing/mock_command.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx::test {

/// Gives the errno that a command fails with in place of running, or 0.
using Gatekeeper = std::function<int(testing::Command, std::span<const std::byte>)>;

/// A context with the same devices as `real`, kernel or embedded, whose commands must first pass the gatekeeper.
Result<Context> behind(Gatekeeper gatekeeper, Context real);

}  // namespace rdmx::test
