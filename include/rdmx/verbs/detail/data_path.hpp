#pragma once

// Not part of the API: what the inline post and poll functions are made of. The records have the layout that vendor
// providers take, so nothing is translated on the way to a device.

#include <atomic>
#include <bit>
#include <cstdint>

#include <rdmx/base/handle.hpp>

namespace rdmx::detail {

constexpr std::uint32_t big_endian(std::uint32_t value) noexcept {
    return std::endian::native == std::endian::big ? value : __builtin_bswap32(value);
}

struct RawSlice {
    std::uint64_t address;
    std::uint32_t size;
    std::uint32_t key;
};

enum class Opcode : std::uint32_t {
    write = 0,
    write_with_immediate = 1,
    send = 2,
    send_with_immediate = 3,
    read = 4,
    compare_swap = 5,
    fetch_add = 6,
    invalidate = 7,
    bind_window = 8,
    send_with_invalidate = 9,
};

struct RawReceive {
    std::uint64_t id;
    RawReceive* next;
    const RawSlice* slices;
    std::int32_t slice_count;
};

/// Only the fields that belong to the opcode are set.
struct RawSend {
    static constexpr std::uint32_t fence = 1;
    static constexpr std::uint32_t signalled = 2;
    static constexpr std::uint32_t solicited = 4;
    static constexpr std::uint32_t inline_data = 8;

    struct Memory {
        std::uint64_t address;
        std::uint32_t key;
    };
    struct Atomic {
        std::uint64_t address;
        std::uint64_t compare_or_add;
        std::uint64_t swap;
        std::uint32_t key;
    };
    struct Datagram {
        void* address_handle;
        std::uint32_t queue_pair;
        std::uint32_t qkey;
    };
    struct Bind {
        void* window;
        std::uint32_t key;
        void* region;
        std::uint64_t address;
        std::uint64_t size;
        std::uint32_t access;
    };

    std::uint64_t id;
    RawSend* next;
    const RawSlice* slices;
    std::int32_t slice_count;
    Opcode opcode;
    std::uint32_t flags;
    std::uint32_t immediate_or_key;  // An immediate is big-endian.
    union {
        Memory memory;
        Atomic atomic;
        Datagram datagram;
    } remote;
    std::uint32_t remote_shared_queue;
    Bind bind;
};

struct RawCompletion {
    static constexpr std::uint32_t with_header = 1;
    static constexpr std::uint32_t with_immediate = 2;
    static constexpr std::uint32_t with_invalidate = 8;

    std::uint64_t id;
    std::uint32_t status;
    std::uint32_t opcode;
    std::uint32_t vendor_error;
    std::uint32_t size;
    std::uint32_t immediate_or_key;  // An immediate is big-endian.
    std::uint32_t queue_pair;
    std::uint32_t source_queue_pair;
    std::uint32_t flags;
    std::uint16_t pkey_index;
    std::uint16_t source_lid;
    std::uint8_t service_level;
    std::uint8_t path_bits;

    /// rxe sets the kernel's own bit, which in the verbs interface says that a datagram's checksum is good. A datagram
    /// has a source, though. Telling them apart here spares every poll a translation.
    [[nodiscard]] constexpr bool invalidates() const noexcept {
        constexpr std::uint32_t as_rxe_says = with_header | 4U;
        return (flags & with_invalidate) != 0 || (flags == as_rxe_says && source_queue_pair == 0);
    }
};

/// These return 0 or an errno; after a failure `*refused` is the first request that was not posted.
using PostSend = int (*)(void* queue, RawSend* first, RawSend** refused);
using PostReceive = int (*)(void* queue, RawReceive* first, RawReceive** refused);
/// Returns how many completions it stored, or a negative number.
using Poll = int (*)(void* queue, int capacity, RawCompletion* completions);

/// The way from one queue's handle into its provider, used by one thread at a time.
template <class Function>
struct alignas(64) Lane {
    Function call = nullptr;
    void* queue = nullptr;
    const std::atomic<Gate>* gate = nullptr;
    /// One bit for each kind of request that the queue takes in its present state.
    std::atomic<std::uint32_t> accepted{0};
    std::atomic<bool> occupied{false};
    /// Of a completion queue: after how many more empty polls it is checked for a failure.
    std::uint8_t polls_until_check = 1;
};

/// Where an empty handle leads, which saves every call a test for null. Nothing reads what is written to it.
inline constexpr std::atomic<Gate> shut_gate{Gate::removed};
template <class Function>
inline constinit Lane<Function> shut_lane{.gate = &shut_gate};  // NOLINT(*-avoid-non-const-global-variables)

template <class Function>
struct LanePointer {
    Lane<Function>* lane = &shut_lane<Function>;
};

/// Keeps a device from being released during a call, without a lock or a fence. Whoever closes the gate issues a
/// process-wide barrier and then waits until no lane is occupied.
template <class Function>
class Passage {
public:
    explicit Passage(Lane<Function>& lane) noexcept : lane_(lane) {
        lane_.occupied.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    Passage(const Passage&) = delete;
    Passage& operator=(const Passage&) = delete;
    ~Passage() { lane_.occupied.store(false, std::memory_order_release); }

    [[nodiscard]] bool open() const noexcept { return lane_.gate->load(std::memory_order_relaxed) == Gate::open; }

private:
    Lane<Function>& lane_;
};

}  // namespace rdmx::detail
