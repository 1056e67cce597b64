// An operation's life: from its loop's spare ones, through its end, to its Pending and back.

#include "net/operation.hpp"

#include <cstring>

#include "base/text.hpp"
#include "net/message_queue_pair.hpp"

namespace rdmx::net {

void OperationOwner::give_up(Operation& operation, const Error& why) { operation.loop->finish(operation, why); }

Error with_retryable(const Error& error, bool retryable) {
    if (error.retryable() == retryable) return error;
    return {error.code(),
            error.operation(),
            error.cause(),
            {.system_errno = error.system_errno(),
             .stage = error.stage(),
             .reject_reason = error.reject_reason(),
             .completion_status = error.completion_status(),
             .private_data = error.private_data(),
             .retryable = retryable}};
}

Operation& Operation::refused(const Error& error) {
    auto& operation = *new Operation;
    operation.done = true;
    operation.outcome = error;
    return operation;
}

void Operation::lose_loop() noexcept {
    static unsigned none = 0;  // It is never counted down.
    loop = nullptr;
    allowance = &none;
}

std::string Operation::describe() const {
    return owner != nullptr ? concat(verb, ' ', owner->subject()) : std::string(verb);
}

void Operation::on_deadline() { loop->give_up(*this, Errc::timed_out, "the deadline passed"); }

void Operation::Stopper::operator()() const noexcept { operation->loop->request_stop(*operation); }

void LoopImpl::add_operation() {
    Operation& operation = *operations_.emplace_back(std::make_unique<Operation>());
    operation.loop = this;
    operation.allowance = &allowance_;
    operation.index = static_cast<std::uint32_t>(operations_.size() - 1);
    spare_.push_back(operation);
}

void LoopImpl::limit_slowly(Operation& operation, const Wait& wait) {
    operation.involved = true;
    if (wait.deadline() != never) set_deadline(operation, wait.deadline());
    if (wait.stop_token().stop_possible()) operation.on_stop.emplace(wait.stop_token(), Operation::Stopper{&operation});
}

void LoopImpl::give_up(Operation& operation, Errc code, std::string_view cause) {
    const Error why(code, operation.describe(), cause);
    if (operation.owner != nullptr) {
        operation.owner->give_up(operation, why);
    } else {
        finish(operation, why);
    }
}

void LoopImpl::finish(Operation& operation) {
    operation.unlink();
    operation.done = true;
    operation.posted = false;
    operation.owner = nullptr;
    if (operation.involved) [[unlikely]]
        return finish_involved(operation);
    if (operation.waiter) {
        resume_soon(operation);
        wake();
    }
}

void LoopImpl::finish_involved(Operation& operation) {
    deadlines_.remove(operation);
    if (operation.on_stop) {
        operation.on_stop.reset();
        operation.stop_requested = false;
    }
    while (!operation.observers.empty()) finish(operation.observers.front());
    operation.involved = false;
    if (!operation.detached) return finish(operation);
    if (!operation.outcome) {
        logger().log(LogLevel::info, "an operation without a handle failed: ", operation.outcome.error().message());
    }
    recycle(operation);
}

void LoopImpl::recycle(Operation& operation) noexcept {
    if (operation.attachment || operation.value || operation.slot != nullptr || operation.keeper != nullptr ||
        !operation.outcome) [[unlikely]]
        return recycle_laden(operation);
    make_spare(operation);
}

void LoopImpl::recycle_laden(Operation& operation) noexcept {
    // These go last, since they may hold the last reference to this loop.
    const auto attachment = std::move(operation.attachment);
    const auto value = std::move(operation.value);
    if (operation.keeper != nullptr) std::exchange(operation.keeper, nullptr)->settle(true);
    if (operation.slot != nullptr) BufferCache::put(*std::exchange(operation.slot, nullptr));
    operation.outcome = {};
    make_spare(operation);
}

void LoopImpl::make_spare(Operation& operation) noexcept {
    operation.unlink();
    operation.waiter = {};
    operation.claim = nullptr;
    operation.done = operation.in_use = operation.detached = operation.closing = operation.receiving = false;
    ++operation.generation;
    spare_.push_front(operation);
}

void LoopImpl::abandon(Operation& operation) noexcept {
    operation.waiter = {};
    if (!operation.done) {
        give_up(operation, Errc::cancelled, "it was abandoned, by destroying its Pending before that was ready");
    }
    if (!operation.done) {
        operation.detach();
        return;
    }
    if (operation.keeper != nullptr) std::exchange(operation.keeper, nullptr)->settle(false);
    if (operation.receiving && operation.slot != nullptr) {
        if (MessageQueuePair* const pair = find(WorkId::decode(operation.slot->receiver))) {
            pair->put_back(*std::exchange(operation.slot, nullptr));
        }
    }
    recycle(operation);
}

namespace {

[[gnu::noinline]] void destroy_operation(Operation& operation) noexcept {
    if (operation.slot != nullptr) BufferCache::put(*operation.slot);
    delete &operation;
}

void release_operation(Operation& operation) noexcept {
    if (operation.loop == nullptr) [[unlikely]]
        return destroy_operation(operation);
    if (!operation.loop->inherited()) operation.loop->recycle(operation);
}

[[gnu::cold, gnu::noinline]] Error empty_pending_error(std::string_view operation) {
    return {Errc::invalid_argument, operation, "the Pending is empty, or was awaited before"};
}

/// A Promise gives even a message or a number as a `value`.
template <class T>
Result<T> result_of(Operation& operation) {
    if (!operation.outcome) return operation.outcome.error();
    if constexpr (std::is_void_v<T>) {
        return {};
    } else if constexpr (std::is_same_v<T, Message>) {
        if (operation.slot == nullptr) [[unlikely]]
            return std::move(*static_cast<Message*>(operation.value.get()));
        return Internal::make<Message>(std::exchange(operation.slot, nullptr));
    } else if constexpr (std::is_same_v<T, std::uint64_t>) {
        std::uint64_t value = operation.value ? *static_cast<std::uint64_t*>(operation.value.get()) : operation.count;
        if (operation.slot != nullptr) std::memcpy(&value, operation.slot->buffer.bytes().data(), sizeof value);
        return value;
    } else {
        return operation.claim != nullptr ? operation.claim(operation) : std::move(operation.value);
    }
}

}  // namespace
}  // namespace rdmx::net

