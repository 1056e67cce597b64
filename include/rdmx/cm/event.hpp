#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include <rdmx/base/export.hpp>

namespace rdmx::detail {
struct Internal;
}

namespace rdmx::cm {

/// The kind of an event, with one value for each type in <rdmx/cm/events.hpp>. Later versions may add kinds.
enum class EventKind : std::uint8_t {
    address_resolved,
    address_error,
    route_resolved,
    route_error,
    connect_request,
    connect_response,
    connect_error,
    unreachable,
    rejected,
    established,
    disconnected,
    device_removed,
    multicast_joined,
    multicast_error,
    address_changed,
    timewait_exit,
    service_resolved,
    closed,
    raw,
    user,
    services_found,
    service_error,
};

RDMX_API std::string_view to_string(EventKind kind) noexcept;

/// Any of the types in <rdmx/cm/events.hpp>, or ConnectRequest.
template <class T>
concept EventType = std::same_as<decltype(T::kind), const EventKind>;

/// A value that identifies an Id. It is never reused within a Context.
enum class IdKey : std::uint64_t {};

/// A connection manager event of any kind (`rdma_cm_event`), as taken from a channel. It needs no acknowledgement, owns
/// its data, and may outlive its id and its channel.
class Event {
public:
    [[nodiscard]] EventKind kind() const noexcept { return kind_; }
    /// The key of the id that the event concerns; for a ConnectRequest, that is the listener.
    [[nodiscard]] IdKey key() const noexcept { return key_; }
    /// That id's user data.
    [[nodiscard]] std::uint64_t user_data() const noexcept { return user_data_; }

    template <EventType T>
    [[nodiscard]] bool is() const noexcept {
        return kind_ == T::kind && value_ != nullptr;
    }
    /// Returns the event as a T, or null if it is of another kind.
    template <EventType T>
    [[nodiscard]] T* get_if() noexcept {
        return is<T>() ? static_cast<T*>(value_.get()) : nullptr;
    }
    template <EventType T>
    [[nodiscard]] const T* get_if() const noexcept {
        return is<T>() ? static_cast<const T*>(value_.get()) : nullptr;
    }

private:
    friend struct detail::Internal;

    template <EventType T>
    Event(IdKey key, T value) : kind_(T::kind), key_(key), value_(nullptr, nullptr) {
        if constexpr (std::is_empty_v<T>) {
            static T the_only_value;
            value_ = {&the_only_value, [](void* /*own*/) {}};
        } else {
            value_ = {new T(std::move(value)), [](void* own) { delete static_cast<T*>(own); }};
        }
    }

    EventKind kind_;
    IdKey key_;
    std::uint64_t user_data_ = 0;
    std::unique_ptr<void, void (*)(void*)> value_;
};

}  // namespace rdmx::cm

namespace rdmx::detail {

/// A callback of any type, which may be move-only.
class EventHandler {
public:
    EventHandler() = default;
    EventHandler(const EventHandler&) = delete;
    EventHandler& operator=(const EventHandler&) = delete;
    virtual ~EventHandler() = default;
    virtual void handle(cm::Event& event) = 0;
};

template <cm::EventType T, class Function>
class TypedEventHandler final : public EventHandler {
public:
    explicit TypedEventHandler(Function function) : function_(std::move(function)) {}
    void handle(cm::Event& event) override { function_(std::move(*event.get_if<T>())); }

private:
    Function function_;
};

}  // namespace rdmx::detail
