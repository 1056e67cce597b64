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

struct TaskEnd;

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
struct TaskPromise : PromiseBase {
    TaskPromise() { check_frame(std::coroutine_handle<TaskPromise>::from_promise(*this)); }
    Task<T> get_return_object() noexcept { return Task<T>(std::coroutine_handle<TaskPromise>::from_promise(*this)); }
    void return_value(T result) { value.emplace(std::move(result)); }

    std::optional<T> value;
};

template <>
struct TaskPromise<void> : PromiseBase {
    TaskPromise() { check_frame(std::coroutine_handle<TaskPromise>::from_promise(*this)); }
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
    using promise_type = detail::TaskPromise<T>;

    Task() noexcept = default;
    Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
    Task& operator=(Task&& other) noexcept {
        const Task old(std::exchange(frame_, std::exchange(other.frame_, {})));
        return *this;
    }
    ~Task() {
        if (frame_) frame_.destroy();
    }

    /// Runs the task until it first has to wait, after which it runs concurrently with the caller. Await it later for
    /// its result.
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
    friend struct detail::TaskEnd;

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

inline Task<> TaskPromise<void>::get_return_object() noexcept {
    return Task<>(std::coroutine_handle<TaskPromise>::from_promise(*this));
}

/// Awaits the end of a task that has begun and is not ready, and leaves it its frame.
struct TaskEnd : std::suspend_always {
    explicit TaskEnd(const Task<>& task) noexcept : frame(task.frame_) {}
    void await_suspend(std::coroutine_handle<> waiter) const noexcept { frame.promise().continuation = waiter; }
    [[nodiscard]] std::exception_ptr exception() const noexcept { return frame.promise().exception; }

    std::coroutine_handle<TaskPromise<void>> frame;
};

/// What awaiting a Task or a Pending gives.
template <class A>
using Awaited = decltype(std::declval<A&>().operator co_await().await_resume());

/// Runs tasks and operations side by side, until enough of them have ended or one has thrown. Destroying it destroys
/// the rest.
class Race {
public:
    explicit Race(std::size_t needed) noexcept : needed_(needed) {}
    Race(const Race&) = delete;
    Race& operator=(const Race&) = delete;

    /// Begins `entry`, whose result goes to `store`, or destroys it if the race is over.
    template <class A, class Store>
    void enter(A& entry, Store store) {
        A own = std::move(entry);
        if (needed_ == 0) return;
        entries_.push_back(run(std::move(own), store));
        entries_.back().start();
    }

    auto operator co_await() noexcept { return End{this}; }

private:
    struct End {
        [[nodiscard]] bool await_ready() const noexcept { return race->needed_ == 0; }
        void await_suspend(std::coroutine_handle<> waiter) const noexcept { race->waiter_ = waiter; }
        void await_resume() const {
            if (race->exception_) std::rethrow_exception(race->exception_);
        }
        Race* race;
    };
    /// Makes the race's waiter the continuation of the entry that awaits this.
    struct HandOver : std::suspend_always {
        bool await_suspend(std::coroutine_handle<TaskPromise<void>> entry) const noexcept {
            entry.promise().continuation = waiter;
            return false;
        }
        std::coroutine_handle<> waiter;
    };

    template <class A, class Store>
    Task<> run(A entry, Store store) {
        bool threw = false;
        try {
            if constexpr (std::is_void_v<Awaited<A>>) {
                co_await entry;
                store(std::monostate{});
            } else {
                store(co_await entry);
            }
        } catch (...) {
            exception_ = std::current_exception();
            threw = true;
        }
        needed_ = threw ? 0 : needed_ - 1;
        if (needed_ == 0) co_await HandOver{{}, waiter_};
    }

    std::size_t needed_;
    std::coroutine_handle<> waiter_ = std::noop_coroutine();
    std::exception_ptr exception_;
    std::vector<Task<>> entries_;
};

}  // namespace detail

/// Runs the tasks side by side, and gives their results in order. As soon as one throws, it destroys the others and
/// throws that exception.
template <class T>
Task<std::vector<T>> when_all(std::vector<Task<T>> tasks) {
    std::vector<std::optional<T>> places(tasks.size());
    detail::Race race(tasks.size());
    for (std::size_t i = 0; i < tasks.size(); ++i) {
        race.enter(tasks[i], [place = &places[i]](T&& result) { place->emplace(std::move(result)); });
    }
    co_await race;
    std::vector<T> results;
    results.reserve(places.size());
    for (std::optional<T>& place : places) results.push_back(std::move(*place));
    co_return results;
}

inline Task<> when_all(std::vector<Task<>> tasks) {
    detail::Race race(tasks.size());
    for (Task<>& task : tasks) race.enter(task, [](std::monostate) {});
    co_await race;
}

/// The same for tasks of different types; a Task<> gives a std::monostate.
template <class... T>
Task<std::tuple<detail::TaskValue<T>...>> when_all(Task<T>... tasks) {
    std::tuple<std::optional<detail::TaskValue<T>>...> places;
    detail::Race race(sizeof...(T));
    [[maybe_unused]] const auto into = [](auto& place) {
        return [&place](auto result) { place.emplace(std::move(result)); };
    };
    std::apply([&](auto&... place) { (race.enter(tasks, into(place)), ...); }, places);
    co_await race;
    co_return std::apply([](auto&... place) { return std::tuple<detail::TaskValue<T>...>(std::move(*place)...); },
                         places);
}

/// Waits for the first of several Task and Pending objects to end, and destroys the others, which abandons them. The
/// variant's index() tells which one ended; if that one threw, its exception is rethrown. They begin in order, so the
/// earliest of those that are ready wins. To keep an operation that loses, pass its Pending::when_ready().
template <class First, class... Others>
Task<std::variant<detail::TaskValue<detail::Awaited<First>>, detail::TaskValue<detail::Awaited<Others>>...>> when_any(
    First first, Others... others) {
    std::optional<
        std::variant<detail::TaskValue<detail::Awaited<First>>, detail::TaskValue<detail::Awaited<Others>>...>>
        winner;
    detail::Race race(1);
    const auto into = [&winner](auto index) {
        return [&winner](auto result) { winner.emplace(decltype(index)(), std::move(result)); };
    };
    race.enter(first, into(std::in_place_index<0>));
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
        (race.enter(others, into(std::in_place_index<Index + 1>)), ...);
    }(std::index_sequence_for<Others...>());
    co_await race;
    co_return std::move(*winner);
}

/// The same for any number of one type, with the index and the result as a pair. Throws Exception if there are none.
template <class A>
Task<std::pair<std::size_t, detail::TaskValue<detail::Awaited<A>>>> when_any(std::vector<A> entries) {
    if (entries.empty()) Error(Errc::invalid_argument, "wait in when_any()", "there is nothing to wait for").raise();
    std::optional<std::pair<std::size_t, detail::TaskValue<detail::Awaited<A>>>> winner;
    detail::Race race(1);
    for (std::size_t i = 0; i < entries.size(); ++i) {
        race.enter(entries[i], [&winner, i](auto result) { winner.emplace(i, std::move(result)); });
    }
    co_await race;
    co_return std::move(*winner);
}

}  // namespace rdmx
