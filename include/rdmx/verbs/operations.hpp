#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/verbs/address_handle.hpp>
#include <rdmx/verbs/slice.hpp>

/// @file
/// The operations that a QueuePair takes. These fields mean the same in all of them:
/// - `id` comes back in the Completion.
/// - `signalled`, if false, asks for no completion on success. The slot is then freed only when a later signalled
///   request's completion is polled, so signal at least once in every queue depth.
/// - `solicited` wakes a receiver that armed with NotifyOn::solicited.
/// - `fence` starts only after earlier reads and atomics have completed.
/// - `inline_data` copies up to QueuePairCapacity::inline_bytes while posting; they need not be registered.

namespace rdmx {

/// Room for one incoming message.
struct Receive {
    Slices local{};
    std::uint64_t id = 0;
};

/// A message on a connected queue pair. It carries an immediate or invalidates a key, not both.
struct Send {
    Slices local{};
    std::uint64_t id = 0;
    std::optional<std::uint32_t> immediate{};
    std::optional<std::uint32_t> invalidate{};  ///< A remote key of the peer's.
    bool signalled = true;
    bool solicited = false;
    bool fence = false;
    bool inline_data = false;
};

/// A datagram, of at most the port's active MTU.
struct SendTo {
    Slices local{};
    const AddressHandle* to = nullptr;
    std::uint64_t id = 0;
    std::optional<std::uint32_t> immediate{};
    std::optional<std::uint32_t> queue_pair{};  ///< Another one on the same port than the handle's own.
    bool signalled = true;
    bool solicited = false;
    bool inline_data = false;
};

/// Copies `local` to the start of `remote`, which must be at least as large.
struct Write {
    Slices local{};
    RemoteBuffer remote{};
    std::uint64_t id = 0;
    std::optional<std::uint32_t> immediate{};  ///< Tells the peer, and uses up one of its receives.
    bool signalled = true;
    bool solicited = false;
    bool fence = false;
    bool inline_data = false;
};

/// Fills `local` from the start of `remote`, which must be at least as large.
struct Read {
    Slices local{};
    RemoteBuffer remote{};
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// Adds to the aligned 8 bytes at the start of `remote`; the 8 bytes of `local` get their old value.
struct FetchAdd {
    Slice local{};
    RemoteBuffer remote{};
    std::uint64_t add = 0;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// Stores `desired` in the aligned 8 bytes at the start of `remote` if they hold `expected`; the 8 bytes of `local` get
/// their old value.
struct CompareSwap {
    Slice local{};
    RemoteBuffer remote{};
    std::uint64_t expected = 0;
    std::uint64_t desired = 0;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

/// Closes this side's window that has the key, if it was made for this queue pair.
struct Invalidate {
    std::uint32_t key = 0;
    std::uint64_t id = 0;
    bool signalled = true;
    bool fence = false;
};

}  // namespace rdmx
