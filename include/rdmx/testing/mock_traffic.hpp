#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <rdmx/cm/options.hpp>
#include <rdmx/verbs/completion.hpp>
#include <rdmx/verbs/route.hpp>
#include <rdmx/verbs/slice.hpp>

namespace rdmx::testing {

/// The kernel's number for an event of the connection manager. Any other number can be delivered too.
enum class EventNumber : std::uint32_t {
    addr_resolved,
    addr_error,
    route_resolved,
    route_error,
    connect_request,
    connect_response,
    connect_error,
    unreachable,
    rejected,
    established,
    disconnected,
    device_removal,
    multicast_join,
    multicast_error,
    addr_change,
    timewait_exit,
};

/// What the peer says in a handshake.
struct MockPeer {
    /// Copied by the call that takes it. On InfiniBand and RoCE it arrives padded with zeros.
    std::span<const std::byte> private_data{};
    /// The depths are as this side sees them.
    cm::PeerParameters parameters{.queue_pair = 0x4242,
                                  .depths = {16, 16},
                                  .retry_count = 7,
                                  .receiver_not_ready_retry_count = 7,
                                  .flow_control = true};
    /// For a connect request, the address that it comes from and the local address that it asks for. An empty `from`
    /// means 192.0.2.2:49152 or [2001:db8::2]:49152. An empty `to` means the listener's address, or the first that a
    /// wildcard listener covers.
    std::string from{};
    std::string to{};
};

/// An event as the kernel would give it.
struct MockEvent {
    EventNumber number = EventNumber::addr_resolved;
    std::int32_t status = 0;  ///< A negative errno, or a positive reject reason.
    MockPeer peer{};
};

/// A work request as the device found it.
struct PostedRequest {
    std::uint64_t id = 0;
    CompletionKind kind = CompletionKind::send;
    std::vector<Slice> local{};     ///< Empty if the data was inline.
    std::vector<std::byte> data{};  ///< What a send or a write carried.
    RemoteBuffer remote{};          ///< Its size is that of the transfer.
    std::optional<std::uint32_t> immediate{};
    std::optional<std::uint32_t> invalidate{};
    std::optional<Destination> destination{};  ///< Of a datagram.
    std::uint64_t compare_or_add = 0;
    std::uint64_t swap = 0;
    bool signalled = true;
    bool solicited = false;
    bool fence = false;
    bool inline_data = false;
};

/// How a work request ends.
struct MockOutcome {
    /// What a receive, a read or an atomic finds in its local memory. A datagram gets its header from the mock.
    std::span<const std::byte> data{};
    /// Any status but success also puts the queue pair in the ERR state, which flushes its other requests.
    CompletionStatus status = CompletionStatus::success;
    std::optional<std::uint32_t> immediate{};  ///< For a receive.
    bool solicited = false;                    ///< For a receive.
};

/// A completion that need not belong to any request.
struct MockCompletion {
    std::uint64_t id = 0;
    CompletionStatus status = CompletionStatus::success;
    CompletionKind kind = CompletionKind::send;
    std::uint32_t size = 0;
    std::optional<std::uint32_t> immediate{};
};

}  // namespace rdmx::testing
