#include <rdmx/net/promise.hpp>

#include "net/loop_impl.hpp"

namespace rdmx::net {
namespace {

constexpr std::string_view getting_a_result = "get the result of a promise";

/// It holds its loop weakly, since the loop must never be destroyed by the thread that sets the result. A loop that
/// goes gives up its operations first, which takes `mutex_`; so while that is held, `waiting_` and its loop are there.
class PromiseImpl final : public detail::Object, public OperationOwner {
public:
    explicit PromiseImpl(const std::shared_ptr<LoopImpl>& loop) : loop_(loop), page_(loop->page) {}

    [[nodiscard]] bool inherited() const noexcept override { return page_->inherited(); }
    [[nodiscard]] std::string subject() const override { return "of a promise"; }

    void on_handle_released() noexcept override {
        if (const std::lock_guard lock(mutex_); closed_) return;
        set(Error(Errc::cancelled, getting_a_result, "the promise was destroyed before it was set"), nullptr);
    }

    static Operation& get(const std::shared_ptr<PromiseImpl>& self, const Wait& wait) {
        const std::shared_ptr<LoopImpl> loop = self->loop_.lock();
        if (!loop) return Operation::refused({Errc::cancelled, getting_a_result, "its loop has been destroyed"});
        if (std::exchange(self->asked_, true)) {
            return Operation::refused({Errc::invalid_state, getting_a_result,
                                       "get() has been called before; keep its Pending, and wait for that again with "
                                       "when_ready()"});
        }
        Operation& operation = loop->begin("get the result", self.get());
        operation.attachment = self;
        std::unique_lock lock(self->mutex_);
        self->waiting_ = &operation;
        if (self->closed_) self->deliver(lock);
        loop->limit(operation, wait);
        return operation;
    }

    bool set(const Result<>& outcome, std::shared_ptr<void> value) {
        std::unique_lock lock(mutex_);
        if (std::exchange(closed_, true)) return false;
        outcome_ = outcome;
        value_ = std::move(value);
        if (waiting_ == nullptr) return true;
        if (waiting_->loop == LoopImpl::running_here()) {
            deliver(lock);
        } else {
            waiting_->loop->request_stop(*waiting_);  // The loop's thread then comes to give_up().
        }
        return true;
    }

    /// A result that has been set beats the reason to give up.
    void give_up(Operation& /*operation*/, const Error& why) override {
        std::unique_lock lock(mutex_);
        if (!std::exchange(closed_, true)) outcome_ = why;
        deliver(lock);
    }

private:
    /// On the loop's thread. It may destroy this object.
    void deliver(std::unique_lock<std::mutex>& lock) {
        Operation& operation = *std::exchange(waiting_, nullptr);
        lock.unlock();
        operation.stop_requested = false;
        operation.value = std::move(value_);
        operation.loop->finish(operation, outcome_);
    }

    const std::weak_ptr<LoopImpl> loop_;
    const std::shared_ptr<GatePage> page_;
    bool asked_ = false;

    std::mutex mutex_;
    Operation* waiting_ = nullptr;
    bool closed_ = false;  // From then on, the two below belong to the loop's thread.
    Result<> outcome_;
    std::shared_ptr<void> value_;
};

}  // namespace
}  // namespace rdmx::net

namespace rdmx::detail {

UntypedPromise::UntypedPromise(const Loop& loop) {
    Internal::adopt(*this,
                    std::make_shared<net::PromiseImpl>(Internal::use<net::LoopImpl>(loop, "create a promise").value()));
}

OperationHead* UntypedPromise::begin_get(const Wait& wait) {
    const auto state = Internal::use<net::PromiseImpl>(*this, net::getting_a_result);
    return state ? &net::PromiseImpl::get(*state, wait) : &net::Operation::refused(state.error());
}

bool UntypedPromise::fulfil(const Result<>& outcome, std::shared_ptr<void> value) const {
    // The waiter may destroy this handle as soon as it has the result, so the call needs a reference of its own.
    const auto state = Internal::use<net::PromiseImpl>(*this, "set a promise");
    return state && (*state)->set(outcome, std::move(value));
}

}  // namespace rdmx::detail
