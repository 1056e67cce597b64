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

/// Turns `host:port` into addresses, on a worker thread unless the host is numeric. Destroying it never waits.
class RDMX_API NameLookup : public Handle {
public:
    NameLookup() noexcept = default;

    /// Takes what Address::parse() does, with a host name allowed too.
    static Result<NameLookup> start(const Context& context, std::string_view name);

    /// Readable once the look-up has ended.
    [[nodiscard]] int fd() const noexcept;
    /// At least one address, in the resolver's order of preference.
    Result<std::vector<Address>> get(const Wait& wait = {});
    Result<std::optional<std::vector<Address>>> try_get();
};

}  // namespace rdmx::cm
