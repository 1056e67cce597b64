#pragma once

#include "providers/libibverbs/objects.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include "base/polling.hpp"

namespace rdmx::provider::libibverbs {

enum class Ownership : bool { owned, borrowed };

class Device final : public provider::Device, provider::Device::Native {
public:
    Device(const Library& library, ibv_context* context, Ownership ownership) noexcept
        : library_(library), context_(context), ownership_(ownership) {}
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    ~Device() override;

    /// Fills `limits` and `capabilities`.
    Result<> start();

    Result<PortInfo> query_port(std::uint8_t port) override;
    Result<std::vector<GidEntry>> query_gids(std::uint8_t port) override;

    Created<provider::ProtectionDomain> create_protection_domain() override;
    Created<provider::MemoryRegion> register_memory(provider::ProtectionDomain& domain, std::span<std::byte> memory,
                                                    Access access) override;
    Created<provider::AddressHandle> create_address_handle(provider::ProtectionDomain& domain,
                                                           const Route& route) override;
    Created<provider::CompletionChannel> create_completion_channel() override;
    Created<provider::CompletionQueue> create_completion_queue(std::uint32_t capacity,
                                                               provider::CompletionChannel* channel,
                                                               std::uint32_t vector) override;
    Created<provider::QueuePair> create_queue_pair(const QueuePairRequest& request) override;
    Created<provider::SharedReceiveQueue> create_shared_receive_queue(
        const SharedReceiveQueueRequest& request) override;
    Created<provider::MemoryWindow> create_window(provider::ProtectionDomain& domain, WindowType type) override;
    Created<provider::MemoryRegion> register_dma_buffer(provider::ProtectionDomain& domain, int fd,
                                                        std::uint64_t offset, std::span<std::byte> addresses,
                                                        Access access) override;
    Created<provider::XrcDomain> open_xrc_domain(int fd, int flags) override;
    Created<provider::QueuePair> open_xrc_target(provider::XrcDomain& domain,
                                                 std::optional<std::uint32_t> number) override;

    [[nodiscard]] int async_fd() const noexcept override { return silence_ ? silence_->fd() : context_->async_fd; }
    Result<std::optional<RawAsyncEvent>> read_async_event() override;

    [[nodiscard]] provider::Device::Native* native() noexcept override { return this; }

private:
    [[nodiscard]] void* context() const noexcept override { return context_; }
    Created<provider::ProtectionDomain> adopt_protection_domain(void* object) override;
    Created<provider::CompletionQueue> adopt_completion_queue(void* object) override;
    Created<provider::MemoryRegion> adopt_memory_region(void* object, provider::ProtectionDomain& domain) override;
    Created<provider::SharedReceiveQueue> adopt_shared_receive_queue(void* object,
                                                                     provider::ProtectionDomain& domain) override;
    Created<provider::QueuePair> adopt_queue_pair(void* object, const QueuePairRequest& parents) override;

    [[nodiscard]] Transport transport() const noexcept;

    [[nodiscard]] std::unique_ptr<CompletionQueue> wrap(ibv_cq* queue) const;
    [[nodiscard]] std::unique_ptr<SharedReceiveQueue> wrap(ibv_srq* queue, const ibv_srq_attr& granted) const;
    [[nodiscard]] std::unique_ptr<QueuePair> wrap(ibv_qp* pair, const ibv_qp_cap& granted) const;

    Library library_;
    ibv_context* context_;
    Ownership ownership_;
    std::uint32_t vendor_ = 0;
    /// Never raised. It stands in for the event descriptor of a borrowed context, which the application may be blocked
    /// on: reading that would take its events, and making it non-blocking would fail its reads.
    std::optional<Signal> silence_;
};

}  // namespace rdmx::provider::libibverbs

#endif
