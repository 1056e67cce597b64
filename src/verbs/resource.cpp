#include "verbs/resource.hpp"

#include <algorithm>
#include <cerrno>

#include "verbs/refusals.hpp"

namespace rdmx {
namespace {

constexpr std::size_t most_kept_events = 16;

}  // namespace

void Resource::enrol(std::unique_ptr<provider::Object> backing, Parents&& parents) {
    backing_ = std::move(backing);
    parents_.swap(parents);
    for (const auto& own : parents_) {
        if (own) ++own->children_;
    }
    const std::lock_guard lock(device_->registry_);
    device_->resources_.push_back(*this);
    if (const std::uint64_t token = backing_->token(); token != 0) device_->by_token_[token] = this;
}

Result<> Resource::destroy(std::string_view operation) {
    if (const std::size_t children = children_; children != 0) {
        return Error(Errc::busy, operation,
                     concat("other objects still use it (", children,
                            "); destroy those first, or drop the handle and it goes when they do"),
                     {.system_errno = EBUSY});
    }
    if (const auto retired = retire(false); !retired) return during(operation, retired.error());
    return {};
}

void Resource::release() noexcept {
    if (retired_.load(std::memory_order_acquire)) return;
    if (const auto retired = retire(true); !retired) {
        device_->context().logger().log(LogLevel::warn, device_->name(),
                                        " did not release an object: ", retired.error().message());
    }
}

void Resource::add_dependant(const std::shared_ptr<Resource>& dependant) {
    const std::lock_guard lock(device_->registry_);
    had_dependants_ = true;
    // Only when it would grow, so that adding many stays linear.
    if (dependants_.size() == dependants_.capacity()) {
        std::erase_if(dependants_, [](const auto& known) { return known.expired(); });
    }
    dependants_.push_back(dependant);
}

std::vector<std::shared_ptr<Resource>> Resource::dependants() {
    std::vector<std::shared_ptr<Resource>> alive;
    if (!had_dependants_) return alive;
    const std::lock_guard lock(device_->registry_);
    for (const auto& known : dependants_) {
        if (auto dependant = known.lock()) alive.push_back(std::move(dependant));
    }
    return alive;
}

bool Resource::has_dependants() {
    return std::ranges::any_of(dependants(),
                               [](const auto& dependant) { return UseLock(*dependant).check("").has_value(); });
}

std::unique_ptr<provider::Object> Resource::exchange_backing(const UseLock& /*use*/,
                                                             std::unique_ptr<provider::Object> backing) {
    return std::exchange(backing_, std::move(backing));
}

void Resource::exchange_parent(const UseLock& /*use*/, std::shared_ptr<Resource> adopter) {
    ++adopter->children_;
    --parents_.front()->children_;
    parents_.front() = std::move(adopter);
    // The new parent may be the younger of the two, and must still be revoked later.
    const std::lock_guard lock(device_->registry_);
    unlink();
    device_->resources_.push_back(*this);
}

Result<> Resource::retire(bool regardless) {
    if (had_dependants_) {
        for (const auto& dependant : dependants()) dependant->release();
    }
    // Declared first, so that the parents are let go after the locks.
    Parents parents;
    const UseLock use(*this);
    const std::uint64_t token = backing_ ? backing_->token() : 0;
    if (backing_) before_destroy();
    Result<> outcome = backing_ ? backing_->destroy() : Result<>();
    if (!outcome) [[unlikely]] {
        const Error error = attributed(*device_, outcome.error());
        if (error.code() == Errc::device_removed) {
            outcome = {};
        } else if (!regardless) {
            return error;
        } else {
            outcome = explained(error, error.code(), error.operation(), concat(error.cause(), "; ", contain_leak()));
        }
    }

    {
        const std::lock_guard lock(device_->registry_);
        unlink();
        // A token can be an address, which a newer object may have been given already.
        const auto found = device_->by_token_.find(token);
        if (found != device_->by_token_.end() && found->second == this) device_->by_token_.erase(found);
    }
    if (backing_) on_backing_lost();
    backing_.reset();
    parents.swap(parents_);
    for (const auto& former : parents) {
        if (former) --former->children_;
    }
    retired_.store(true, std::memory_order_release);
    return outcome;
}

void Resource::revoke() noexcept {
    on_backing_lost();
    before_destroy();
    // Closing the device frees whatever this could not.
    static_cast<void>(backing_->destroy());
    backing_.reset();
}

std::uint64_t Resource::deliver(AsyncEvent& event) {
    event.user_data = user_data.load(std::memory_order_relaxed);
    const std::uint64_t owner = on_event(event);
    if (events_.size() < most_kept_events) events_.push_back(event);
    return owner;
}

Result<void*> Resource::native() {
    constexpr std::string_view operation = "reach a libibverbs object";
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    RDMX_TRY(device_->expose(use.control(), operation));
    return backing_->native();
}

Result<std::optional<AsyncEvent>> Resource::try_next_event() {
    device_->route_async_events();
    const std::lock_guard lock(device_->registry_);
    if (events_.empty()) {
        RDMX_TRY(device_->check("take an asynchronous event"));
        return std::nullopt;
    }
    const AsyncEvent event = events_.front();
    events_.erase(events_.begin());
    return event;
}

void Resource::forget_events() {
    const std::lock_guard lock(device_->registry_);
    events_.clear();
}

Result<std::optional<AsyncEvent>> next_event_of(const Handle& handle) {
    RDMX_ASSIGN(const auto state, detail::Internal::use<Resource>(handle, "take an asynchronous event"));
    return state->try_next_event();
}

}  // namespace rdmx
