#pragma once

#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <rdmx/base/error.hpp>

namespace rdmx {

namespace detail {

template <class R>
inline constexpr bool is_result = false;
template <class T>
inline constexpr bool is_result<Result<T>> = true;

/// Calls `function` with the value, or with nothing for a Result<>. std::apply takes pointers to members as std::invoke
/// does, without the weight of <functional>.
template <class R, class F>
decltype(auto) call_with_value(R&& result, F&& function) {
    if constexpr (std::is_void_v<typename std::remove_cvref_t<R>::value_type>) {
        return std::forward<F>(function)();
    } else if constexpr (std::is_lvalue_reference_v<R>) {
        return std::apply(std::forward<F>(function), std::forward_as_tuple(*result));
    } else {
        return std::apply(std::forward<F>(function), std::forward_as_tuple(std::move(*result)));
    }
}

template <class R, class F>
using Called = std::remove_cvref_t<decltype(detail::call_with_value(std::declval<R>(), std::declval<F>()))>;

template <class R, class F>
Called<R, F> and_then(R&& result, F&& function) {
    static_assert(is_result<Called<R, F>>, "and_then() needs a function that returns a Result; see transform()");
    if (!result) return result.error();
    return detail::call_with_value(std::forward<R>(result), std::forward<F>(function));
}

template <class R, class F>
Result<Called<R, F>> transform(R&& result, F&& function) {
    static_assert(!is_result<Called<R, F>>, "for a function that returns a Result, use and_then()");
    if (!result) return result.error();
    if constexpr (std::is_void_v<Called<R, F>>) {
        detail::call_with_value(std::forward<R>(result), std::forward<F>(function));
        return {};
    } else {
        return detail::call_with_value(std::forward<R>(result), std::forward<F>(function));
    }
}

template <class R, class F>
std::remove_cvref_t<R> or_else(R&& result, F&& function) {
    if (!result) return std::forward<F>(function)(result.error());
    return std::forward<R>(result);
}

}  // namespace detail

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

    /// The Result that `function` makes of the value, or else this error.
    template <class F>
    auto and_then(F&& function) & {
        return detail::and_then(*this, std::forward<F>(function));
    }
    template <class F>
    auto and_then(F&& function) const& {
        return detail::and_then(*this, std::forward<F>(function));
    }
    template <class F>
    auto and_then(F&& function) && {
        return detail::and_then(std::move(*this), std::forward<F>(function));
    }
    /// A Result of what `function` makes of the value, or else this error.
    template <class F>
    auto transform(F&& function) & {
        return detail::transform(*this, std::forward<F>(function));
    }
    template <class F>
    auto transform(F&& function) const& {
        return detail::transform(*this, std::forward<F>(function));
    }
    template <class F>
    auto transform(F&& function) && {
        return detail::transform(std::move(*this), std::forward<F>(function));
    }
    /// This value, or else the Result that `function` makes of the error.
    template <class F>
    auto or_else(F&& function) const& {
        return detail::or_else(*this, std::forward<F>(function));
    }
    template <class F>
    auto or_else(F&& function) && {
        return detail::or_else(std::move(*this), std::forward<F>(function));
    }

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

    /// The Result that `function` returns, or else this error.
    template <class F>
    auto and_then(F&& function) const {
        return detail::and_then(*this, std::forward<F>(function));
    }
    /// A Result of what `function` returns, or else this error.
    template <class F>
    auto transform(F&& function) const {
        return detail::transform(*this, std::forward<F>(function));
    }
    /// Success, or else the Result that `function` makes of the error.
    template <class F>
    auto or_else(F&& function) const {
        return detail::or_else(*this, std::forward<F>(function));
    }

    /// Meaningful only after a failure.
    [[nodiscard]] const Error& error() const& noexcept { return error_; }
    [[nodiscard]] Error error() && noexcept { return error_; }

private:
    Error error_;
};

}  // namespace rdmx
