#include <rdmx/net/loop.hpp>

#include <poll.h>

#include "base/text.hpp"
#include "net/descriptor_waits.hpp"

namespace rdmx {
namespace {

/// A sleep has reached its goal when its deadline passes.
class Sleeper final : public net::OperationOwner {
public:
    [[nodiscard]] std::string subject() const override { return "on a loop"; }
    void give_up(net::Operation& operation, const Error& why) override {
        operation.loop->finish(operation, why.code() == Errc::timed_out ? Result<>() : why);
    }
};

Pending<> wait_for_descriptor(const Loop& loop, int fd, short events, const Wait& wait) {
    auto* const state = detail::Internal::usable<net::LoopImpl>(loop);
    if (state == nullptr) return net::refusal(detail::Internal::unusable(loop, "wait for a descriptor"));
    return net::pending(net::DescriptorWaits::begin(*state, fd, events, wait));
}

}  // namespace

using detail::Internal;
using net::LoopImpl;

Result<Loop> Loop::create(const LoopOptions& options) {
    RDMX_ASSIGN(const Context context, Context::open());
    return create(context, options);
}

Result<Loop> Loop::create(const Context& context, const LoopOptions& options) {
    RDMX_ASSIGN(auto state, LoopImpl::create(context, options));
    return Internal::wrap<Loop>(std::move(state));
}

void Loop::run_frame(std::coroutine_handle<> frame, detail::PromiseBase& promise) {
    Internal::use<LoopImpl>(*this, "run a loop").value()->run_until(nullptr, frame, &promise.started).value();
}

Result<> Loop::run(const Wait& wait) {
    RDMX_ASSIGN(const auto state, Internal::use<LoopImpl>(*this, "run a loop"));
    net::Operation& operation = state->begin("run a loop", nullptr);
    state->limit(operation, wait);
    const Result<> ended = net::pending(operation).wait();
    return ended.error().code() == Errc::cancelled ? Result<>() : ended;
}

Result<> Loop::step() {
    RDMX_ASSIGN(const auto state, Internal::use<LoopImpl>(*this, "run a loop"));
    return state->step();
}

int Loop::fd() const noexcept {
    auto* const state = Internal::peek<LoopImpl>(*this);
    return state != nullptr ? state->watch_fd() : -1;
}

void Loop::spawn(Task<> task) const { Internal::use<LoopImpl>(*this, "spawn a task").value()->spawn(std::move(task)); }

Pending<> Loop::sleep(Clock::duration duration, const std::stop_token& stop) {
    static Sleeper sleeper;  // It has no state.
    auto* const state = Internal::usable<LoopImpl>(*this);
    if (state == nullptr) return net::refusal(Internal::unusable(*this, "sleep"));
    net::Operation& operation = state->begin("sleep", &sleeper);
    state->limit(operation, Wait(duration, stop));
    return net::pending(operation);
}

Pending<> Loop::readable(int fd, const Wait& wait) { return wait_for_descriptor(*this, fd, POLLIN, wait); }

Pending<> Loop::writable(int fd, const Wait& wait) { return wait_for_descriptor(*this, fd, POLLOUT, wait); }

Result<Domain> Loop::domain(std::string_view device) {
    constexpr std::string_view operation = "get a loop's domain";
    RDMX_ASSIGN(const auto state, Internal::use<LoopImpl>(*this, operation));
    if (device.empty()) {
        RDMX_ASSIGN(const std::vector<DeviceInfo> present, state->context.devices());
        std::string names;
        for (const DeviceInfo& one : present) names += concat(names.empty() ? "" : ", ", quote(one.name));
        if (present.size() > 1) {
            return Error(Errc::invalid_argument, operation,
                         concat("its memory serves one device only, so name one of ", names));
        }
    }
    RDMX_ASSIGN(const Device opened, state->context.open_device(device));
    return state->own_domain(opened);
}

Result<Domain> Loop::domain(const Device& device) {
    RDMX_ASSIGN(const auto state, Internal::use<LoopImpl>(*this, "get a loop's domain"));
    return state->own_domain(device);
}

LoopCounters Loop::counters() const noexcept {
    const auto* const state = Internal::usable<net::LoopImpl>(*this);
    return state != nullptr ? state->counters() : LoopCounters{};
}

const Context& Loop::context() const noexcept {
    static const Context none;
    const auto* state = Internal::peek<LoopImpl>(*this);
    return state != nullptr ? state->context : none;
}

}  // namespace rdmx
