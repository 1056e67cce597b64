#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <rdmx/base/export.hpp>

namespace rdmx::testing {

/// A command that the library writes to a device file. For the connection manager the value is the kernel's command
/// number, and for verbs it is the kernel's number plus 0x100. Later versions may add commands.
enum class Command : std::uint16_t {
    create_id = 0,
    destroy_id,
    bind_ip,
    resolve_ip,
    resolve_route,
    query_route,
    connect,
    listen,
    accept,
    reject,
    disconnect,
    init_qp_attr,
    get_event,
    get_option,
    set_option,
    notify,
    join_ip_mcast,
    leave_mcast,
    migrate_id,
    query,
    bind,
    resolve_addr,
    join_mcast,

    get_context = 0x100,
    query_device,
    query_port,
    alloc_pd,
    dealloc_pd,
    create_ah,
    destroy_ah = 0x108,
    reg_mr,
    dereg_mr = 0x10d,
    create_comp_channel = 0x111,
    create_cq,
    destroy_cq = 0x114,
    req_notify_cq = 0x117,
    create_qp,
    query_qp,
    modify_qp,
    destroy_qp,
    post_send,  ///< The doorbell, rung once for each post of sends.
    attach_mcast = 0x11e,
    detach_mcast,
    create_srq,
    modify_srq,
    query_srq,
    destroy_srq,

    unknown = 0xffff,
};

/// The name in the kernel's headers, such as "RESOLVE_ADDR".
RDMX_API std::string_view to_string(Command command) noexcept;

/// One command as the mock received it.
struct RecordedCommand {
    Command command = Command::unknown;
    std::vector<std::byte> bytes{};         ///< The whole command, including its header.
    std::vector<std::byte> option_value{};  ///< What a Command::set_option pointed at.
    std::vector<std::byte> reply{};
    int error = 0;                  ///< Its errno, or 0.
    std::uint64_t system_call = 0;  ///< Identifies the system call; the commands of one batch share it.
};

/// Which of the coming commands of its kind a script applies to; by default, the next one.
struct When {
    std::size_t after = 0;  ///< This many pass untouched first.
    std::size_t times = 1;
};

inline constexpr When always{.times = SIZE_MAX};

}  // namespace rdmx::testing
