#include <rdmx/net/task_group.hpp>

#include "base/text.hpp"
#include "net/loop_impl.hpp"

namespace rdmx::net {
namespace {

/// A task's frame is destroyed only from tidy(), after it has left every list. So its
/// destructors can do anything to the group, and its parameters can own the group.
class TaskGroupImpl final : public detail::Object,
                            public OperationOwner,
                            public std::enable_shared_from_this<TaskGroupImpl>,
                            private Chore {
public:
    explicit TaskGroupImpl(std::shared_ptr<LoopImpl> loop) : loop_(std::move(loop)) {}

    [[nodiscard]] bool inherited() const noexcept override { return loop_->inherited(); }
    [[nodiscard]] std::string subject() const override { return concat("a group (tasks left: ", live_.size(), ')'); }
    [[nodiscard]] std::size_t size() const noexcept { return live_.size(); }

    void on_handle_released() noexcept override {
        while (!live_.empty() && !joiners_.empty()) {
            loop_->give_up(joiners_.front(), Errc::cancelled, "it has been destroyed");
        }
        retire_all();
        tidy();
    }

    void spawn(Task<> task) {
        const auto place = live_.emplace(live_.end());
        place->supervisor = supervise(std::move(task), place);
        place->supervisor.start();
    }

    Operation& join(const Wait& wait) {
        Operation& operation = loop_->begin("join", this);
        joiners_.push_back(operation);
        finish_joins();
        loop_->limit(operation, wait);
        return operation;
    }

    void cancel() noexcept {
        retire_all();
        if (LoopImpl::running_here() == nullptr) return tidy();
        loop_->after_task(*this);
    }

private:
    struct Member {
        Task<> supervisor;
        bool retired = false;
    };

    /// Suspends until the loop comes to the operation.
    struct Turn : std::suspend_always {
        void await_suspend(std::coroutine_handle<> waiter) const {
            operation->waiter = waiter;
            operation->loop->finish(*operation);
        }
        Operation* operation;
    };

    Task<> supervise(Task<> task, std::list<Member>::iterator place) {
        const LoopImpl::Counted counted(*loop_);
        {
            Operation& operation = loop_->begin("start a task", nullptr);
            const Pending<> first_turn = pending(operation);
            co_await Turn{{}, &operation};
        }
        task.start();
        if (!task.ready()) co_await detail::TaskEnd{task};
        if (const std::exception_ptr thrown = detail::TaskEnd{task}.exception()) loop_->throw_soon(thrown);
        if (!std::exchange(place->retired, true)) retired_.splice(retired_.end(), live_, place);
        loop_->after_task(*this);
    }

    void retire_all() noexcept {
        for (Member& member : live_) member.retired = true;
        retired_.splice(retired_.end(), live_);
    }

    void tidy() noexcept override {
        const auto self = shared_from_this();
        while (!retired_.empty()) {
            const Task<> last = std::move(retired_.back().supervisor);
            retired_.pop_back();
        }
        finish_joins();
    }

    void finish_joins() {
        while (live_.empty() && retired_.empty() && !joiners_.empty()) loop_->finish(joiners_.front());
    }

    const std::shared_ptr<LoopImpl> loop_;
    std::list<Member> live_;
    std::list<Member> retired_;
    List<Operation> joiners_;
};

}  // namespace
}  // namespace rdmx::net

namespace rdmx {

TaskGroup::TaskGroup(const Loop& loop) {
    auto state = detail::Internal::use<net::LoopImpl>(loop, "create a task group").value();
    detail::Internal::adopt(*this, std::make_shared<net::TaskGroupImpl>(std::move(state)));
}

void TaskGroup::spawn(Task<> task) {
    constexpr std::string_view operation = "spawn a task in a group";
    if (task.ready()) Error(Errc::invalid_argument, operation, "the task is empty, or has ended").raise();
    detail::Internal::use<net::TaskGroupImpl>(*this, operation).value()->spawn(std::move(task));
}

Pending<> TaskGroup::join(const Wait& wait) {
    auto* const state = detail::Internal::usable<net::TaskGroupImpl>(*this);
    if (state == nullptr) return net::refusal(detail::Internal::unusable(*this, "join a task group"));
    return net::pending(state->join(wait));
}

void TaskGroup::cancel() noexcept {
    if (auto* const state = detail::Internal::usable<net::TaskGroupImpl>(*this)) state->cancel();
}

std::size_t TaskGroup::size() const noexcept {
    const auto* const state = detail::Internal::peek<net::TaskGroupImpl>(*this);
    return state != nullptr ? state->size() : 0;
}

}  // namespace rdmx
