#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <rdmx/base/export.hpp>

namespace rdmx {

namespace detail {

class Object;
struct Internal;

/// Whether an object may be used. A fork wipes the page that holds it, which is why `inherited` is zero.
enum class Gate : std::uint8_t { inherited = 0, open, removed };

/// A copy of something in a handle's object, kept where inline code can reach it. A move leaves it zero.
template <class T>
struct Cached {
    Cached() noexcept = default;
    explicit Cached(const T& initial) noexcept : value(initial) {}
    Cached(Cached&& other) noexcept : value(std::exchange(other.value, T{})) {}
    Cached& operator=(Cached&& other) noexcept {
        value = std::exchange(other.value, T{});
        return *this;
    }
    ~Cached() = default;

    T value{};
};

}  // namespace detail

/// The base class of all resources. A handle is move-only, and handles may be destroyed in any order. One that is
/// default-constructed or moved from is empty, and its calls fail with Errc::invalid_argument. Assign `{}` to release a
/// resource early. In a forked child, calls fail with Errc::inherited and destruction does nothing.
class RDMX_API Handle {
public:
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

    /// False if the handle is empty.
    explicit operator bool() const noexcept { return object_ != nullptr; }

    /// A number for the application's own use, 0 at first. Events about the object carry it.
    void set_user_data(std::uint64_t value) noexcept;
    [[nodiscard]] std::uint64_t user_data() const noexcept;

protected:
    Handle() noexcept = default;
    Handle(Handle&&) noexcept = default;
    Handle& operator=(Handle&& other) noexcept {
        // The old object goes last, since releasing it may destroy whatever holds `other`.
        const Handle old(std::exchange(object_, std::move(other.object_)));
        return *this;
    }
    ~Handle() {
        if (object_) release();
    }

private:
    friend struct detail::Internal;

    explicit Handle(std::shared_ptr<detail::Object> object) noexcept : object_(std::move(object)) {}
    void release() noexcept;

    std::shared_ptr<detail::Object> object_;
};

}  // namespace rdmx
