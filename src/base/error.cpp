#include <rdmx/base/error.hpp>

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace rdmx {
namespace {

constexpr std::string_view message_separator = ": ";

bool usually_retryable(Errc code) noexcept {
    switch (code) {
        case Errc::unreachable:
        case Errc::connection_refused:
        case Errc::connection_lost:
        case Errc::timed_out:
        case Errc::queue_full:
        case Errc::busy:
        case Errc::address_in_use: return true;
        default: return false;
    }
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
bool Error::retryable() const noexcept { return data().details.retryable.value_or(usually_retryable(code())); }
int Error::system_errno() const noexcept { return data().details.system_errno; }
Stage Error::stage() const noexcept { return data().details.stage; }
std::optional<std::uint16_t> Error::reject_reason() const noexcept { return data().details.reject_reason; }
std::optional<CompletionStatus> Error::completion_status() const noexcept { return data().details.completion_status; }
std::span<const std::byte> Error::private_data() const noexcept { return data().details.private_data; }

void Error::raise() const { throw Exception(*this); }

Exception::Exception(const Error& error) : std::system_error(make_error_code(error.code())), error_(error) {}

const char* Exception::what() const noexcept {
    return error_.message().data();  // NOLINT(bugprone-suspicious-stringview-data-usage): it views a whole string.
}

std::error_code make_error_code(Errc code) noexcept {
    static const Category category;
    return {static_cast<int>(code), category};
}

std::string_view to_string(Errc code) noexcept {
    switch (code) {
        case Errc::invalid_argument: return "invalid_argument";
        case Errc::invalid_state: return "invalid_state";
        case Errc::limit_exceeded: return "limit_exceeded";
        case Errc::not_supported: return "not_supported";
        case Errc::no_device: return "no_device";
        case Errc::device_removed: return "device_removed";
        case Errc::permission_denied: return "permission_denied";
        case Errc::out_of_resources: return "out_of_resources";
        case Errc::address_in_use: return "address_in_use";
        case Errc::address_unavailable: return "address_unavailable";
        case Errc::name_not_found: return "name_not_found";
        case Errc::unreachable: return "unreachable";
        case Errc::connection_refused: return "connection_refused";
        case Errc::rejected: return "rejected";
        case Errc::connection_lost: return "connection_lost";
        case Errc::timed_out: return "timed_out";
        case Errc::cancelled: return "cancelled";
        case Errc::queue_full: return "queue_full";
        case Errc::busy: return "busy";
        case Errc::inherited: return "inherited";
        case Errc::work_failed: return "work_failed";
        case Errc::flushed: return "flushed";
        case Errc::protocol_error: return "protocol_error";
        case Errc::system_error: return "system_error";
        case Errc::disconnected: return "disconnected";
    }
    return "unknown";
}

}  // namespace rdmx
