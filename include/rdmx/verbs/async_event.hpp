#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>

namespace rdmx {

/// The type of an asynchronous event (`ibv_event_type`). The values are the kernel's; a newer kernel may send others.
enum class AsyncEventKind : std::uint32_t {
    completion_queue_error,
    queue_pair_fatal,
    queue_pair_request_error,
    queue_pair_access_error,
    communication_established,
    send_queue_drained,
    path_migrated,
    path_migration_error,
    device_fatal,
    port_active,
    port_error,
    lid_changed,
    pkey_changed,
    subnet_manager_changed,
    shared_receive_queue_error,
    shared_receive_limit_reached,
    last_receive_reached,  ///< `IBV_EVENT_QP_LAST_WQE_REACHED`
    client_reregister,
    gid_changed,
};

RDMX_API std::string_view to_string(AsyncEventKind kind) noexcept;

/// An asynchronous event (`ibv_async_event`), which concerns a device, a port or a queue and not a work request.
struct AsyncEvent {
    AsyncEventKind kind = AsyncEventKind::device_fatal;
    std::uint8_t port = 0;         ///< The port number, if the event concerns a port.
    std::uint32_t queue_pair = 0;  ///< The QP number, if the event concerns a queue pair.
    std::uint64_t user_data = 0;   ///< The Handle::user_data() of the queue that the event concerns.
};

/// Receives a copy of every asynchronous event that is read from a device while the channel exists, and keeps the
/// latest 4,096. Each queue also keeps its own events, so the channel is needed only for port events and monitoring.
class RDMX_API AsyncEventChannel : public Handle {
public:
    AsyncEventChannel() noexcept = default;

    /// A descriptor that is readable while try_next() has something to report.
    [[nodiscard]] int fd() const noexcept;
    Result<AsyncEvent> next(const Wait& wait = {});
    Result<std::optional<AsyncEvent>> try_next();
};

}  // namespace rdmx
