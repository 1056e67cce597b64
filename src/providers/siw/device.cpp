#include "providers/siw/device.hpp"

#include <rdma/ib_user_ioctl_verbs.h>

#include <cerrno>

#include "base/errors.hpp"
#include "providers/siw/queue_pair.hpp"

namespace rdmx::provider::siw {
namespace {

class SoftIwarp final : public native::Device {
public:
    explicit SoftIwarp(std::unique_ptr<abi::DeviceFile> file) noexcept
        : native::Device(std::move(file), Transport::iwarp, RDMA_DRIVER_SIW) {}

    Created<MemoryRegion> register_memory(ProtectionDomain& domain, std::span<std::byte> memory,
                                          Access access) override {
        auto region = std::make_unique<native::MemoryRegion>(file());
        const siw_ureq_reg_mr request{};
        siw_uresp_reg_mr reply{};
        RDMX_TRY(region->create(domain, memory, access, native::DriverData::both(request, reply)));
        return region;
    }

    Created<AddressHandle> create_address_handle(ProtectionDomain& /*domain*/, const Route& /*route*/) override {
        return errno_error("CREATE_AH", EOPNOTSUPP);
    }

    Created<provider::CompletionQueue> create_completion_queue(std::uint32_t capacity, CompletionChannel* channel,
                                                               std::uint32_t vector) override {
        return CompletionQueue::make(*this, failures_, capacity, channel, vector);
    }

    Created<provider::QueuePair> create_queue_pair(const QueuePairRequest& request) override {
        return QueuePair::make(*this, failures_, request);
    }

    Created<provider::SharedReceiveQueue> create_shared_receive_queue(
        const SharedReceiveQueueRequest& request) override {
        return SharedReceiveQueue::make(*this, request);
    }

private:
    native::FailureCounts failures_;
};

}  // namespace

Created<Device> open(std::unique_ptr<abi::DeviceFile> file) {
    auto device = std::make_unique<SoftIwarp>(std::move(file));
    siw_uresp_alloc_ctx reply{};
    RDMX_TRY(device->start(native::DriverData::into(reply)));
    return device;
}

}  // namespace rdmx::provider::siw
