#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "abi/device_file.hpp"

namespace rdmx::abi {

/// Writes one framed command, again after EINTR. Returns 0, its errno, or EPROTO if the device took a different length.
[[nodiscard]] int submit(DeviceFile& file, std::span<const std::byte> command);

struct BatchOutcome {
    std::size_t done =
        0;          ///< This many commands succeeded. If that is not all, the next failed and the rest did not run.
    int error = 0;  ///< The errno of the one that failed, or 0 if it was lost.
};

enum class OnLostErrno : bool {
    leave,   ///< For commands whose failure has an effect (ACCEPT), or whose errno is of no interest.
    repeat,  ///< Write the failed command again to learn why, and go on if it now succeeds.
};

/// Writes any number of framed commands in as few system calls as possible.
[[nodiscard]] BatchOutcome submit_batch(DeviceFile& file, std::span<const std::span<const std::byte>> commands,
                                        OnLostErrno policy);

/// The error for a failed command, named as in the kernel's header.
Error command_error(std::string_view command, int number);

}  // namespace rdmx::abi
