#include <rdmx/cm/event.hpp>

#include <array>

namespace rdmx::cm {

std::string_view to_string(EventKind kind) noexcept {
    static constexpr auto names = std::to_array<std::string_view>({"address_resolved",
                                                                   "address_error",
                                                                   "route_resolved",
                                                                   "route_error",
                                                                   "connect_request",
                                                                   "connect_response",
                                                                   "connect_error",
                                                                   "unreachable",
                                                                   "rejected",
                                                                   "established",
                                                                   "disconnected",
                                                                   "device_removed",
                                                                   "multicast_joined",
                                                                   "multicast_error",
                                                                   "address_changed",
                                                                   "timewait_exit",
                                                                   "service_resolved",
                                                                   "closed",
                                                                   "raw",
                                                                   "user",
                                                                   "services_found",
                                                                   "service_error"});
    static_assert(names.size() == static_cast<std::size_t>(EventKind::service_error) + 1);
    return kind <= EventKind::service_error ? names[static_cast<std::size_t>(kind)] : "unknown";
}

}  // namespace rdmx::cm
