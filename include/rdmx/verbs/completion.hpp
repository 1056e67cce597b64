#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <rdmx/base/result.hpp>
#include <rdmx/verbs/detail/data_path.hpp>

namespace rdmx {

/// The status of a work completion. The values are those of `ibv_wc_status`; a device may report others.
enum class CompletionStatus : std::uint32_t {
    success = 0,
    local_length_error = 1,
    local_operation_error = 2,
    local_protection_error = 4,
    flushed = 5,  ///< `IBV_WC_WR_FLUSH_ERR`
    window_bind_error = 6,
    bad_response = 7,
    local_access_error = 8,
    remote_invalid_request = 9,
    remote_access_error = 10,
    remote_operation_error = 11,
    retries_exceeded = 12,    ///< `IBV_WC_RETRY_EXC_ERR`
    receiver_not_ready = 13,  ///< `IBV_WC_RNR_RETRY_EXC_ERR`
    remote_aborted = 16,
    fatal = 19,
    response_timeout = 20,
    general_error = 21,
};

/// Which operation completed. The values are those of `ibv_wc_opcode`.
enum class CompletionKind : std::uint32_t {
    send = 0,
    write = 1,
    read = 2,
    compare_swap = 3,
    fetch_add = 4,
    bind_window = 5,
    invalidate = 6,
    receive = 128,
    remote_write = 129,  ///< The peer's RDMA Write with immediate data, which consumed a receive.
};

RDMX_API std::string_view to_string(CompletionStatus status) noexcept;

/// A work completion (WC, `ibv_wc`): the outcome of one work request. After a failure only id(), status() and
/// queue_pair() are meaningful.
class RDMX_API Completion {
public:
    [[nodiscard]] std::uint64_t id() const noexcept { return raw_.id; }
    [[nodiscard]] bool ok() const noexcept { return raw_.status == 0; }
    [[nodiscard]] CompletionStatus status() const noexcept { return CompletionStatus{raw_.status}; }
    /// Returns success, or the status as an Error that names the likely cause.
    Result<> result() const { return ok() ? Result<>() : Result<>(failure()); }
    [[nodiscard]] CompletionKind kind() const noexcept { return CompletionKind{raw_.opcode}; }
    /// The number of bytes received, read, or written by the peer (`byte_len`). For a datagram this includes the
    /// datagram_header_size bytes of the GRH.
    [[nodiscard]] std::uint32_t size() const noexcept { return raw_.size; }
    /// The immediate data in host byte order, if there is any.
    [[nodiscard]] std::optional<std::uint32_t> immediate() const noexcept {
        if ((raw_.flags & detail::RawCompletion::with_immediate) == 0) return std::nullopt;
        return detail::big_endian(raw_.immediate_or_key);
    }
    /// The rkey that the peer's Send with Invalidate invalidated, if there is one.
    [[nodiscard]] std::optional<std::uint32_t> invalidated_key() const noexcept {
        if (!raw_.invalidates()) return std::nullopt;
        return raw_.immediate_or_key;
    }
    [[nodiscard]] std::uint32_t queue_pair() const noexcept { return raw_.queue_pair; }
    /// The QP number of a datagram's sender (`src_qp`).
    [[nodiscard]] std::uint32_t source_queue_pair() const noexcept { return raw_.source_queue_pair; }
    [[nodiscard]] std::uint32_t vendor_error() const noexcept { return raw_.vendor_error; }

private:
    friend struct detail::Internal;
    friend class QueuePair;

    [[nodiscard]] Error failure() const;

    detail::RawCompletion raw_;
};

}  // namespace rdmx
