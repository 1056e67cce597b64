#include <rdmx/base/handle.hpp>

#include <array>
#include <new>

#include "base/no_cancel.hpp"
#include "base/object.hpp"

namespace rdmx {

void Handle::set_user_data(std::uint64_t value) noexcept {
    if (object_) object_->user_data.store(value, std::memory_order_relaxed);
}

std::uint64_t Handle::user_data() const noexcept {
    return object_ ? object_->user_data.load(std::memory_order_relaxed) : 0;
}

void Handle::release() noexcept {
    using Reference = std::shared_ptr<detail::Object>;
    if (object_->inherited()) {
        // The reference is never given up, so no destructor can send a command about the parent's objects.
        alignas(Reference) std::array<std::byte, sizeof(Reference)> abandoned{};
        new (abandoned.data()) Reference(std::move(object_));
        return;
    }
    const NoCancel no_cancel;
    const Reference object = std::move(object_);
    object->on_handle_released();
}

}  // namespace rdmx
