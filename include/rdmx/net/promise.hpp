#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include <rdmx/net/loop.hpp>

namespace rdmx {

namespace detail {

/// The part of a Promise that is the same for every type.
class RDMX_API UntypedPromise : public Handle {
protected:
    UntypedPromise() noexcept = default;
    explicit UntypedPromise(const Loop& loop);

    OperationHead* begin_get(const Wait& wait);
    bool fulfil(const Result<>& outcome, std::shared_ptr<void> value) const;
};

}  // namespace detail

/// A result that is set once, by any thread, and that a loop waits for. Call get(), and then hand the promise to
/// whoever will set it. Any thread can destroy it; if it was never set, its Pending fails with Errc::cancelled. It does
/// not keep its loop alive.
template <class T = void>
class Promise : public detail::UntypedPromise {
public:
    Promise() noexcept = default;
    /// Throws Exception if the loop is empty.
    explicit Promise(const Loop& loop) : UntypedPromise(loop) {}

    /// Returns the operation that waits for the result. Call it only once, on the loop's thread, before or after set().
    /// Abandoning the operation gives up the result for good; Pending::when_ready() waits without that risk.
    Pending<T> get(const Wait& wait = {}) { return Pending<T>(begin_get(wait)); }

    /// Sets the result, from any thread. The call never runs the waiting task itself. It returns false, and drops the
    /// result, if the promise is empty or was set before, or if its Pending has been abandoned.
    bool set(Result<T> result) const {  // NOLINT(performance-unnecessary-value-param): a value is moved on.
        if (!result) return fulfil(result.error(), nullptr);
        if constexpr (std::is_void_v<T>) {
            return fulfil({}, nullptr);
        } else {
            return fulfil({}, std::make_shared<T>(std::move(result).value()));
        }
    }
};

}  // namespace rdmx
