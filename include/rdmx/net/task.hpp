#pragma once

#include <coroutine>
#include <cstddef>
#include <cstring>
#include <exception>
#include <new>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <rdmx/base/error.hpp>

namespace rdmx {

template <class T = void>
class Task;

namespace detail {

/// What a Task<T> adds to a tuple of results.
template <class T>
using TaskValue = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

struct PromiseBase {
    struct Finish : std::suspend_always {
        template <class Promise>
        std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) const noexcept {
            return self.promise().continuation;
        }
    };

    [[nodiscard]] std::suspend_always initial_suspend() const noexcept { return {}; }
    [[nodiscard]] Finish final_suspend() const noexcept { return {}; }
    void unhandled_exception() noexcept { exception = std::current_exception(); }

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
    // These compilers can put a temporary at the start of a frame, and every handle of the frame is then wrong. So each
    // frame has its own address just before it.
    static constexpr std::size_t frame_prefix = __STDCPP_DEFAULT_NEW_ALIGNMENT__;

    [[gnu::noinline]] static void* operator new(std::size_t size) {
        std::byte* const frame = static_cast<std::byte*>(::operator new(size + frame_prefix)) + frame_prefix;
        std::memcpy(frame - sizeof frame, &frame, sizeof frame);
        std::memset(frame, 0, sizeof(void*));  // This is what a wrong handle finds before itself.
        return frame;
    }
    [[gnu::noinline]] static void operator delete(void* frame) noexcept {
        ::operator delete(static_cast<std::byte*>(frame) - frame_prefix);
    }
    [[gnu::noinline]] static void check_frame(std::coroutine_handle<> handle) {
        const void* const frame = handle.address();
        if (std::memcmp(static_cast<const std::byte*>(frame) - sizeof frame, &frame, sizeof frame) == 0) return;
        Error(
            Errc::not_supported, "create a task",
            "GCC has laid out its frame wrongly, as versions before 13 can when a task has no local variable and uses "
            "co_await in the condition of an if, a loop or a switch; store that result in a variable first, or use a "
            "newer compiler")
            .raise();
    }
#else
    static void check_frame(std::coroutine_handle<> /*handle*/) noexcept {}
#endif

    std::coroutine_handle<> continuation = std::noop_coroutine();
    std::exception_ptr exception;
    bool started = false;
};

template <class T>
struct Promise : PromiseBase {
    Promise() { check_frame(std::coroutine_handle<Promise>::from_promise(*this)); }
    Task<T> get_return_object() noexcept { return Task<T>(std::coroutine_handle<Promise>::from_promise(*this)); }
    void return_value(T result) { value.emplace(std::move(result)); }

    std::optional<T> value;
};

template <>
struct Promise<void> : PromiseBase {
    Promise() { check_frame(std::coroutine_handle<Promise>::from_promise(*this)); }
    Task<> get_return_object() noexcept;
    void return_void() const noexcept {}
};

}  // namespace detail

/// A coroutine that gives a T, or throws. It begins when it is awaited, started, or given to a Loop.
///
/// Destroying a suspended task is safe: its locals are destroyed, and the operation that it waits for is abandoned as
/// Pending describes. A task must not be destroyed from inside itself.
template <class T>
class [[nodiscard]] Task {
public:
    using promise_type = detail::Promise<T>;

    Task() noexcept = default;
    Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
    Task& operator=(Task&& other) noexcept {
        const Task old(std::exchange(frame_, std::exchange(other.frame_, {})));
        return *this;
    }
    ~Task() {
        if (frame_) frame_.destroy();
    }

    /// Runs it until it first has to wait, so that it goes on beside the caller. Await it later for its result.
    void start() {
        if (frame_ && !std::exchange(frame_.promise().started, true)) frame_.resume();
    }
    /// Whether awaiting it would not suspend.
    [[nodiscard]] bool ready() const noexcept { return !frame_ || frame_.done(); }

    /// Awaiting takes the result and leaves the task empty. Awaiting an empty one throws Exception.
    auto operator co_await() noexcept { return Awaiter(std::move(*this)); }

private:
    friend promise_type;
    friend class Loop;

    // The task is called rather than jumped to, since compilers make that jump a tail call only when they optimize.
    struct Awaiter {
        explicit Awaiter(Task&& own) noexcept : task(std::move(own)) {}
        bool await_ready() {
            task.start();
            return task.ready();
        }
        void await_suspend(std::coroutine_handle<> waiter) noexcept { task.frame_.promise().continuation = waiter; }
        T await_resume() { return task.take(); }

        Task task;
    };

    explicit Task(std::coroutine_handle<promise_type> frame) noexcept : frame_(frame) {}

    T take() {
        if (!frame_) Error(Errc::invalid_argument, "await a task", "it is empty, or was awaited before").raise();
        if (frame_.promise().exception) std::rethrow_exception(frame_.promise().exception);
        if constexpr (!std::is_void_v<T>) return std::move(*frame_.promise().value);
    }

    std::coroutine_handle<promise_type> frame_;
};

namespace detail {

inline Task<> Promise<void>::get_return_object() noexcept {
    return Task<>(std::coroutine_handle<Promise>::from_promise(*this));
}

template <class T>
Task<> store_result(Task<T> task, std::optional<TaskValue<T>>& place) {
    if constexpr (std::is_void_v<T>) {
        co_await task;
        place.emplace();
    } else {
        place.emplace(co_await task);
    }
}

}  // namespace detail

/// Runs the tasks side by side, and gives their results in order. When it comes to one that threw, it destroys those
/// after it and throws that exception.
template <class T>
Task<std::vector<T>> when_all(std::vector<Task<T>> tasks) {
    std::vector<T> results;
    results.reserve(tasks.size());
    for (Task<T>& task : tasks) task.start();
    for (Task<T>& task : tasks) results.push_back(co_await task);
    co_return results;
}

inline Task<> when_all(std::vector<Task<>> tasks) {
    for (Task<>& task : tasks) task.start();
    for (Task<>& task : tasks) co_await task;
}

/// The same for tasks of different types; a Task<> gives a std::monostate.
template <class... T>
Task<std::tuple<detail::TaskValue<T>...>> when_all(Task<T>... tasks) {
    std::tuple<std::optional<detail::TaskValue<T>>...> places;
    std::vector<Task<>> all;
    std::apply([&](auto&... place) { (all.push_back(detail::store_result(std::move(tasks), place)), ...); }, places);
    co_await when_all(std::move(all));
    co_return std::apply([](auto&... place) { return std::tuple<detail::TaskValue<T>...>(std::move(*place)...); },
                         places);
}

}  // namespace rdmx
