#include "providers/rxe/device.hpp"

#include <rdma/ib_user_ioctl_verbs.h>

#include "abi/rxe.hpp"
#include "base/try.hpp"
#include "providers/rxe/queues.hpp"

namespace rdmx::provider::rxe {
namespace {

class SoftRoce final : public native::Device {
public:
    explicit SoftRoce(std::unique_ptr<abi::DeviceFile> file) noexcept
        : native::Device(std::move(file), Transport::roce, RDMA_DRIVER_RXE) {}

    Created<AddressHandle> create_address_handle(ProtectionDomain& domain, const Route& route) override {
        auto handle = std::make_unique<native::AddressHandle>(file());
        abi::rxe::AddressHandleReply reply{};
        RDMX_TRY(handle->create(domain, route, native::DriverData::into(reply)));
        // A number and not a pointer, so that a request which outlives its handle cannot fault.
        handle->address = reinterpret_cast<void*>(std::uintptr_t{reply.number});
        Result<> numbered;
        if (reply.number == 0) {
            numbered = Error(Errc::not_supported, "CREATE_AH",
                             "rxe numbers its address handles only from Linux 5.16; set RDMX_VERBS=libibverbs");
        }
        return native::finish<AddressHandle>(std::move(handle), numbered);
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
    auto device = std::make_unique<SoftRoce>(std::move(file));
    RDMX_TRY(device->start());
    device->capabilities.resize_completion_queue = true;
    return device;
}

}  // namespace rdmx::provider::rxe