namespace rdmx::detail {

void abandon(OperationHead* operation) noexcept {
    auto& own = static_cast<net::Operation&>(*operation);
    if (own.loop == nullptr) {
        net::release_operation(own);
    } else if (!own.loop->inherited()) {
        own.loop->abandon(own);
    }
}

bool suspend_on(OperationHead*& operation) {
    auto& own = static_cast<net::Operation&>(*operation);
    net::LoopImpl* const current = net::LoopImpl::running_here();
    if (own.done) return current != nullptr && current->takes_turn_from(own);
    if (!own.loop->inherited() && (current == nullptr || !current->shuts_out(*own.loop))) return true;

    const Error why = own.loop->inherited()
                          ? inherited_error("await an operation")
                          : Error(Errc::invalid_state, own.describe(),
                                  "it is awaited in a task of another loop while its own cannot run, and has been "
                                  "abandoned; make the connection on the task's loop, as connect(loop, ...) does");
    abandon(std::exchange(operation, &net::Operation::refused(why)));
    return false;
}

Result<> block_on(OperationHead* operation) {
    return static_cast<net::Operation&>(*operation).loop->run_until(operation, {});
}

Result<> detach(OperationHead* operation) {
    constexpr std::string_view detaching = "detach an operation";
    if (operation == nullptr) return net::empty_pending_error(detaching);
    auto& own = static_cast<net::Operation&>(*operation);
    if (own.done) return take_result<void>(operation);
    if (own.loop->inherited()) return inherited_error(detaching);
    own.detach();
    return {};
}

OperationHead* observe(OperationHead* operation, const Wait& wait) {
    constexpr std::string_view verb = "wait for an operation, which goes on";
    auto* const own = static_cast<net::Operation*>(operation);
    if (own == nullptr || own->loop == nullptr) {
        auto* const ready = new net::Operation;
        ready->done = true;
        return ready;
    }
    if (own->loop->inherited()) return &net::Operation::refused(inherited_error("wait for an operation"));
    net::Operation& observer = own->loop->begin(verb, nullptr);
    own->observers.push_back(observer);
    own->involved = !own->done;
    if (own->done) own->loop->finish(observer);
    own->loop->limit(observer, wait);
    return &observer;
}

template <class T>
[[gnu::flatten]] Result<T> take_result(OperationHead* operation) {
    if (operation == nullptr) [[unlikely]]
        return net::empty_pending_error("wait for an operation");
    auto& own = static_cast<net::Operation&>(*operation);
    Result<T> result = net::result_of<T>(own);
    net::release_operation(own);
    return result;
}

template Result<> take_result(OperationHead*);
template Result<std::uint64_t> take_result(OperationHead*);
template Result<Message> take_result(OperationHead*);
template Result<std::shared_ptr<void>> take_result(OperationHead*);

}  // namespace rdmx::detail
