#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include <rdmx/base/error.hpp>

namespace rdmx {

/// A value or the Error that prevented it, shaped like std::expected. Every way to reach the value is checked, and
/// throws Exception if there is none.
template <class T = void>
class [[nodiscard]] Result {
public:
    using value_type = T;

    template <class U = T>
        requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Result> &&
                 !std::is_same_v<std::remove_cvref_t<U>, Error>)
    Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
    Result(const Error& error) noexcept : error_(error) {}

    [[nodiscard]] bool has_value() const noexcept { return value_.has_value(); }
    explicit operator bool() const noexcept { return has_value(); }

    T& value() & {
        if (!value_) [[unlikely]]
            error_.raise();
        return *value_;
    }
    const T& value() const& {
        if (!value_) [[unlikely]]
            error_.raise();
        return *value_;
    }
    RDMX_DETAIL_BEGIN_VIEWS
    /// Returns by value, so that `for (auto& x : f().value())` does not dangle.
    T value() && { return std::move(value()); }

    template <class U>
    [[nodiscard]] T value_or(U&& fallback) const& {
        return value_ ? *value_ : static_cast<T>(std::forward<U>(fallback));
    }
    template <class U>
    [[nodiscard]] T value_or(U&& fallback) && {
        return value_ ? std::move(*value_) : static_cast<T>(std::forward<U>(fallback));
    }
    RDMX_DETAIL_END_VIEWS

    T& operator*() & { return value(); }
    const T& operator*() const& { return value(); }
    T operator*() && { return std::move(value()); }
    T* operator->() { return &value(); }
    const T* operator->() const { return &value(); }

    /// Meaningful only when there is no value.
    [[nodiscard]] const Error& error() const& noexcept { return error_; }
    [[nodiscard]] Error error() && noexcept { return error_; }

private:
    std::optional<T> value_;
    Error error_;
};

/// Success or an Error.
template <>
class [[nodiscard]] Result<void> {
public:
    using value_type = void;

    Result() noexcept = default;
    Result(const Error& error) noexcept : error_(error) {}

    [[nodiscard]] bool has_value() const noexcept { return error_.data_ == nullptr; }
    explicit operator bool() const noexcept { return has_value(); }

    void value() const {
        if (!has_value()) [[unlikely]]
            error_.raise();
    }

    /// Meaningful only after a failure.
    [[nodiscard]] const Error& error() const& noexcept { return error_; }
    [[nodiscard]] Error error() && noexcept { return error_; }

private:
    Error error_;
};

}  // namespace rdmx
