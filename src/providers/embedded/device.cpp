#include "providers/embedded/device.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/errors.hpp"
#include "base/try.hpp"
#include "embedded/node.hpp"
#include "providers/native/data_path.hpp"
#include "providers/native/device.hpp"
#include "verbs/wire.hpp"

// The device is in this process, so the data path calls it directly where a kernel driver would have rings.
namespace rdmx::provider::embedded {
namespace {

namespace device = rdmx::embedded;
using native::DriverData;

Error explain_route(const Error& error) {
    if (error.system_errno() != ENETUNREACH) return error;
    return explained(error, Errc::unreachable, error.operation(),
                     "the GID is not one of this host's IP addresses, and the embedded device reaches no other; if the "
                     "peer is on this host, give both the same RDMX_TRANSPORT; between hosts, set up "
                     "Soft-RoCE on both with `modprobe rdma_rxe` and `rdma link add rxe0 type rxe netdev INTERFACE`");
}

class DirectCompletionQueue final : public native::CompletionQueue {
public:
    DirectCompletionQueue(native::Device& owner, device::Node& node) noexcept
        : native::CompletionQueue(owner.file(), owner.next_token()), node_(node) {
        poll = {node.settings.habits.poisoned_completions ? native::Thunk<&DirectCompletionQueue::take_poisoned>::call
                                                          : native::Thunk<&DirectCompletionQueue::take>::call,
                this};
    }

    Result<> start(std::uint32_t wanted, provider::CompletionChannel* channel, std::uint32_t vector) {
        std::uint64_t address = 0;
        RDMX_TRY(create(wanted, channel, vector, DriverData::into(address)));
        queue_ = reinterpret_cast<device::CompletionQueue*>(address);
        return {};
    }

    Result<> resize(std::uint32_t wanted) override { return request_resize(wanted, {}); }

private:
    int take(int most, detail::RawCompletion* completions) { return node_.poll(*queue_, most, completions); }
    int take_poisoned(int most, detail::RawCompletion* completions) {
        return node_.poll_with_poison(*queue_, most, completions);
    }

    device::Node& node_;
    device::CompletionQueue* queue_ = nullptr;
};

class DirectQueuePair final : public native::QueuePair {
public:
    DirectQueuePair(native::Device& owner, device::Node& node) noexcept
        : native::QueuePair(owner.file(), owner.next_token()), node_(node) {
        post_send = {native::Thunk<&DirectQueuePair::post<detail::RawSend>>::call, this};
        post_receive = {native::Thunk<&DirectQueuePair::post<detail::RawReceive>>::call, this};
    }

    Result<> start(const QueuePairRequest& request) {
        std::uint64_t address = 0;
        RDMX_TRY(create(request, DriverData::into(address)));
        queue_pair_ = reinterpret_cast<device::QueuePair*>(address);
        return {};
    }

    Result<> apply(const wire::Change& change) override {
        const Result<> outcome = native::QueuePair::apply(change);
        return outcome ? outcome : explain_route(outcome.error());
    }

    Result<> resize(std::uint32_t send_depth, std::uint32_t receive_depth) override {
        ib_uverbs_modify_qp request{};
        request.qp_handle = handle();
        request.attr_mask = wire::mask::capacity;
        const std::uint64_t depths = std::uint64_t{send_depth} << 32U | receive_depth;
        RDMX_TRY(abi::uverbs::execute<abi::uverbs::ModifyQp>(file(), request,
                                                             {.request = std::as_bytes(std::span(&depths, 1))}));
        capacity.send_depth = send_depth;
        capacity.receive_depth = receive_depth;
        return {};
    }

    bool awaits_living_peer() override {
        const device::Node::Locked locked(node_);
        return queue_pair_->requester.awaits_living_peer();
    }

private:
    template <class Request>
    int post(Request* first, Request** refused) {
        return node_.post(*queue_pair_, first, refused);
    }

    device::Node& node_;
    device::QueuePair* queue_pair_ = nullptr;
};

class DirectSharedQueue final : public native::SharedReceiveQueue {
public:
    DirectSharedQueue(native::Device& owner, device::Node& node) noexcept
        : native::SharedReceiveQueue(owner.file(), owner.next_token()), node_(node) {
        post = {native::Thunk<&DirectSharedQueue::receive>::call, this};
    }

