#include <rdmx/cm/event.hpp>

namespace rdmx::cm {

std::string_view to_string(EventKind kind) noexcept {
    switch (kind) {
        case EventKind::address_resolved: return "address_resolved";
        case EventKind::address_error: return "address_error";
        case EventKind::route_resolved: return "route_resolved";
        case EventKind::route_error: return "route_error";
        case EventKind::connect_request: return "connect_request";
        case EventKind::connect_response: return "connect_response";
        case EventKind::connect_error: return "connect_error";
        case EventKind::unreachable: return "unreachable";
        case EventKind::rejected: return "rejected";
        case EventKind::established: return "established";
        case EventKind::disconnected: return "disconnected";
        case EventKind::device_removed: return "device_removed";
        case EventKind::multicast_joined: return "multicast_joined";
        case EventKind::multicast_error: return "multicast_error";
        case EventKind::address_changed: return "address_changed";
        case EventKind::timewait_exit: return "timewait_exit";
        case EventKind::service_resolved: return "service_resolved";
        case EventKind::closed: return "closed";
        case EventKind::raw: return "raw";
    }
    return "unknown";
}

}  // namespace rdmx::cm
