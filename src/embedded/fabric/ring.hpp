#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include "embedded/fabric/packet.hpp"
#include "embedded/fabric/processor.hpp"

namespace rdmx::embedded {

/// Carries packets one way between two nodes. All zeros is an empty ring whose reader wants the doorbell.
struct Ring {
    static constexpr std::uint32_t slot_count = 1024;
    static constexpr std::uint32_t slot_payload = 80;
    static constexpr std::uint32_t bulk_size = 512U << 10U;
    static constexpr std::uint32_t max_payload = 32U << 10U;

    /// The reader polls the stamp, so a packet of up to 16 bytes costs it one cache line and no index.
    struct alignas(128) Slot {
        std::atomic<std::uint32_t> stamp;  ///< The number of packets written, this one included.
        Packet packet;
        std::array<std::byte, slot_payload> payload;
    };

    /// Where the packet goes that has `number` before it.
    [[nodiscard]] Slot& slot(std::uint32_t number) noexcept { return slots[number % slot_count]; }

    /// Written by the reader: the slots that it has finished with, and above them its position in `bulk`.
    alignas(128) std::atomic<std::uint64_t> consumed;

    /// Set by whoever rings the doorbell, and cleared by the reader before it sleeps.
    alignas(128) std::atomic<std::uint32_t> reader_awake;
    std::atomic<std::uint32_t> writer_wants_room;
    std::atomic<std::uint32_t> reader_maps;         ///< It holds the writer's library memory.
    std::atomic<std::uint32_t> reader_cannot_pull;  ///< It is denied process_vm_readv.

    alignas(128) std::atomic<std::uint32_t> reference_epoch;

    /// 0, or the word of an Acknowledgement that follows the last packet. Whichever end clears it has to act on it: the
    /// writer before its next packet, or the reader once it tires of waiting.
    alignas(128) std::atomic<std::uint64_t> pending_ack;

    std::array<Slot, slot_count> slots;
    /// Longer payloads, in order. Both ends work their places out from the sizes, so there is no offset to distrust.
    alignas(128) std::array<std::byte, bulk_size> bulk;
};

/// How far one end has come. It is kept in private memory.
struct RingPosition {
    std::uint32_t slots = 0;
    std::uint32_t bulk = 0;

    /// Steps over a packet, and returns where its payload lies. `size` is at most Ring::max_payload.
    std::byte* advance(Ring& ring, std::uint32_t size) noexcept {
        Ring::Slot& slot = ring.slot(slots++);
        if (size <= Ring::slot_payload) [[likely]] {
            return slot.payload.data();
        }
        constexpr std::uint32_t line = 64;
        const std::uint32_t length = (size + line - 1) / line * line;
        if (const std::uint32_t left = Ring::bulk_size - bulk % Ring::bulk_size; length > left) bulk += left;
        std::byte* start = &ring.bulk[bulk % Ring::bulk_size];
        bulk += length;
        return start;
    }

    /// Whether a writer can be here while the reader is at `reader`.
    [[nodiscard]] bool within_reach_of(const RingPosition& reader) const noexcept {
        return slots - reader.slots <= Ring::slot_count && bulk - reader.bulk <= Ring::bulk_size;
    }
};

class RingWriter {
public:
    explicit RingWriter(Ring& ring) noexcept : ring_(ring) {}

    [[nodiscard]] Ring& ring() const noexcept { return ring_; }
    [[nodiscard]] bool corrupt() const noexcept { return corrupt_; }
    [[nodiscard]] std::uint32_t written() const noexcept { return written_.slots; }

    /// How many packets the reader has yet to finish with.
    std::uint32_t unread() noexcept {
        const std::uint64_t consumed = ring_.consumed.load();
        const RingPosition reader{static_cast<std::uint32_t>(consumed), static_cast<std::uint32_t>(consumed >> 32U)};
        if (written_.within_reach_of(reader)) {
            reader_ = reader;
        } else {
            corrupt_ = true;
        }
        return written_.slots - reader_.slots;
    }

    /// Where to put the next packet's payload, or null if the ring is full. It commits to nothing.
    std::byte* reserve(std::uint32_t size) noexcept {
        RingPosition after = written_;
        std::byte* payload = after.advance(ring_, size);
        reserved_bulk_ = after.bulk;
        if (after.within_reach_of(reader_)) [[likely]] {
            return payload;
        }
        unread();
        return after.within_reach_of(reader_) ? payload : nullptr;
    }

    /// Publishes the packet that was last reserved. `make()` gives it, and so builds it in its slot.
    template <std::invocable Make>
    void commit(Make make) noexcept {
        Ring::Slot& slot = ring_.slot(written_.slots);
        const std::uint32_t stamp = ++written_.slots;
        written_.bulk = reserved_bulk_;
        new (&slot.packet) Packet(make());
        slot.stamp.store(stamp, std::memory_order_release);
    }
    void commit(const Packet& packet) noexcept {
        commit([&packet] { return packet; });
    }

