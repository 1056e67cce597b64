#include <rdmx/verbs/context.hpp>

#include "verbs/device_impl.hpp"

namespace rdmx {
namespace {

/// The first device with an active port; failing that, the first that opens; failing that, why the first does not.
Result<std::shared_ptr<DeviceImpl>> open_best(ContextImpl& context, std::span<const ContextImpl::Record> records) {
    auto best = context.open_device(records.front());
    for (const auto& record : records.subspan(1)) {
        if (best && (*best)->active_port()) break;
        auto next = context.open_device(record);
        if (next && (!best || (*next)->active_port())) best = std::move(next);
    }
    return best;
}

}  // namespace

using detail::Internal;

Context Device::context() const {
    const auto* state = Internal::peek<DeviceImpl>(*this);
    return state != nullptr ? Internal::wrap<Context>(state->context().shared_from_this()) : Context();
}

Backend Context::backend() const noexcept {
    const auto* state = Internal::peek<ContextImpl>(*this);
    return state != nullptr ? state->backend() : Backend::automatic;
}

Result<std::vector<DeviceInfo>> Context::devices() const {
    RDMX_ASSIGN(const auto state, Internal::use<ContextImpl>(*this, "list devices"));
    RDMX_ASSIGN(const auto records, state->list_devices());
    std::vector<DeviceInfo> devices;
    devices.reserve(records.size());
    for (const auto& record : records) devices.push_back(record->info);
    return devices;
}

Result<Device> Context::open_device(std::string_view name) const {
    const std::string operation = name.empty() ? "open a device" : concat("open ", quote(name));
    RDMX_ASSIGN(const auto state, Internal::use<ContextImpl>(*this, operation));
    RDMX_ASSIGN(const auto all, state->list_devices());
    if (all.empty()) {
        return Error(
            Errc::no_device, operation,
            state->backend() == Backend::embedded
                ? "the embedded device has been removed; open it again once it has been restored"
                : "there is no RDMA device; `rdma link add rxe0 type rxe netdev INTERFACE` adds a software one");
    }
    std::vector<ContextImpl::Record> wanted;
    std::string names;
    for (const auto& record : all) {
        if (name.empty() || record->info.name == name) wanted.push_back(record);
        names += concat(names.empty() ? "" : ", ", quote(record->info.name));
    }
    if (wanted.empty()) return Error(Errc::no_device, operation, concat("there is no such device; there is ", names));
    RDMX_ASSIGN(auto device, open_best(*state, wanted));
    return Internal::wrap<Device>(std::move(device));
}

Result<Device> Context::adopt(ibv_context* native) const {
    RDMX_ASSIGN(const auto state, Internal::use<ContextImpl>(*this, "adopt a libibverbs context"));
    RDMX_ASSIGN(auto device, state->borrow_device(native));
    return Internal::wrap<Device>(std::move(device));
}

}  // namespace rdmx
