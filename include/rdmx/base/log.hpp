#pragma once

#include <cstdint>
#include <string_view>

namespace rdmx {

/// Each level includes those before it; `trace` shows every command and event, decoded.
enum class LogLevel : std::uint8_t { off, warn, info, trace };

/// Where log lines go; by default, standard error. `write` may be called from any thread that uses the library, must
/// not call back into it, and gets one line with no control characters and no newline. A worker can call it after the
/// last handle has gone, so `argument` should last as long as the process.
struct LogSink {
    void (*write)(void* argument, LogLevel level, std::string_view line) = nullptr;
    void* argument = nullptr;
};

}  // namespace rdmx
