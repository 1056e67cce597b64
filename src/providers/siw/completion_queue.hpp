#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "providers/native/data_path.hpp"
#include "providers/native/device.hpp"
#include "providers/siw/ring.hpp"

namespace rdmx::provider::siw {

/// The driver never completes what is posted after a connection has ended. Such requests are flushed into a second
/// queue here, which polling reads once the driver's own is empty; only that one has a lock.
class CompletionQueue final : public native::CompletionQueue {
public:
    struct Flushed {
        std::uint64_t id;
        std::uint32_t queue_pair;
        std::uint8_t opcode;
    };

    static Created<provider::CompletionQueue> make(native::Device& device, native::FailureCounts& failures,
                                                   std::uint32_t wanted, provider::CompletionChannel* channel,
                                                   std::uint32_t vector);
    CompletionQueue(native::Device& device, native::FailureCounts& failures) noexcept;

    Result<> arm(NotifyOn what) override;

    /// From any thread. False if there is no room.
    [[nodiscard]] bool add_flushed(const Flushed& flushed);
    /// Has the driver notify, if the queue is armed. `domain` is any of the device's.
    Result<> notify_if_armed(provider::ProtectionDomain& domain);

private:
    Result<> map(const siw_uresp_create_cq& reply);
    int take(int room, detail::RawCompletion* completions);
    int take_flushed(std::uint32_t count, detail::RawCompletion* completions);
    [[nodiscard]] Flushed& flushed_at(std::uint32_t count) const noexcept;
    [[nodiscard]] std::atomic_ref<std::uint32_t> armed() const noexcept;
    /// No application's id is the address of this object, which it has never seen.
    [[nodiscard]] std::uint64_t wake_id() const noexcept { return reinterpret_cast<std::uintptr_t>(this); }

    native::FailureCounts& failures_;
    Ring<siw_cqe> ring_;
    std::uint32_t taken_ = 0;

    std::mutex flushed_mutex_;
    Mapping flushed_;
    std::uint32_t flushed_taken_ = 0;
    std::atomic<std::uint32_t> flushed_waiting_{0};
};

}  // namespace rdmx::provider::siw
