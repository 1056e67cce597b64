#include <rdmx/verbs/completion.hpp>

#include "base/text.hpp"

namespace rdmx {
namespace {

std::string_view likely_cause(CompletionStatus status) noexcept {
    using enum CompletionStatus;
    switch (status) {
        case local_length_error:
            return "the message is larger than the receive buffer, where a datagram needs 40 more bytes for its "
                   "header, or than the port allows";
        case local_operation_error:
            return "the request does not suit this queue pair or, on siw, the connection broke while it was being sent";
        case local_protection_error:
            return "a slice is not in a live region of this protection domain, or its region is read_only";
        case local_access_error:
            return "the peer's write with an immediate, or its invalidation, named a key or bounds that are not open "
                   "to it";
        case flushed:
            return "the queue pair had failed or closed; the first completion or event before this says why, and if "
                   "there is none, check the keys and bounds of this request's slices";
        case window_bind_error: return "the region does not allow that window";
        case remote_invalid_request:
            return "the peer's receive buffer is too small, or its queue pair does not allow the operation";
        case remote_access_error:
            return "the peer's key, bounds or access flags refuse it; its region needs Access::remote_read, "
                   "remote_write or remote_atomic";
        case remote_operation_error:
            return "the peer could not carry it out; unless it is exiting, check the peer's receive buffers";
        case retries_exceeded:
        case response_timeout:
            return "the peer does not answer: it has gone, its queue pair or the path has failed, or the path's MTU is "
                   "less than the connection's";
        case receiver_not_ready:
            return "the peer had no receive posted; post more there, or raise receiver_not_ready_retry_count";
        default: return "the device failed it; see the kernel's log";
    }
}

Errc code_of_status(CompletionStatus status) noexcept {
    if (status == CompletionStatus::flushed) return Errc::flushed;
    const bool lost = status == CompletionStatus::retries_exceeded || status == CompletionStatus::response_timeout;
    return lost ? Errc::connection_lost : Errc::work_failed;
}

}  // namespace

Error Completion::failure() const {
    return {code_of_status(status()),
            concat("work request ", id(), " on queue pair ", queue_pair()),
            concat(likely_cause(status()), " (", to_string(status()), ", status ", raw_.status, ')'),
            {.stage = Stage::transfer, .completion_status = status()}};
}

}  // namespace rdmx
