#include <rdmx/cm/service.hpp>

#include <rdmx/cm/event_channel.hpp>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::cm {

Result<Service> find_service(const Context& context, const Address& address, const ServiceOptions& options,
                             const Wait& wait) {
    RDMX_ASSIGN(EventChannel channel, EventChannel::create(context));
    const PortSpace space = address.family() == AddressFamily::infiniband ? PortSpace::ib : PortSpace::udp;
    RDMX_ASSIGN(Id id, channel.create_id(space, {.type = QueuePairType::datagram}));
    RDMX_TRY(id.resolve_address(address, {.source = options.source}));
    for (;;) {
        auto event = channel.next(wait);
        if (!event) return during(concat("find the service at ", address.to_string()), event.error());
        if (event->is<AddressResolved>()) RDMX_TRY(id.resolve_route());
        // A look-up does not name the asker's queue pair. The wait, or else the kernel, sets the limit.
        if (event->is<RouteResolved>()) {
            RDMX_TRY(id.connect(ExternalQueuePair{},
                                {.private_data = options.private_data, .timeout = std::chrono::milliseconds::max()}));
        }
        if (auto* found = event->get_if<ServiceResolved>()) {
            RDMX_ASSIGN(Device device, id.device());
            return Service{std::move(device), found->destination, std::move(found->private_data)};
        }
        if (const auto* failed = event->get_if<AddressError>()) return failed->error;
        if (const auto* failed = event->get_if<RouteError>()) return failed->error;
        if (const auto* closed = event->get_if<Closed>()) return closed->reason.error();
        if (event->is<DeviceRemoved>()) {
            return Error(Errc::device_removed, concat("find the service at ", address.to_string()),
                         "the device has been removed; ask again when it returns");
        }
    }
}

}  // namespace rdmx::cm
