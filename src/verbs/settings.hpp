#pragma once

#include <string>

#include <rdmx/verbs/context.hpp>

#include "verbs/context_impl.hpp"

namespace rdmx {

/// Each setting from its option, else from its environment variable, else its default. An empty variable counts as
/// unset, and so do all in a set-user-ID program. A mistyped one is an error that lists the valid values.
Result<ContextSettings> resolve_settings(const ContextOptions& options);

/// The same for the embedded device's fabric.
Result<std::string> resolve_fabric(const ContextOptions& options);

/// As RDMX_TRANSPORT spells it.
std::string_view setting_word(Transport transport) noexcept;
/// A setting's keywords are compared in this form.
std::string lower_case(std::string_view text);

}  // namespace rdmx
