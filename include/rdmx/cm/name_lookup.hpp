#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx::cm {

/// Resolves `host:port` to addresses, on a worker thread unless the host is numeric. Destroying it never waits.
class RDMX_API NameLookup : public Handle {
public:
    NameLookup() noexcept = default;

    /// Starts a look-up. `name` is anything that Address::parse() accepts, or the same with a host name.
    static Result<NameLookup> start(const Context& context, std::string_view name);

    /// A descriptor that is readable once the look-up has ended.
    [[nodiscard]] int fd() const noexcept;
    /// Waits for the result, which is at least one address, in the resolver's order of preference.
    Result<std::vector<Address>> get(const Wait& wait = {});
    Result<std::optional<std::vector<Address>>> try_get();
};

}  // namespace rdmx::cm
