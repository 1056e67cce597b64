#include "verbs/context_impl.hpp"

#include <algorithm>

#include "verbs/device_impl.hpp"

namespace rdmx {

Result<Context> ContextImpl::create(std::shared_ptr<discovery::Platform> platform, const provider::Chooser& chooser,
                                    const ContextSettings& settings) {
    RDMX_ASSIGN(GatePage page, GatePage::create());
    RDMX_ASSIGN(Signal always_ready, Signal::create());
    always_ready.raise();
    return detail::Internal::wrap<Context>(std::make_shared<ContextImpl>(std::move(page), std::move(always_ready),
                                                                         std::move(platform), chooser, settings));
}

ContextImpl::ContextImpl(GatePage page, Signal always_ready, std::shared_ptr<discovery::Platform> platform,
                         const provider::Chooser& chooser, const ContextSettings& settings)
    : page_(std::move(page)),
      always_ready_(std::make_shared<Signal>(std::move(always_ready))),
      platform_(std::move(platform)),
      chooser_(chooser),
      settings_(settings),
      workers_(settings.worker_threads) {}

Result<std::vector<ContextImpl::Record>> ContextImpl::list_devices() {
    const NoCancel no_cancel;
    check_devices();
    RDMX_ASSIGN(auto listed, platform_->devices());
    std::vector<Record> records;
    for (discovery::DeviceRecord& record : listed) {
        if (platform_->present(record)) records.push_back(std::make_shared<discovery::DeviceRecord>(std::move(record)));
    }
    const std::lock_guard lock(mutex_);
    known_ = records;
    return records;
}

Result<ContextImpl::Record> ContextImpl::find_device(std::optional<std::uint32_t> index, std::uint64_t guid,
                                                     const Gid& local) {
    if (auto record = match_device(index, guid, local)) return record;
    RDMX_TRY(list_devices());
    if (auto record = match_device(index, guid, local)) return record;
    return Error(Errc::device_removed, concat("find the device with GUID ", hex(guid)), "it is no longer listed");
}

ContextImpl::Record ContextImpl::match_device(std::optional<std::uint32_t> index, std::uint64_t guid,
                                              const Gid& local) {
    const auto matches = [&](const Record& record) {
        return index && record->info.index ? record->info.index == index : record->info.guid == guid;
    };
    std::vector<Record> candidates;
    {
        const std::lock_guard lock(mutex_);
        const auto first = std::ranges::find_if(known_, matches);
        if (first == known_.end()) return nullptr;
        if (std::none_of(first + 1, known_.end(), matches)) return *first;
        std::ranges::copy_if(known_, std::back_inserter(candidates), matches);
    }

    const NoCancel no_cancel;
    // GUIDs can be equal or zero, so the device that owns the local address decides. iWARP lists no addresses.
    for (const Record& record : candidates) {
        for (unsigned port = 1; port <= record->info.port_count; ++port) {
            const auto gids = platform_->gids(*record, static_cast<std::uint8_t>(port));
            if (gids && std::ranges::find(*gids, local, &GidEntry::gid) != gids->end()) return record;
        }
    }
    const auto iwarp = std::ranges::find_if(
        candidates, [](const Record& record) { return record->info.transport == Transport::iwarp; });
    return iwarp != candidates.end() ? *iwarp : candidates.front();
}

std::vector<std::shared_ptr<DeviceImpl>> ContextImpl::open_devices() {
    std::vector<std::shared_ptr<DeviceImpl>> devices;
    const std::lock_guard lock(mutex_);
    std::erase_if(open_, [](const auto& device) { return device.expired(); });
    for (const auto& known : open_) {
        if (auto device = known.lock()) devices.push_back(std::move(device));
    }
    return devices;
}

std::shared_ptr<DeviceImpl> ContextImpl::find_open(const discovery::DeviceRecord& record) {
    for (const auto& device : open_devices()) {
        if (device->record().incarnation == record.incarnation && !device->removed()) return device;
    }
    return nullptr;
}

Result<std::shared_ptr<DeviceImpl>> ContextImpl::add_open(const Record& record, provider::Opened opened) {
    RDMX_ASSIGN(GatePage page, GatePage::create());
    chooser_.apply_quirks(*record, *opened.device);
    RDMX_ASSIGN(Signal gone, Signal::create());
    auto device =
        std::make_shared<DeviceImpl>(shared_from_this(), record, std::move(opened), std::move(page), std::move(gone));
    // The sign of a removal that began before now may have been read already.
    if (!platform_->present(*record)) {
        return Error(Errc::device_removed, concat("open ", quote(device->name())), "it is being removed");
    }
    logger().log(LogLevel::info, "opened ", device->name(),
                 device->provider() == VerbsProvider::libibverbs ? " through libibverbs" : " natively");
    const std::lock_guard lock(mutex_);
    open_.push_back(device);
    return device;
}

Result<std::shared_ptr<DeviceImpl>> ContextImpl::open_device(const Record& record) {
    const NoCancel no_cancel;
    const std::lock_guard lock(opening_);
    if (auto device = find_open(*record)) return device;
    if (!platform_->present(*record)) {
        return Error(Errc::device_removed, concat("open ", quote(record->info.name)), "it has been removed");
    }
    RDMX_ASSIGN(provider::Opened opened, chooser_.open(*platform_, *record, settings_.verbs));
    return add_open(record, std::move(opened));
}

Result<std::shared_ptr<DeviceImpl>> ContextImpl::borrow_device(ibv_context* native) {
    constexpr std::string_view operation = "adopt a libibverbs context";
    if (native == nullptr) return Error(Errc::invalid_argument, operation, "the pointer is null");
    const NoCancel no_cancel;
    RDMX_ASSIGN(const auto records, list_devices());
    const std::lock_guard lock(opening_);
    RDMX_ASSIGN(provider::Opened opened, chooser_.borrow(native));
    const auto record = std::ranges::find_if(records, [&](const Record& one) { return one->info.name == opened.name; });
    if (record == records.end()) {
        return Error(Errc::no_device, operation, concat("this Context has no device ", quote(opened.name)));
    }
    if (find_open(**record)) {
        return Error(
            Errc::busy, operation,
            concat(quote(opened.name), " is open already in this Context; adopt it first, or use its native()"));
    }
    RDMX_ASSIGN(auto device, add_open(*record, std::move(opened)));
    RDMX_TRY(device->expose(DeviceImpl::ControlLock(*device), operation));
    return device;
}

void ContextImpl::check_devices() {
    const NoCancel no_cancel;
    if (!platform_->drain_watch()) return;
    {
        const std::lock_guard lock(mutex_);
        known_.clear();
    }
    const std::lock_guard lock(opening_);
    for (const auto& device : open_devices()) {
        if (!platform_->present(device->record())) device->revoke();
    }
}

void ContextImpl::route_async_events() {
    for (const auto& device : open_devices()) device->route_async_events();
}

void ContextImpl::revoke_device(const discovery::DeviceRecord& record) {
    if (const auto device = find_open(record)) device->revoke();
}

}  // namespace rdmx
