#pragma once

#include <cstddef>
#include <span>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/address_handle.hpp>
#include <rdmx/verbs/completion_queue.hpp>
#include <rdmx/verbs/memory_region.hpp>
#include <rdmx/verbs/queue_pair.hpp>
#include <rdmx/verbs/queue_pair_pool.hpp>
#include <rdmx/verbs/shared_receive_queue.hpp>

struct ibv_pd;

namespace rdmx {

/// A protection domain (PD, `ibv_pd`), which groups the regions, queue pairs and address handles that may be used
/// together. It is thread-safe, and those objects keep it alive.
///
/// Two other classes are called domains. Domain wraps one PD and adds the buffer pools that a Connection needs.
/// XrcDomain is a separate verbs object, which groups XRC targets and SRQs and registers no memory.
class RDMX_API ProtectionDomain : public Handle {
public:
    ProtectionDomain() noexcept = default;

    /// Allocates zeroed, page-aligned memory and registers it.
    [[nodiscard]] Result<MemoryRegion> allocate(std::size_t size, Access access = Access::local) const;
    /// Registers the application's memory (`ibv_reg_mr`), which must outlive the region.
    [[nodiscard]] Result<MemoryRegion> register_memory(std::span<std::byte> memory,
                                                       Access access = Access::local) const;
    /// The same, with Access::read_only implied.
    [[nodiscard]] Result<MemoryRegion> register_read_only(std::span<const std::byte> memory,
                                                          Access access = Access::local) const;
    /// Registers a part of a dma-buf, such as a GPU's memory; `fd` may be closed afterwards. The region's bytes() are
    /// addresses for the device alone, and must not be read or written.
    [[nodiscard]] Result<MemoryRegion> register_dma_buffer(int fd, std::uint64_t offset, std::size_t size,
                                                           Access access = Access::local) const;

    [[nodiscard]] Result<SharedReceiveQueue> create_shared_receive_queue(
        const SharedReceiveQueueOptions& options = {}) const;

    /// Creates a queue pair whose sends and receives both complete on `completions`.
    [[nodiscard]] Result<QueuePair> create_queue_pair(const CompletionQueue& completions,
                                                      const QueuePairOptions& options = {}) const;
    [[nodiscard]] Result<QueuePair> create_queue_pair(const CompletionQueue& send_completions,
                                                      const CompletionQueue& receive_completions,
                                                      const QueuePairOptions& options = {}) const;

    /// Creates a pool of queue pairs. Call it on the thread that polls the completion queues, or while no thread does.
    [[nodiscard]] Result<QueuePairPool> create_queue_pair_pool(const CompletionQueue& completions,
                                                               const QueuePairPoolOptions& options = {}) const;
    [[nodiscard]] Result<QueuePairPool> create_queue_pair_pool(const CompletionQueue& send_completions,
                                                               const CompletionQueue& receive_completions,
                                                               const QueuePairPoolOptions& options = {}) const;

    /// Creates an address handle (`ibv_create_ah`). On RoCE the kernel first resolves the neighbour's MAC address,
    /// which can take a second if the neighbour does not answer.
    [[nodiscard]] Result<AddressHandle> create_address_handle(const Destination& destination) const;

    /// Destroys the domain now, or fails with Errc::busy while anything made from it exists.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_pd*> native() const;
    /// Takes ownership of an MR that was created on native(). If the call fails, the caller still owns it.
    [[nodiscard]] Result<MemoryRegion> adopt(ibv_mr* native) const;
    /// The same for an SRQ, which must not be an XRC SRQ.
    [[nodiscard]] Result<SharedReceiveQueue> adopt(ibv_srq* native) const;
    /// The same for a QP. The queues must be the ones that it was created with.
    [[nodiscard]] Result<QueuePair> adopt(ibv_qp* native, const CompletionQueue& send_completions,
                                          const CompletionQueue& receive_completions,
                                          const SharedReceiveQueue* shared_receive_queue = nullptr) const;
};

}  // namespace rdmx
