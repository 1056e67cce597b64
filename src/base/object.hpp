#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>

#include "base/errors.hpp"

namespace rdmx::detail {

/// What stands behind a Handle. It can outlive the handle, for the sake of objects that depend on it.
class Object {
public:
    Object() = default;
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;
    virtual ~Object() = default;

    /// True in a forked child, where not even a mutex may be touched: a thread that no longer exists may hold it.
    [[nodiscard]] virtual bool inherited() const noexcept = 0;
    /// Called when a handle lets go, except in a forked child.
    virtual void on_handle_released() noexcept {}

    std::atomic<std::uint64_t> user_data{0};
};

/// The library's key to the private parts of public types.
struct Internal {
    template <class T, class... Arguments>
    static T make(Arguments&&... arguments) {
        return T(std::forward<Arguments>(arguments)...);
    }

    /// A handle of `object`; the other arguments go to its constructor.
    template <class H, class... Arguments>
    static H wrap(std::shared_ptr<Object> object, Arguments&&... arguments) {
        H handle{std::forward<Arguments>(arguments)...};
        static_cast<Handle&>(handle).object_ = std::move(object);
        return handle;
    }

    /// The same for a handle's own constructor.
    static void adopt(Handle& handle, std::shared_ptr<Object> object) noexcept { handle.object_ = std::move(object); }

    /// Null for an empty handle. For reading what never changes; anything else goes through use().
    template <class State>
    static State* peek(const Handle& handle) noexcept {
        return static_cast<State*>(handle.object_.get());
    }

    /// Null for a handle that is empty or inherited, and unusable() then says which.
    template <class State>
    static State* usable(const Handle& handle) noexcept {
        State* const state = peek<State>(handle);
        return state != nullptr && !state->inherited() ? state : nullptr;
    }
    static Error unusable(const Handle& handle, std::string_view operation) {
        return handle ? inherited_error(operation) : empty_handle_error(operation);
    }

    /// The same with a reference of its own, for a call during which the handle may go.
    template <class State>
    static Result<std::shared_ptr<State>> use(const Handle& handle, std::string_view operation) {
        if (!handle.object_) return empty_handle_error(operation);
        if (handle.object_->inherited()) return inherited_error(operation);
        return std::static_pointer_cast<State>(handle.object_);
    }

    template <class T>
    static auto& raw(T& value) noexcept {
        return value.raw_;
    }

    /// Whether a BufferView may be used in the Domain with that identity.
    template <class View>
    static bool usable_in(const View& view, const void* domain) noexcept {
        return view.domain_ == domain || view.domain_ == nullptr;
    }

    template <class T>
    static void set_user_data(T& event, std::uint64_t value) noexcept {
        event.user_data_ = value;
    }
};

}  // namespace rdmx::detail
