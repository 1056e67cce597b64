#pragma once

#include <string>
#include <string_view>

#include <rdmx/base/error.hpp>

namespace rdmx {

/// "Invalid argument (errno 22)"
std::string describe_errno(int number);

/// The portable code that an errno usually stands for.
Errc code_of_errno(int number) noexcept;

/// An error for a failed system call, with the fix where the errno alone tells it.
Error errno_error(std::string_view operation, int number, Stage stage = Stage::none);

/// For a failed read of a device's event file. There, and only there, EIO can mean nothing but the device's removal.
Error event_file_error(std::string_view operation, int number);

/// The same failure, as a step of a larger operation.
Error during(std::string_view operation, const Error& error, Stage stage = Stage::none);

/// The same raw facts, with a better diagnosis.
Error explained(const Error& error, Errc code, std::string_view operation, std::string_view cause,
                Stage stage = Stage::none);

Error empty_handle_error(std::string_view operation);
Error inherited_error(std::string_view operation);

}  // namespace rdmx
