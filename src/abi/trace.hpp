#pragma once

#include <cstddef>
#include <span>
#include <string>

/// Commands and events as lines of text. With `succeeded`, the reply is read from where the command points.
namespace rdmx::abi {

std::string describe_cm_command(std::span<const std::byte> command, bool succeeded);
std::string describe_uverbs_command(std::span<const std::byte> command, bool succeeded);
/// `argument` is that of the uverbs ioctl.
std::string describe_uverbs_method(const void* argument);
/// A record of an asynchronous event file or a completion channel, which differ in size.
std::string describe_uverbs_event(std::span<const std::byte> record);

}  // namespace rdmx::abi
