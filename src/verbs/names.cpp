#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/completion.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

namespace rdmx {

std::string_view to_string(AsyncEventKind kind) noexcept {
    switch (kind) {
        case AsyncEventKind::completion_queue_error: return "completion_queue_error";
        case AsyncEventKind::queue_pair_fatal: return "queue_pair_fatal";
        case AsyncEventKind::queue_pair_request_error: return "queue_pair_request_error";
        case AsyncEventKind::queue_pair_access_error: return "queue_pair_access_error";
        case AsyncEventKind::communication_established: return "communication_established";
        case AsyncEventKind::send_queue_drained: return "send_queue_drained";
        case AsyncEventKind::path_migrated: return "path_migrated";
        case AsyncEventKind::path_migration_error: return "path_migration_error";
        case AsyncEventKind::device_fatal: return "device_fatal";
        case AsyncEventKind::port_active: return "port_active";
        case AsyncEventKind::port_error: return "port_error";
        case AsyncEventKind::lid_changed: return "lid_changed";
        case AsyncEventKind::pkey_changed: return "pkey_changed";
        case AsyncEventKind::subnet_manager_changed: return "subnet_manager_changed";
        case AsyncEventKind::shared_receive_queue_error: return "shared_receive_queue_error";
        case AsyncEventKind::shared_receive_limit_reached: return "shared_receive_limit_reached";
        case AsyncEventKind::last_receive_reached: return "last_receive_reached";
        case AsyncEventKind::client_reregister: return "client_reregister";
        case AsyncEventKind::gid_changed: return "gid_changed";
    }
    return "unknown";
}

std::string_view to_string(CompletionStatus status) noexcept {
    switch (status) {
        case CompletionStatus::success: return "success";
        case CompletionStatus::local_length_error: return "local_length_error";
        case CompletionStatus::local_operation_error: return "local_operation_error";
        case CompletionStatus::local_protection_error: return "local_protection_error";
        case CompletionStatus::flushed: return "flushed";
        case CompletionStatus::window_bind_error: return "window_bind_error";
        case CompletionStatus::bad_response: return "bad_response";
        case CompletionStatus::local_access_error: return "local_access_error";
        case CompletionStatus::remote_invalid_request: return "remote_invalid_request";
        case CompletionStatus::remote_access_error: return "remote_access_error";
        case CompletionStatus::remote_operation_error: return "remote_operation_error";
        case CompletionStatus::retries_exceeded: return "retries_exceeded";
        case CompletionStatus::receiver_not_ready: return "receiver_not_ready";
        case CompletionStatus::remote_aborted: return "remote_aborted";
        case CompletionStatus::fatal: return "fatal";
        case CompletionStatus::response_timeout: return "response_timeout";
        case CompletionStatus::general_error: return "general_error";
    }
    return "unknown";
}

std::string_view to_string(QueuePairType type) noexcept {
    switch (type) {
        case QueuePairType::reliable: return "reliable";
        case QueuePairType::unreliable: return "unreliable";
        case QueuePairType::datagram: return "datagram";
        case QueuePairType::xrc_initiator: return "xrc_initiator";
        case QueuePairType::xrc_target: return "xrc_target";
    }
    return "unknown";
}

std::string_view to_string(QueuePairState state) noexcept {
    switch (state) {
        case QueuePairState::reset: return "reset";
        case QueuePairState::init: return "init";
        case QueuePairState::ready_to_receive: return "ready_to_receive";
        case QueuePairState::ready_to_send: return "ready_to_send";
        case QueuePairState::drained: return "drained";
        case QueuePairState::send_error: return "send_error";
        case QueuePairState::error: return "error";
    }
    return "unknown";
}

}  // namespace rdmx
