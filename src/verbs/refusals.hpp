#pragma once

#include <cstdint>
#include <string_view>

#include "verbs/device_impl.hpp"

/// The wording of what a device will not do.
namespace rdmx {

[[gnu::cold]] Error over_limit(std::string_view operation, const DeviceImpl& device, std::string_view field,
                               std::uint64_t asked, std::uint64_t limit);
[[gnu::cold]] Error too_many_retries(std::string_view operation, std::string_view field, std::uint8_t count);

/// Fails, naming the field, the request and the limit, if `asked` is over `limit`.
inline Result<> check_limit(std::string_view operation, const DeviceImpl& device, std::string_view field,
                            std::uint64_t asked, std::uint64_t limit) {
    if (asked > limit) return over_limit(operation, device, field, asked, limit);
    return {};
}

/// Both counts have three bits on the wire.
inline Result<> check_retries(std::string_view operation, std::uint8_t retry_count, std::uint8_t not_ready_count) {
    if (retry_count > 7) return too_many_retries(operation, "retry_count", retry_count);
    if (not_ready_count > 7) return too_many_retries(operation, "receiver_not_ready_retry_count", not_ready_count);
    return {};
}

Error lacks(std::string_view operation, const DeviceImpl& device, std::string_view feature);

/// A provider's failure, with the right code. EIO is how the kernel answers for a device that has gone, but also how a
/// healthy adapter reports a failed firmware command, so the platform is asked which it is.
[[gnu::cold]] Error attributed(const DeviceImpl& device, const Error& error);
/// The same, as a step of `operation`.
[[gnu::cold]] Error device_error(std::string_view operation, const DeviceImpl& device, const Error& error);

/// A provider's failure to create something, with the locked-memory limit if that may be the cause. `pinned` is how
/// many bytes were to be locked, if that is known.
Error creation_error(std::string_view operation, const DeviceImpl& device, const Error& error,
                     std::uint64_t pinned = 0);

/// A provider's failure to resize a queue to a size that is within the device's limits.
Error resize_error(std::string_view operation, const DeviceImpl& device, const Error& error);

}  // namespace rdmx
