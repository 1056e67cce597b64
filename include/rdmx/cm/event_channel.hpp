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

/// A connection manager event channel (`rdma_event_channel`), which delivers the events of its ids and enforces their
/// deadlines. Handshakes advance only while a thread calls dispatch(), run(), next(), try_next() or expect().
///
/// Handlers run inside those calls and nowhere else, with no lock held. An exception from a handler propagates out of
/// the call, and the remaining events stay queued. Only one thread at a time may take events; create_id() is
/// thread-safe. Ids may outlive the channel, but get no more events unless they migrate to another.
class RDMX_API EventChannel : public Handle {
public:
    EventChannel() noexcept = default;

    static Result<EventChannel> create(const Context& context);

    [[nodiscard]] Result<Id> create_id(PortSpace space = PortSpace::tcp, const IdOptions& options = {}) const;

    /// An epoll descriptor that is readable while dispatch() or try_next() has something to do.
    [[nodiscard]] int fd() const noexcept;

    /// Runs the handlers of the events that are ready, without waiting, and returns the number of events. An event with
    /// no handler gets the safe default: a request is rejected, and anything else is dropped.
    Result<std::size_t> dispatch();
    /// Dispatches events until `wait` ends. Returns success on a stop request, and Errc::timed_out at a deadline.
    Result<> run(const Wait& wait = {});

    /// Waits for the next event that has no handler, running the handlers of those that come before it.
    Result<Event> next(const Wait& wait = {});
    Result<std::optional<Event>> try_next();

    /// Calls next() until it returns a T, for code that works step by step. Other events are dropped, except for those
    /// that report a failure or an end, which end the wait with their error whichever id on the channel they concern.
    /// These are AddressError, RouteError, MulticastError, ServiceError, DeviceRemoved and Closed. An orderly Closed
    /// gives Errc::disconnected.
    template <EventType T>
    Result<T> expect(const Wait& wait = {}) {
        Result<Event> event = expect_kind(T::kind, wait);
        if (!event) return event.error();
        return std::move(*event->get_if<T>());
    }
    /// Waits in the same way for the next successful completion of a CQ that has no shared channel. Available
    /// completions are returned before any event is looked at. A failed completion gives its error, but a flushed one
    /// is dropped, because Closed reports the cause. If a handler takes the Closed event, or it was taken earlier, only
    /// `wait` ends the call.
    Result<Completion> expect(CompletionQueue& completions, const Wait& wait = {});

private:
    Result<Event> expect_kind(EventKind kind, const Wait& wait);
};

}  // namespace rdmx::cm