    /// Starts to fetch the next slot.
    void prefetch() const noexcept { prefetch_to_write(&ring_.slot(written_.slots)); }

    /// For a stream: now and then takes a run of free slots out of the reader's cache, in the time that one would
    /// take. It stores to them, since a prefetch leaves a line shared if this processor still has it from the last lap.
    void claim_ahead() noexcept {
        constexpr std::uint32_t run = 32;
        if (written_.slots % run != 0) return;
        const std::uint32_t end = written_.slots + 2 * run;
        if (end - reader_.slots > Ring::slot_count && unread() + 2 * run > Ring::slot_count) return;
        for (std::uint32_t number = end - run; number != end; ++number) ring_.slot(number).packet.size = 0;
    }

private:
    Ring& ring_;
    RingPosition written_;
    std::uint32_t reserved_bulk_ = 0;
    RingPosition reader_;
    bool corrupt_ = false;
};

class RingReader {
public:
    static constexpr std::uint32_t prefetched_together = 16;

    explicit RingReader(Ring& ring) noexcept : ring_(ring) {}

    [[nodiscard]] Ring& ring() const noexcept { return ring_; }
    [[nodiscard]] bool corrupt() const noexcept { return corrupt_; }

    [[nodiscard]] std::uint32_t read() const noexcept { return read_.slots; }
    /// Whether next() has a packet or a corruption to report.
    [[nodiscard]] bool changed() const noexcept { return next_->stamp.load(std::memory_order_relaxed) != old_stamp_; }

    /// Copies the next packet out and returns its payload, which lasts until release(); or null if there is none.
    const std::byte* next(Packet& packet) noexcept { return peek(packet) ? skip(packet) : nullptr; }
    /// The two halves of next().
    bool peek(Packet& packet) noexcept {
        const Ring::Slot& slot = *next_;
        const std::uint32_t stamp = slot.stamp.load(std::memory_order_acquire);
        if (stamp == old_stamp_) return false;
        packet = slot.packet;
        // The writer could change the slot, so what is checked must be the copy and never a second load.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (stamp != read_.slots + 1 || packet.size > Ring::max_payload) [[unlikely]] {
            corrupt_ = true;
            return false;
        }
        return true;
    }
    const std::byte* skip(const Packet& packet) noexcept {
        const std::byte* payload = next_->payload.data();
        if (packet.size <= Ring::slot_payload) [[likely]] {
            ++read_.slots;
        } else {
            payload = read_.advance(ring_, packet.size);
        }
        old_stamp_ += lapped_;
        if (++next_ == ring_.slots.data() + Ring::slot_count) [[unlikely]] {
            next_ = ring_.slots.data();
            old_stamp_ = read_.slots + 1 - Ring::slot_count;
            lapped_ = 1;
        }
        return payload;
    }

    /// Starts to fetch the next few slots together, if the writer has finished with them.
    void prefetch_written() const noexcept {
        const std::uint32_t last = read_.slots + prefetched_together - 1;
        if (ring_.slot(last).stamp.load(std::memory_order_relaxed) != last + 1) return;
        for (std::uint32_t number = read_.slots; number != last; ++number) __builtin_prefetch(&ring_.slot(number));
    }

    /// Takes the pending acknowledgement if every packet before it has been read, or else returns 0.
    std::uint64_t take_pending_ack() noexcept {
        std::uint64_t word = ring_.pending_ack.load(std::memory_order_acquire);
        return word != 0 && !changed() && ring_.pending_ack.compare_exchange_strong(word, 0) ? word : 0;
    }

    /// Gives what has been read back to the writer; true if that is waiting for room.
    bool release() noexcept {
        const std::uint64_t consumed = std::uint64_t{read_.bulk} << 32U | read_.slots;
        // A writer waits only behind most of a ring, so the fence that finds it is needed only now and then.
        constexpr std::uint32_t looks_per_lap = 8;
        if (read_.slots - looked_.slots < Ring::slot_count / looks_per_lap &&
            read_.bulk - looked_.bulk < Ring::bulk_size / looks_per_lap) [[likely]] {
            ring_.consumed.store(consumed, std::memory_order_release);
            return false;
        }
        looked_ = read_;
        ring_.consumed.store(consumed);
        return ring_.writer_wants_room.load() != 0 && ring_.writer_wants_room.exchange(0) != 0;
    }

private:
    Ring& ring_;
    const Ring::Slot* next_ = ring_.slots.data();
    std::uint32_t old_stamp_ = 0;  // What that slot holds until it is written.
    RingPosition read_;
    RingPosition looked_;       // Where it last looked for a waiting writer.
    std::uint32_t lapped_ = 0;  // 1 after the first lap.
    bool corrupt_ = false;
};

}  // namespace rdmx::embedded
