#include "abi/cm_commands.hpp"

namespace rdmx::abi::cm {

std::string_view command_name(std::uint32_t number) noexcept {
    static constexpr auto names = std::to_array<std::string_view>(
        {"CREATE_ID",     "DESTROY_ID", "BIND_IP",    "RESOLVE_IP",   "RESOLVE_ROUTE", "QUERY_ROUTE",
         "CONNECT",       "LISTEN",     "ACCEPT",     "REJECT",       "DISCONNECT",    "INIT_QP_ATTR",
         "GET_EVENT",     "GET_OPTION", "SET_OPTION", "NOTIFY",       "JOIN_IP_MCAST", "LEAVE_MCAST",
         "MIGRATE_ID",    "QUERY",      "BIND",       "RESOLVE_ADDR", "JOIN_MCAST",    "RESOLVE_IB_SERVICE",
         "WRITE_CM_EVENT"});
    return number < names.size() ? names[number] : "UNKNOWN";
}

std::string_view event_name(std::uint32_t number) noexcept {
    static constexpr auto names =
        std::to_array<std::string_view>({"ADDR_RESOLVED",     "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
                                         "CONNECT_REQUEST",   "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
                                         "REJECTED",          "ESTABLISHED",      "DISCONNECTED",   "DEVICE_REMOVAL",
                                         "MULTICAST_JOIN",    "MULTICAST_ERROR",  "ADDR_CHANGE",    "TIMEWAIT_EXIT",
                                         "ADDRINFO_RESOLVED", "ADDRINFO_ERROR",   "USER",           "INTERNAL"});
    return number < names.size() ? names[number] : "UNKNOWN";
}

}  // namespace rdmx::abi::cm
