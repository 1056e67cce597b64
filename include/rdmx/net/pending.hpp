#pragma once

#include <coroutine>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>

namespace rdmx {

class Message;
template <class T>
class Promise;

namespace detail {

/// The part of an operation that inline code reaches.
struct OperationHead {
    std::coroutine_handle<> waiter;
    bool done = false;
    /// Its loop's count, which is 0 unless that loop is running. A task may await what is ready until it is down to 1.
    unsigned* allowance = nullptr;
};

RDMX_API void abandon(OperationHead* operation) noexcept;
/// For an operation that is done, or whose loop is not running: whether its waiter suspends. It may be replaced by a
/// refusal.
RDMX_API bool suspend_on(OperationHead*& operation);
RDMX_API Result<> block_on(OperationHead* operation);
RDMX_API Result<> detach(OperationHead* operation);
/// Begins an operation that succeeds when this one, which may be null, is done.
RDMX_API OperationHead* observe(OperationHead* operation, const Wait& wait);

/// Whether a result of this type comes without an allocation. Any other is taken as a std::shared_ptr<void>.
template <class T>
inline constexpr bool is_plain_result =
    std::is_void_v<T> || std::is_same_v<T, Message> || std::is_same_v<T, std::uint64_t>;

/// Gives up an operation that is done, or null, for its result.
template <class T>
RDMX_API Result<T> take_result(OperationHead* operation);

}  // namespace detail

/// An operation that has begun. `co_await` it in a Task, or wait() for it; either gives a Result<T> and leaves it
/// empty. Keep several to have them in flight together. It belongs to its loop's thread.
///
/// Destroying it before it is ready abandons the operation, just as a deadline or a stop request does. Afterwards the
/// device does not touch the operation's memory. Abandoning a send, read, write or atomic that a Connection has posted,
/// or its close(), ends the connection; abandoning connect() drops the attempt. Abandoning a receive or an accept loses
/// no message or request.
template <class T = void>
class [[nodiscard]] Pending {
public:
    Pending() noexcept = default;
    Pending(Pending&& other) noexcept : operation_(std::exchange(other.operation_, nullptr)) {}
    Pending& operator=(Pending&& other) noexcept {
        const Pending old(std::exchange(operation_, std::exchange(other.operation_, nullptr)));
        return *this;
    }
    ~Pending() {
        if (operation_ != nullptr) detail::abandon(operation_);
    }

    /// Whether the result can be had without waiting. It changes only while the loop runs.
    [[nodiscard]] bool ready() const noexcept { return operation_ == nullptr || operation_->done; }

    /// Runs the loop, with its other tasks, until the result is ready, and returns it. Do not call it inside a task.
    Result<T> wait() {
        Pending own = std::move(*this);
        if (!own.ready()) {
            if (const Result<> ran = detail::block_on(own.operation_); !ran) return ran.error();
        }
        return own.take();
    }

    /// Awaits the result, which only a task of the operation's own loop may do. A task that keeps finding its
    /// operations ready is still suspended now and then, so that other tasks get their turn.
    auto operator co_await() noexcept { return Awaiter(std::move(*this)); }

    /// Succeeds when this operation is ready, whatever its result. If `wait` ends first, only the returned operation
    /// fails, and this one goes on.
    Pending<> when_ready(const Wait& wait = {}) const { return Pending<>(detail::observe(operation_, wait)); }

    /// Lets the operation go on without this handle, which is left empty. Its own Wait still applies, and memory that
    /// it uses must stay until it has ended. Returns its error if it has failed already, as it has after a bad
    /// argument. A later failure is only logged, at LogLevel::info.
    Result<> detach()
        requires(std::is_void_v<T> || std::is_integral_v<T>)
    {
        return detail::detach(std::exchange(operation_, nullptr));
    }

private:
    friend struct detail::Internal;
    friend class Promise<T>;
    template <class Other>
    friend class Pending;

    struct Awaiter {
        explicit Awaiter(Pending&& own) noexcept : pending(std::move(own)) {}
        [[nodiscard]] bool await_ready() const noexcept {
            const detail::OperationHead* const operation = pending.operation_;
            if (operation == nullptr) return true;
            if (!operation->done || *operation->allowance <= 1) return false;
            --*operation->allowance;
            return true;
        }
        bool await_suspend(std::coroutine_handle<> waiter) {
            detail::OperationHead*& operation = pending.operation_;
            operation->waiter = waiter;
            return (!operation->done && *operation->allowance != 0) || detail::suspend_on(operation);
        }
        Result<T> await_resume() { return pending.take(); }

        Pending pending;
    };

    explicit Pending(detail::OperationHead* operation) noexcept : operation_(operation) {}
    Result<T> take() {
        detail::OperationHead* const operation = std::exchange(operation_, nullptr);
        if constexpr (detail::is_plain_result<T>) {
            return detail::take_result<T>(operation);
        } else {
            const auto boxed = detail::take_result<std::shared_ptr<void>>(operation);
            if (!boxed) return boxed.error();
            return std::move(*static_cast<T*>(boxed->get()));
        }
    }

    detail::OperationHead* operation_ = nullptr;
};

}  // namespace rdmx
