#include "verbs/driver_quirks.hpp"

#include <sys/utsname.h>

#include <charconv>
#include <string_view>
#include <utility>

namespace rdmx {
namespace {

bool kernel_is_at_least(unsigned major, unsigned minor) {
    utsname system{};
    if (uname(&system) != 0) return false;
    const std::string_view release = system.release;
    const char* const end = release.data() + release.size();
    std::pair<unsigned, unsigned> version;
    const char* const dot = std::from_chars(release.data(), release.data() + release.size(), version.first).ptr;
    if (dot != end) std::from_chars(dot + 1, end, version.second);
    return version >= std::pair(major, minor);
}

}  // namespace

DeviceCapabilities proven_capabilities(discovery::Driver driver, DeviceCapabilities claimed) {
    if (driver != discovery::Driver::rxe) return claimed;
    claimed.path_migration = false;  // It stores an alternate path, and never uses it.
    claimed.last_receive_event = claimed.last_receive_event && kernel_is_at_least(6, 5);
    return claimed;
}

}  // namespace rdmx
