#include <rdmx/net/semaphore.hpp>

#include "base/text.hpp"
#include "net/loop_impl.hpp"

namespace rdmx::net {
namespace {

class SemaphoreImpl final : public detail::Object,
                            public OperationOwner,
                            public std::enable_shared_from_this<SemaphoreImpl> {
public:
    SemaphoreImpl(std::shared_ptr<LoopImpl> loop, std::size_t units)
        : loop_(std::move(loop)), total_(units), available_(units) {}

    [[nodiscard]] bool inherited() const noexcept override { return loop_->inherited(); }
    [[nodiscard]] std::string subject() const override { return concat("a semaphore of ", total_); }
    [[nodiscard]] std::size_t available() const noexcept { return available_; }

    void on_handle_released() noexcept override {
        while (!waiting_.empty()) {
            loop_->finish(waiting_.front(),
                          Error(Errc::cancelled, waiting_.front().describe(), "it has been destroyed"));
        }
    }

    Operation& acquire(std::size_t units, const Wait& wait) {
        Operation& operation = loop_->begin("acquire from", this);
        if (units > total_) {
            loop_->finish(operation, Error(Errc::limit_exceeded, operation.describe(),
                                           concat(units, " units can never be free at once")));
            return operation;
        }
        operation.count = units;
        waiting_.push_back(operation);
        grant();
        loop_->limit(operation, wait);
        return operation;
    }

    void give_up(Operation& operation, const Error& why) override {
        loop_->finish(operation, why);
        grant();
    }

private:
    struct Held final : detail::Object {
        Held(std::shared_ptr<SemaphoreImpl> own, std::size_t count) : semaphore(std::move(own)), units(count) {}
        [[nodiscard]] bool inherited() const noexcept override { return semaphore->inherited(); }
        void on_handle_released() noexcept override {
            semaphore->available_ += units;
            semaphore->grant();
        }

        const std::shared_ptr<SemaphoreImpl> semaphore;
        const std::size_t units;
    };

    void grant() {
        while (!waiting_.empty() && waiting_.front().count <= available_) {
            const std::size_t units = waiting_.front().count;
            auto held = std::make_shared<Held>(shared_from_this(), units);
            available_ -= units;
            loop_->finish_with<Permit>(waiting_.front(), Internal::wrap<Permit>(std::move(held)));
        }
    }

    const std::shared_ptr<LoopImpl> loop_;
    const std::size_t total_;
    std::size_t available_;
    List<Operation> waiting_;  // The `count` of each is what it asks for.
};

}  // namespace
}  // namespace rdmx::net

namespace rdmx {

Semaphore::Semaphore(const Loop& loop, std::size_t units) {
    auto state = detail::Internal::use<net::LoopImpl>(loop, "create a semaphore").value();
    detail::Internal::adopt(*this, std::make_shared<net::SemaphoreImpl>(std::move(state), units));
}

Pending<Permit> Semaphore::acquire(std::size_t units, const Wait& wait) {
    auto* const state = detail::Internal::usable<net::SemaphoreImpl>(*this);
    if (state == nullptr) return net::refusal<Permit>(detail::Internal::unusable(*this, "acquire from a semaphore"));
    return net::pending<Permit>(state->acquire(units, wait));
}

std::size_t Semaphore::available() const noexcept {
    const auto* const state = detail::Internal::peek<net::SemaphoreImpl>(*this);
    return state != nullptr ? state->available() : 0;
}

}  // namespace rdmx
