#include <rdmx/base/error.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace rdmx {
namespace {

constexpr std::string_view message_separator = ": ";

/// When an error passes by itself. Only code that has checked something more overrides this; docs/concepts.md has the
/// same table.
enum class Retry : std::uint8_t {
    never,
    always,
    unless_ended,      ///< Not when it is why a connection, or an accepted request, has ended.
    while_connecting,  ///< A new attempt opens the device anew, which an old handle cannot.
    without_reason,  ///< Unless the peer sent private data: the kernel also rejects, for a server that is busy or gone.
};

struct CodeRow {
    Errc code;
    std::string_view name;
    Retry retry;
};

constexpr auto code_table = std::to_array<CodeRow>({
    {Errc::invalid_argument, "invalid_argument", Retry::never},
    {Errc::invalid_state, "invalid_state", Retry::never},
    {Errc::limit_exceeded, "limit_exceeded", Retry::never},
    {Errc::not_supported, "not_supported", Retry::never},
    {Errc::no_device, "no_device", Retry::while_connecting},
    {Errc::device_removed, "device_removed", Retry::while_connecting},
    {Errc::permission_denied, "permission_denied", Retry::never},
    {Errc::out_of_resources, "out_of_resources", Retry::never},
    {Errc::address_in_use, "address_in_use", Retry::always},
    {Errc::address_unavailable, "address_unavailable", Retry::unless_ended},
    {Errc::name_not_found, "name_not_found", Retry::never},
    {Errc::unreachable, "unreachable", Retry::unless_ended},
    {Errc::connection_refused, "connection_refused", Retry::unless_ended},
    {Errc::rejected, "rejected", Retry::without_reason},
    {Errc::connection_lost, "connection_lost", Retry::unless_ended},
    {Errc::timed_out, "timed_out", Retry::unless_ended},
    {Errc::cancelled, "cancelled", Retry::never},
    {Errc::queue_full, "queue_full", Retry::always},
    {Errc::busy, "busy", Retry::always},
    {Errc::inherited, "inherited", Retry::never},
    {Errc::work_failed, "work_failed", Retry::never},
    {Errc::flushed, "flushed", Retry::never},
    {Errc::protocol_error, "protocol_error", Retry::never},
    {Errc::system_error, "system_error", Retry::never},
    {Errc::disconnected, "disconnected", Retry::never},
});

CodeRow row_of(Errc code) noexcept {
    const auto* const row = std::ranges::find(code_table, code, &CodeRow::code);
    return row != code_table.end() ? *row : CodeRow{code, "unknown", Retry::never};
}

bool usually_retryable(Errc code, const ErrorDetails& details) noexcept {
    const bool connecting = details.stage >= Stage::name_lookup && details.stage <= Stage::connect;
    switch (row_of(code).retry) {
        case Retry::never: return false;
        case Retry::always: return true;
        case Retry::unless_ended: return connecting || details.stage == Stage::none;
        case Retry::while_connecting: return connecting;
        case Retry::without_reason:
            return connecting &&
                   std::ranges::all_of(details.private_data, [](std::byte one) { return one == std::byte{}; });
    }
    return false;
}

class Category final : public std::error_category {
public:
    [[nodiscard]] const char* name() const noexcept override { return "rdmx"; }
    [[nodiscard]] std::string message(int code) const override {
        return std::string(to_string(static_cast<Errc>(code)));
    }
};

}  // namespace

struct Error::Data {
    std::atomic<std::size_t> references{1};
    Errc code{};
    std::string message{};
    std::size_t operation_size = 0;
    std::vector<std::byte> private_data{};
    ErrorDetails details{};
};

Error::Error(Errc code, std::string_view operation, std::string_view cause, const ErrorDetails& details)
    : data_(new Data{.code = code,
                     .message = concat(operation, message_separator, cause),
                     .operation_size = operation.size(),
                     .private_data = {details.private_data.begin(), details.private_data.end()},
                     .details = details}) {
    data_->details.private_data = data_->private_data;
}

Error& Error::operator=(const Error& other) noexcept {
    Error copy(other);
    std::swap(data_, copy.data_);
    return *this;
}

void Error::retain(Data* data) noexcept { data->references.fetch_add(1, std::memory_order_relaxed); }

void Error::release(Data* data) noexcept {
    if (data->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete data;
}

const Error::Data& Error::data() const noexcept {
    static const Data none{.message = concat("none", message_separator, "no error"), .operation_size = 4};
    return data_ != nullptr ? *data_ : none;
}

Errc Error::code() const noexcept { return data().code; }
std::string_view Error::message() const noexcept { return data().message; }
std::string_view Error::operation() const noexcept { return message().substr(0, data().operation_size); }
std::string_view Error::cause() const noexcept {
    return message().substr(data().operation_size + message_separator.size());
}
bool Error::retryable() const noexcept {
    const ErrorDetails& details = data().details;
    return details.retryable ? *details.retryable : usually_retryable(code(), details);
}
int Error::system_errno() const noexcept { return data().details.system_errno; }
Stage Error::stage() const noexcept { return data().details.stage; }
std::optional<std::uint16_t> Error::reject_reason() const noexcept { return data().details.reject_reason; }
std::optional<CompletionStatus> Error::completion_status() const noexcept { return data().details.completion_status; }
std::span<const std::byte> Error::private_data() const noexcept { return data().details.private_data; }
std::size_t Error::transferred() const noexcept { return data().details.transferred; }

void Error::raise() const { throw Exception(*this); }

Exception::Exception(const Error& error) : std::system_error(make_error_code(error.code())), error_(error) {}

const char* Exception::what() const noexcept {
    return error_.message().data();  // NOLINT(bugprone-suspicious-stringview-data-usage): it views a whole string.
}

std::error_code make_error_code(Errc code) noexcept {
    static const Category category;
    return {static_cast<int>(code), category};
}

std::string_view to_string(Errc code) noexcept { return row_of(code).name; }

}  // namespace rdmx
