#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>

#include <rdmx/base/export.hpp>

namespace rdmx {

/// What went wrong, the same on every transport. Codes may be added.
enum class Errc : std::uint8_t {
    invalid_argument = 1,  ///< An argument or a setting is invalid, or a handle is empty.
    invalid_state,         ///< The call does not fit the object's present state.
    limit_exceeded,        ///< More than the device or the protocol allows.
    not_supported,         ///< This device, provider or kernel cannot do it.
    no_device,             ///< There is no RDMA device, or none by that name.
    device_removed,        ///< The device has gone; open it again when it returns.
    permission_denied,     ///< A device node, a port or a key needs more privilege.
    out_of_resources,      ///< Memory, locked memory, descriptors or device objects ran out.
    address_in_use,        ///< Another id holds the address and port.
    address_unavailable,   ///< The address is on no RDMA device.
    name_not_found,        ///< A host name did not resolve.
    unreachable,           ///< There is no route to the peer.
    connection_refused,    ///< Nobody is listening there.
    rejected,              ///< The peer turned the request down.
    connection_lost,       ///< The peer or the path failed.
    timed_out,             ///< A deadline passed.
    cancelled,             ///< A stop was requested, or the caller abandoned the operation.
    queue_full,            ///< A work queue has no free slot until completions are polled.
    busy,                  ///< The object is still in use by others.
    inherited,             ///< The handle belongs to the process that forked this one.
    work_failed,           ///< A work request completed with an error status.
    flushed,               ///< A work request was discarded because its queue pair had failed or closed.
    protocol_error,        ///< The kernel or the peer sent something malformed.
    system_error,          ///< Anything else; see Error::system_errno().
    disconnected,          ///< One side has closed the connection, or its process has ended.
};

/// The step of a connection's life in which it failed.
enum class Stage : std::uint8_t { none, name_lookup, resolve_address, resolve_route, connect, accept, transfer, close };

enum class CompletionStatus : std::uint32_t;

/// The raw facts behind an Error.
struct ErrorDetails {
    int system_errno = 0;
    Stage stage = Stage::none;
    std::optional<std::uint16_t> reject_reason{};
    std::optional<CompletionStatus> completion_status{};
    std::span<const std::byte> private_data{};
    std::optional<bool> retryable{};  ///< If unset, the usual answer for the code and the stage applies.
    std::size_t transferred = 0;
};

template <class T>
class Result;

/// An immutable description of a failure. Copies share it and allocate nothing.
class RDMX_API Error {
public:
    /// The message reads "operation: cause". The cause should end with the fix, where there is one.
    Error(Errc code, std::string_view operation, std::string_view cause, const ErrorDetails& details = {});

    Error(const Error& other) noexcept : data_(other.data_) {
        if (data_ != nullptr) retain(data_);
    }
    Error& operator=(const Error& other) noexcept;
    ~Error() {
        if (data_ != nullptr) release(data_);
    }

    [[nodiscard]] Errc code() const noexcept;
    /// One line with the operation, the peer, the limit and the fix.
    [[nodiscard]] std::string_view message() const noexcept;
    /// The two parts of message(): what was attempted, and why it failed.
    [[nodiscard]] std::string_view operation() const noexcept;
    [[nodiscard]] std::string_view cause() const noexcept;
    /// Whether the same call can succeed later with nothing changed by the caller. It is never true on a connection
    /// that has ended.
    [[nodiscard]] bool retryable() const noexcept;
    /// The kernel's errno, or 0.
    [[nodiscard]] int system_errno() const noexcept;
    [[nodiscard]] Stage stage() const noexcept;
    /// The InfiniBand CM reject reason, or the status of a refused datagram look-up (SIDR).
    [[nodiscard]] std::optional<std::uint16_t> reject_reason() const noexcept;
    /// The status of the work completion, if a work request failed.
    [[nodiscard]] std::optional<CompletionStatus> completion_status() const noexcept;
    /// The private data that the peer sent with its rejection.
    [[nodiscard]] std::span<const std::byte> private_data() const noexcept;
    /// How many bytes a Stream's read or write had moved when it failed.
    [[nodiscard]] std::size_t transferred() const noexcept;

    /// Throws this error as an Exception.
    [[noreturn]] void raise() const;

private:
    template <class T>
    friend class Result;
    struct Data;

    Error() noexcept = default;
    [[nodiscard]] const Data& data() const noexcept;
    static void retain(Data* data) noexcept;
    static void release(Data* data) noexcept;

    Data* data_ = nullptr;
};

/// Writes message().
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Error& error) {
    return stream << error.message();
}

/// What Result::value() throws. what() is the error's whole message.
class RDMX_API Exception : public std::system_error {
public:
    explicit Exception(const Error& error);
    [[nodiscard]] const char* what() const noexcept override;
    [[nodiscard]] const Error& error() const noexcept { return error_; }

private:
    Error error_;
};

/// The enumerator's name.
RDMX_API std::string_view to_string(Errc code) noexcept;
RDMX_API std::error_code make_error_code(Errc code) noexcept;

}  // namespace rdmx

template <>
struct std::is_error_code_enum<rdmx::Errc> : std::true_type {};
