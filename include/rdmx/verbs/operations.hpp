#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/verbs/address_handle.hpp>
#include <rdmx/verbs/slice.hpp>

/// @file
/// The work requests (WRs) that a QueuePair takes. These fields mean the same in all of them:
/// - `id` is the `wr_id`, and comes back in the Completion.
/// - `signalled`, if false, asks for no completion on success. The slot is then freed only when a later signalled
///   request's completion is polled, so signal at least once in every queue depth.
/// - `solicited` wakes a receiver that armed with NotifyOn::solicited.
/// - `fence` holds the request until earlier reads and atomics have completed.
/// - `inline_data` copies up to QueuePairCapacity::inline_bytes while posting, so the memory need not be registered.

namespace rdmx {

/// A receive work request (`ibv_recv_wr`), which provides the memory for one incoming message.
struct Receive {
    Slices local{};
    std::uint64_t id = 0;
};

/// A Send on a connected queue pair. It can carry immediate data or invalidate an rkey, but not both.
struct Send {
    Slices local{};
    std::uint64_t id = 0;
    std::optional<std::uint32_t> immediate{};
    std::optional<std::uint32_t> invalidate{};  ///< An rkey of the peer's to invalidate (Send with Invalidate).
    bool signalled = true;
    bool solicited = false;
    bool fence = false;
    bool inline_data = false;
};

/// A Send on a UD queue pair. The datagram can be at most as large as the port's active MTU.
struct SendTo {
    Slices local{};
    const AddressHandle* to = nullptr;
    std::uint64_t id = 0;
    std::optional<std::uint32_t> immediate{};
    std::optional<std::uint32_t> queue_pair{};  ///< Overrides the remote QP number in the address handle.
    bool signalled = true;
    bool solicited = false;
    bool inline_data = false;
};

/// An RDMA Write, which copies `local` to the start of `remote`, which must be at least as large.
struct Write {
    Slices local{};
    RemoteBuffer remote{};
    std::uint64_t id = 0;
    std::optional<std::uint32_t> immediate{};  ///< Notifies the peer, and consumes one of its receives.
    bool signalled = true;
    bool solicited = false;
    bool fence = false;
    bool inline_data = false;
};

/// An RDMA Read, which fills `local` from the start of `remote`, which must be at least as large.
struct Read {
    Slices local{};
    RemoteBuffer remote{};
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// An atomic Fetch and Add on the aligned 8 bytes at the start of `remote`. The 8 bytes of `local` get the old value.
struct FetchAdd {
    Slice local{};
    RemoteBuffer remote{};
    std::uint64_t add = 0;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// An atomic Compare and Swap, which stores `desired` in the aligned 8 bytes at the start of `remote` if they hold
/// `expected`. The 8 bytes of `local` get the old value.
struct CompareSwap {
    Slice local{};
    RemoteBuffer remote{};
    std::uint64_t expected = 0;
    std::uint64_t desired = 0;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// A Local Invalidate of the type 2 memory window whose rkey is `key`. The window must belong to this queue pair.
struct Invalidate {
    std::uint32_t key = 0;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

}  // namespace rdmx
