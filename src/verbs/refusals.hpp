#pragma once

#include <cstdint>
#include <string_view>

#include "verbs/device_impl.hpp"

/// The wording of what a device will not do.
namespace rdmx {

/// Fails, naming the field, the request and the limit, if `asked` is over `limit`.
Result<> check_limit(std::string_view operation, const DeviceImpl& device, std::string_view field, std::uint64_t asked,
                     std::uint64_t limit);

/// Both counts have three bits on the wire.
Result<> check_retries(std::string_view operation, std::uint8_t retry_count,
                       std::uint8_t receiver_not_ready_retry_count);

Error lacks(std::string_view operation, const DeviceImpl& device, std::string_view feature);

/// A provider's failure to create something, with the locked-memory limit if that may be the cause. `pinned` is how
/// many bytes were to be locked, if that is known.
Error creation_error(std::string_view operation, const DeviceImpl& device, const Error& error,
                     std::uint64_t pinned = 0);

/// A provider's failure to resize a queue to a size that is within the device's limits.
Error resize_error(std::string_view operation, const DeviceImpl& device, const Error& error);

}  // namespace rdmx
