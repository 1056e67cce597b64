#pragma once

#include <cstddef>
#include <optional>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/cm/events.hpp>
#include <rdmx/cm/id.hpp>
#include <rdmx/verbs/completion_queue.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx::cm {

/// Delivers the events of its ids, and keeps their deadlines. Handshakes advance only while someone calls it.
///
/// Handlers run inside these calls and nowhere else, with no lock held. An exception from one leaves the call, with the
/// remaining events still queued. One thread at a time takes events; create_id() is thread-safe. Ids may outlive the
/// channel, and get no more events unless they migrate.
class RDMX_API EventChannel : public Handle {
public:
    EventChannel() noexcept = default;

    static Result<EventChannel> create(const Context& context);

    [[nodiscard]] Result<Id> create_id(PortSpace space = PortSpace::tcp, const IdOptions& options = {}) const;

    /// An epoll descriptor that is readable while dispatch() or try_next() has something to do.
    [[nodiscard]] int fd() const noexcept;

    /// Runs the handlers of the events that are ready, without waiting, and returns how many events that was. An event
    /// with no handler gets the safe default: a request is rejected, and anything else is dropped.
    Result<std::size_t> dispatch();
    /// Dispatches until the wait ends. A stop request is success; a deadline is Errc::timed_out.
    Result<> run(const Wait& wait = {});

    /// Waits for the next event that has no handler, running the handlers of those that come before it.
    Result<Event> next(const Wait& wait = {});
    Result<std::optional<Event>> try_next();

    /// For code that takes one step after another: calls next() until it gives a T. An event that means a failure or
    /// an end, of any id on the channel, ends the wait with its error, and other events are dropped. Those that end it
    /// are AddressError, RouteError, MulticastError, ServiceError, DeviceRemoved and Closed, which if orderly is
    /// Errc::disconnected.
    template <EventType T>
    Result<T> expect(const Wait& wait = {}) {
        Result<Event> event = expect_kind(T::kind, wait);
        if (!event) return event.error();
        return std::move(*event->get_if<T>());
    }
    /// The same for the next successful completion of a queue that has no shared channel. What has completed comes
    /// before any event. A failed completion gives its error, but a flushed one is dropped, as Closed tells the cause.
    /// If a handler takes that event, or it was taken before, then only `wait` ends the call.
    Result<Completion> expect(CompletionQueue& completions, const Wait& wait = {});

private:
    Result<Event> expect_kind(EventKind kind, const Wait& wait);
};

}  // namespace rdmx::cm
