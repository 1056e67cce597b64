#include "testing/mock/kernel.hpp"

#include "base/text.hpp"

namespace rdmx::testing::mock {

Kernel::Kernel(const MockOptions& options)
    : device_indexes(options.device_indexes), devices_changed(Signal::create().value()) {
    for (const MockDevice& device : options.devices) plug(device);
    devices_changed.clear();
    unseen_change = false;
}

void Kernel::plug(const MockDevice& device) {
    for (const auto& adapter : adapters) {
        if (adapter->description.name != device.name) continue;
        misuse(concat("add the device ", quote(device.name)), "there is one of that name already");
    }
    adapters.push_back(std::make_shared<Adapter>(device, adapters_added, device_indexes));
    ++adapters_added;
    unseen_change = true;
    devices_changed.raise();
}

void Kernel::unplug(std::string_view name, Removal removal) {
    const auto found = std::find_if(adapters.begin(), adapters.end(),
                                    [name](const auto& adapter) { return adapter->description.name == name; });
    if (found == adapters.end()) misuse(concat("remove the device ", quote(name)), "there is none of that name");
    const std::shared_ptr<Adapter> adapter = std::move(*found);
    adapters.erase(found);
    unseen_change = true;
    devices_changed.raise();
    if (removal == Removal::silent) return;
    for (auto& [number, id] : ids) {
        if (id.device && id.device->adapter == adapter) raise_event(*this, id, {.number = EventNumber::device_removal});
    }
}

std::pair<Session*, KernelQueuePair*> Kernel::find_queue_pair(std::uint32_t number) {
    for (Session* session : sessions) {
        for (auto& [handle, queue_pair] : session->queue_pairs) {
            if (queue_pair.number == number) return {session, &queue_pair};
        }
    }
    return {};
}

}  // namespace rdmx::testing::mock
