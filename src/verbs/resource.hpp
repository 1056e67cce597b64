#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "verbs/device_impl.hpp"

namespace rdmx {

/// Something made on a device. It keeps its parents alive, and loses its provider object when the device is revoked.
class Resource : public detail::Object, private ListNode {
public:
    /// Any of them may be null.
    using Parents = std::array<std::shared_ptr<Resource>, 4>;

    /// Makes and registers a resource. Keep the pointer until `control` has ended: releasing it takes another.
    template <class Impl, class Backing, class... Arguments>
    static std::shared_ptr<Impl> create(const DeviceImpl::ControlLock& /*control*/, DeviceImpl& device,
                                        Parents&& parents, std::unique_ptr<Backing> backing, Arguments&&... arguments) {
        auto made =
            std::allocate_shared<Impl>(Releasing<Impl>(), device, *backing, std::forward<Arguments>(arguments)...);
        made->enrol(std::move(backing), std::move(parents));
        return made;
    }

    /// A ControlLock, and the resource's own lock, for one call on its provider object.
    class UseLock {
    public:
        explicit UseLock(Resource& resource)
            : resource_(resource), control_(*resource.device_), lock_(resource.mutex_) {}
        Result<> check(std::string_view operation) const {
            if (resource_.backing_ || resource_.device_->removed()) return control_.check(operation);
            return Error(Errc::invalid_state, operation, "it has been destroyed");
        }
        [[nodiscard]] const DeviceImpl::ControlLock& control() const noexcept { return control_; }

    private:
        Resource& resource_;
        DeviceImpl::ControlLock control_;
        std::lock_guard<std::mutex> lock_;
    };

    [[nodiscard]] bool inherited() const noexcept override { return device_->inherited(); }
    [[nodiscard]] DeviceImpl& device() const noexcept { return *device_; }
    /// Valid under a checked UseLock, or under a checked ControlLock while a handle or a child exists.
    template <class Backing>
    [[nodiscard]] Backing& backing() const noexcept {
        return static_cast<Backing&>(*backing_);
    }

    /// Destroys the provider object unless something depends on it or the device refuses.
    Result<> destroy(std::string_view operation);
    /// Destroys it regardless. May be repeated.
    void release() noexcept;

    /// Has `dependant` released before this one is, as a window must be before its region or its queue pair.
    void add_dependant(const std::shared_ptr<Resource>& dependant);
    [[nodiscard]] bool has_dependants();

    Result<void*> native();
    Result<std::optional<AsyncEvent>> try_next_event();
    void forget_events();

protected:
    explicit Resource(DeviceImpl& device) : device_(device.shared_from_this()) {}

    /// Whether a thread is inside the data path.
    [[nodiscard]] virtual bool occupied() const noexcept { return false; }
    /// Fills in what the event says of this object, and returns the key of the id that it concerns, or 0. It is called
    /// under the device's registry lock.
    virtual std::uint64_t on_event(AsyncEvent& /*event*/) noexcept { return 0; }
    /// Called just before the provider object goes.
    virtual void on_backing_lost() noexcept {}
    /// Undoes whatever would make the device refuse to destroy the provider object.
    virtual void before_destroy() noexcept {}
    /// The device has refused to destroy the provider object, which is dropped all the same. Keeps what it can of the
    /// fence, and says how things stand.
    virtual std::string_view contain_leak() { return "it stays until the device is closed"; }

    /// The parent that create() was given at that index. It is null once the resource has been released.
    template <class Impl>
    [[nodiscard]] std::shared_ptr<Impl> parent(std::size_t index) const noexcept {
        return std::static_pointer_cast<Impl>(parents_[index]);
    }

    /// Swaps in a provider object that has no token, and returns the old one.
    std::unique_ptr<provider::Object> exchange_backing(const UseLock& use, std::unique_ptr<provider::Object> backing);
    /// Moves a resource that has no children from its only parent to `adopter`. Keep the old one until `use` has ended.
    void exchange_parent(const UseLock& use, std::shared_ptr<Resource> adopter);

private:
    friend class DeviceImpl;
    friend class List<Resource>;

    /// Releases a resource before any destructor of it runs, so that a revocation never meets half an object.
    template <class T>
    struct Releasing : Recycling<T> {
        Releasing() = default;
        template <class Other>
        explicit(false) Releasing(const Releasing<Other>& /*other*/) noexcept {}
        template <class Impl>
        void destroy(Impl* resource) noexcept {
            resource->release();
            resource->~Impl();
        }
    };

    void enrol(std::unique_ptr<provider::Object> backing, Parents&& parents);
    Result<> retire(bool regardless);
    std::vector<std::shared_ptr<Resource>> dependants();
    void revoke() noexcept;
    std::uint64_t deliver(AsyncEvent& event);

    std::shared_ptr<DeviceImpl> device_;
    std::atomic<std::size_t> children_{0};

    std::mutex mutex_;
    std::unique_ptr<provider::Object> backing_;
    Parents parents_;
    std::atomic<bool> retired_{false};
    std::atomic<bool> had_dependants_{false};

    // Guarded by the device's registry lock, as is the resource's place in the device's list.
    std::vector<AsyncEvent> events_;
    std::vector<std::weak_ptr<Resource>> dependants_;
};

/// What a handle's destroy() does.
template <class H>
Result<> destroy_handle(H& handle, std::string_view operation) {
    RDMX_ASSIGN(const auto state, detail::Internal::use<Resource>(handle, operation));
    RDMX_TRY(state->destroy(operation));
    handle = {};
    return {};
}

/// What a handle's native() does.
template <class Native>
Result<Native*> native_of(const Handle& handle) {
    RDMX_ASSIGN(const auto state, detail::Internal::use<Resource>(handle, "reach a libibverbs object"));
    RDMX_ASSIGN(void* const native, state->native());
    return static_cast<Native*>(native);
}

/// What a handle's try_next_event() does.
Result<std::optional<AsyncEvent>> next_event_of(const Handle& handle);

/// The state of an argument that must have been made on `device`.
template <class State>
Result<std::shared_ptr<State>> use_on(const DeviceImpl& device, const Handle& handle, std::string_view operation,
                                      std::string_view what) {
    RDMX_ASSIGN(auto state, detail::Internal::use<State>(handle, operation));
    RDMX_TRY(state->device().check(operation));
    if (&state->device() == &device) return state;
    return Error(Errc::invalid_argument, operation,
                 concat("the ", what, " was made on ", quote(state->device().name()),
                        &state->device().context() == &device.context() ? "" : " in another Context",
                        ", but it must be made on this ", quote(device.name())));
}

}  // namespace rdmx