    Result<> start(const SharedReceiveQueueRequest& request) {
        std::uint64_t address = 0;
        RDMX_TRY(create(request, DriverData::into(address)));
        queue_ = reinterpret_cast<device::SharedReceiveQueue*>(address);
        return {};
    }

    Result<> resize(std::uint32_t wanted) override {
        RDMX_TRY(request_resize(wanted, {}));
        depth = wanted;
        return {};
    }

private:
    int receive(detail::RawReceive* first, detail::RawReceive** refused) { return node_.post(*queue_, first, refused); }

    device::Node& node_;
    device::SharedReceiveQueue* queue_ = nullptr;
};

/// The device reaches a dma-buf through a mapping, so any file that can be mapped will do.
class MappedRegion final : public native::MemoryRegion {
public:
    using native::MemoryRegion::MemoryRegion;

    Result<> start(provider::ProtectionDomain& domain, int fd, std::uint64_t offset, std::span<std::byte> addresses,
                   Access access) {
        constexpr std::string_view operation = "map a dma-buf";
        struct stat status{};
        if (fstat(fd, &status) != 0) return errno_error(operation, errno);
        if (offset + addresses.size() > static_cast<std::uint64_t>(status.st_size))
            return errno_error(operation, EINVAL);
        const std::uint64_t lead = offset % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
        RDMX_ASSIGN(mapping_, Mapping::shared(fd, offset - lead, lead + addresses.size()));
        return create(domain, mapping_.bytes().subspan(lead, addresses.size()), access, {}, addresses.data());
    }

private:
    Mapping mapping_;
};

class DirectDevice final : public native::Device {
public:
    DirectDevice(std::unique_ptr<abi::DeviceFile> file, Transport transport) noexcept
        : native::Device(std::move(file), transport, std::nullopt) {}

    Result<> attach() {
        std::uint64_t address = 0;
        RDMX_TRY(start(DriverData::into(address)));
        node_ = reinterpret_cast<device::Node*>(address);
        capabilities.dma_buffers = capabilities.resize_completion_queue = capabilities.resize_queue_pair = true;
        return {};
    }

    Result<Mapping> allocate(std::size_t size) override { return node_->allocate(size); }

    Created<MemoryRegion> register_memory(ProtectionDomain& domain, std::span<std::byte> memory,
                                          Access access) override {
        const std::uint64_t library_offset = node_->claim(memory.data());
        auto region = std::make_unique<native::MemoryRegion>(file());
        RDMX_TRY(region->create(domain, memory, access, {.request = std::as_bytes(std::span(&library_offset, 1))}));
        return region;
    }

    Created<AddressHandle> create_address_handle(ProtectionDomain& domain, const Route& route) override {
        auto handle = std::make_unique<native::AddressHandle>(file());
        if (const Result<> created = handle->create(domain, route); !created) return explain_route(created.error());
        // A number and not a pointer, so that a request which outlives its handle cannot fault.
        handle->address = reinterpret_cast<void*>(std::uintptr_t{handle->handle()} + 1);
        return handle;
    }

    Created<CompletionQueue> create_completion_queue(std::uint32_t capacity, CompletionChannel* channel,
                                                     std::uint32_t vector) override {
        auto queue = std::make_unique<DirectCompletionQueue>(*this, *node_);
        RDMX_TRY(queue->start(capacity, channel, vector));
        return queue;
    }

    Created<QueuePair> create_queue_pair(const QueuePairRequest& request) override {
        auto queue_pair = std::make_unique<DirectQueuePair>(*this, *node_);
        RDMX_TRY(queue_pair->start(request));
        return queue_pair;
    }

    Created<SharedReceiveQueue> create_shared_receive_queue(const SharedReceiveQueueRequest& request) override {
        auto queue = std::make_unique<DirectSharedQueue>(*this, *node_);
        RDMX_TRY(queue->start(request));
        return queue;
    }

    Created<MemoryRegion> register_dma_buffer(ProtectionDomain& domain, int fd, std::uint64_t offset,
                                              std::span<std::byte> addresses, Access access) override {
        auto region = std::make_unique<MappedRegion>(file());
        RDMX_TRY(region->start(domain, fd, offset, addresses, access));
        return region;
    }

private:
    device::Node* node_ = nullptr;
};

}  // namespace

Created<Device> open(std::unique_ptr<abi::DeviceFile> file, Transport transport) {
    auto opened = std::make_unique<DirectDevice>(std::move(file), transport);
    RDMX_TRY(opened->attach());
    return opened;
}

}  // namespace rdmx::provider::embedded
