#pragma once

// The steps of connecting that all the examples share. Each throws when it fails.

#include <chrono>
#include <cstdint>
#include <future>
#include <string>
#include <thread>

#include <rdmx/rdmx.hpp>

namespace example {

/// With `debug`, the library says which device it uses.
rdmx::Context open_context(bool debug);

/// Throws if the event means that its id has failed or closed.
void throw_if_final(const rdmx::cm::Event& event);

/// Waits for an event of one type.
template <rdmx::cm::EventType Wanted>
Wanted expect(rdmx::cm::EventChannel& events, const rdmx::Wait& wait = {}) {
    for (;;) {
        rdmx::cm::Event event = events.next(wait).value();
        if (auto* wanted = event.get_if<Wanted>()) return std::move(*wanted);
        throw_if_final(event);
    }
}

/// The address of a host, given by name or number; for an empty one, no address.
rdmx::Address find_address(const rdmx::Context& context, const std::string& host);

/// Listens on `local`, or with no address on every IPv4 address.
void listen(rdmx::cm::Id& id, const rdmx::Address& local, std::uint32_t port);

/// Finds the device and the route to a host, given by name or number. The id can then connect.
void resolve(rdmx::cm::EventChannel& events, rdmx::cm::Id& id, const std::string& host, std::uint32_t port,
             const rdmx::Address& source);

/// Runs the channel's handlers until the thread is destroyed. A peer's disconnect then flushes the queue pair, which
/// wakes whoever waits for its completions.
std::jthread run_in_background(rdmx::cm::EventChannel& events);

/// How the id's connection ends, once its channel has dispatched that.
std::future<rdmx::Result<>> when_closed(rdmx::cm::Id& id);

/// Waits for that end, which must be an orderly one.
void await_close(std::future<rdmx::Result<>>& closed, std::chrono::seconds timeout);

/// Sleeps until the next completion, which may be a failed one.
rdmx::Completion next_completion(rdmx::CompletionQueue& completions, std::chrono::seconds timeout);

}  // namespace example
