#include "support/waiting.hpp"

#include <poll.h>

#include <stdexcept>
#include <string>
#include <thread>

namespace rdmx::test {
namespace {

bool poll_until(std::span<pollfd> fds, Clock::time_point deadline) {
    for (;;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
        const int ready = poll(fds.data(), fds.size(), left > 0 ? static_cast<int>(left) : 0);
        if (ready >= 0 || errno != EINTR) return ready > 0;
    }
}

bool readable_by(int fd, Clock::time_point deadline) {
    pollfd polled{.fd = fd, .events = POLLIN, .revents = 0};
    return poll_until({&polled, 1}, deadline) && (polled.revents & POLLIN) != 0;
}

template <class... Failures>
std::string describe_failure(const cm::Event& event) {
    std::string text;
    ((event.is<Failures>() ? text = event.get_if<Failures>()->error.message() : text), ...);
    return text;
}

std::string describe_event(const cm::Event& event) {
    std::string detail =
        describe_failure<cm::AddressError, cm::RouteError, cm::ConnectError, cm::Unreachable, cm::Rejected>(event);
    if (const auto* closed = event.get_if<cm::Closed>()) detail = closed->reason.error().message();
    if (const auto* raw = event.get_if<cm::RawEvent>()) detail = "number " + std::to_string(raw->number);
    return std::string(to_string(event.kind())) + (detail.empty() ? "" : " (" + detail + ")");
}

}  // namespace

bool readable_now(int fd) { return readable_by(fd, Clock::now()); }

bool becomes_readable(int fd) { return readable_by(fd, Clock::now() + patience); }

bool eventually(const std::function<bool()>& condition) {
    const auto deadline = Clock::now() + patience;
    while (!condition()) {
        if (Clock::now() > deadline) return false;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
}

bool dispatch_until(const std::vector<cm::EventChannel*>& channels, const std::function<bool()>& condition) {
    std::vector<pollfd> fds;
    fds.reserve(channels.size());
    for (const cm::EventChannel* channel : channels)
        fds.push_back({.fd = channel->fd(), .events = POLLIN, .revents = 0});
    const auto deadline = Clock::now() + patience;
    while (!condition()) {
        if (Clock::now() > deadline || !poll_until(fds, deadline)) return false;
        for (std::size_t i = 0; i < fds.size(); ++i) {
            if (fds[i].revents != 0) channels[i]->dispatch().value();
        }
    }
    return true;
}

cm::Event next_event(cm::EventChannel& channel, cm::EventKind kind) {
    for (;;) {
        Result<cm::Event> event = channel.next(patience);
        if (event && event->kind() == kind) return std::move(event).value();
        if (event && event->is<cm::TimewaitExit>()) continue;
        throw std::runtime_error("expected the event " + std::string(to_string(kind)) + ", but got " +
                                 (event ? describe_event(*event) : std::string(event.error().message())));
    }
}

Result<> close_reason(cm::EventChannel& channel) {
    for (;;) {
        const cm::Event event = channel.next(patience).value();
        switch (event.kind()) {
            case cm::EventKind::closed: return event.get_if<cm::Closed>()->reason;
            case cm::EventKind::connect_error:
            case cm::EventKind::unreachable:
            case cm::EventKind::rejected:
            case cm::EventKind::disconnected:
            case cm::EventKind::device_removed:
            case cm::EventKind::timewait_exit: break;
            default: throw std::runtime_error("expected the end of a connection, but got " + describe_event(event));
        }
    }
}

::testing::AssertionResult no_event(cm::EventChannel& channel) {
    while (const std::optional<cm::Event> event = channel.try_next().value()) {
        if (!event->is<cm::TimewaitExit>()) return ::testing::AssertionFailure() << "got " << describe_event(*event);
    }
    return ::testing::AssertionSuccess();
}

Completion next_completion(CompletionQueue& queue) {
    Completion completion{};
    // Polling suits every kind of queue, and leaves its arming to the test.
    if (!eventually([&] { return !queue.poll({&completion, 1}).value().empty(); })) {
        throw std::runtime_error("expected a completion, but none came");
    }
    return completion;
}

Completion next_success(CompletionQueue& queue) {
    const Completion completion = next_completion(queue);
    completion.result().value();
    return completion;
}

::testing::AssertionResult no_completion(CompletionQueue& queue) {
    Completion completion{};
    if (queue.poll({&completion, 1}).value().empty()) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "request " << completion.id() << " completed with "
                                         << to_string(completion.status());
}

}  // namespace rdmx::test
