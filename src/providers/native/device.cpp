#include "providers/native/device.hpp"

#include "abi/uverbs_ioctl.hpp"
#include "base/try.hpp"
#include "providers/attributes.hpp"

namespace rdmx::provider::native {

Result<std::unique_ptr<abi::DeviceFile>> Device::adopt_events(std::uint32_t descriptor, std::uint32_t command) {
    if (descriptor > INT32_MAX) {
        return Error(Errc::protocol_error, abi::uverbs::command_name(command), "the reply holds no descriptor");
    }
    return file_->adopt(static_cast<int>(descriptor));
}

Result<> Device::start(const DriverData& driver) {
    using abi::uverbs::GetContext;
    RDMX_ASSIGN(const auto context, abi::uverbs::execute<GetContext>(*file_, {}, driver));
    RDMX_ASSIGN(events_, adopt_events(context->async_fd, GetContext::number));
    RDMX_ASSIGN(const auto device, abi::uverbs::execute<abi::uverbs::QueryDevice>(*file_, {}));
    limits = decode_limits(*device, context->num_comp_vectors);
    capabilities = decode_capabilities(*device, transport_);
    return {};
}

Result<PortInfo> Device::query_port(std::uint8_t port) {
    ib_uverbs_query_port request{};
    request.port_num = port;
    RDMX_ASSIGN(const auto reply, abi::uverbs::execute<abi::uverbs::QueryPort>(*file_, request));
    return decode_port(*reply, port, transport_);
}

Result<std::vector<GidEntry>> Device::query_gids(std::uint8_t port) {
    if (!driver_id_) return Error(Errc::not_supported, "QUERY_GID_TABLE", "the driver's number is unknown");
    RDMX_ASSIGN(const auto table, abi::uverbs::query_gid_table(*file_, *driver_id_));
    std::vector<GidEntry> entries;
    for (const ib_uverbs_gid_entry& entry : table) {
        if (entry.port_num == port) entries.push_back(decode_gid(entry, entry.netdev_ifindex));
    }
    return entries;
}

Created<provider::ProtectionDomain> Device::create_protection_domain() {
    RDMX_ASSIGN(const auto reply, abi::uverbs::execute<abi::uverbs::AllocPd>(*file_, {}));
    return std::make_unique<ProtectionDomain>(*file_, reply->pd_handle);
}

Created<provider::MemoryRegion> Device::register_memory(provider::ProtectionDomain& domain, std::span<std::byte> memory,
                                                        Access access) {
    auto region = std::make_unique<MemoryRegion>(*file_);
    RDMX_TRY(region->create(domain, memory, access));
    return region;
}

Created<provider::CompletionChannel> Device::create_completion_channel() {
    using abi::uverbs::CreateCompChannel;
    RDMX_ASSIGN(const auto reply, abi::uverbs::execute<CreateCompChannel>(*file_, {}));
    RDMX_ASSIGN(auto events, adopt_events(reply->fd, CreateCompChannel::number));
    return std::make_unique<CompletionChannel>(std::move(events));
}

Created<provider::MemoryWindow> Device::create_window(provider::ProtectionDomain& domain, WindowType type) {
    auto window = std::make_unique<MemoryWindow>(*file_);
    RDMX_TRY(window->create(domain, type));
    return window;
}

Created<provider::XrcDomain> Device::open_xrc_domain(int fd, int flags) {
    RDMX_ASSIGN(const auto reply, abi::uverbs::execute<abi::uverbs::OpenXrcd>(
                                      *file_, {0, static_cast<std::uint32_t>(fd), static_cast<std::uint32_t>(flags)}));
    return std::make_unique<XrcDomain>(*file_, reply->xrcd_handle);
}

Created<provider::QueuePair> Device::open_xrc_target(provider::XrcDomain& domain, std::optional<std::uint32_t> number) {
    auto target = std::make_unique<QueuePair>(*file_, next_token());
    RDMX_TRY(target->open_target(domain, number));
    return target;
}

Result<std::optional<RawAsyncEvent>> Device::read_async_event() {
    ib_uverbs_async_event_desc event{};
    RDMX_ASSIGN(const bool found,
                read_record(*events_, std::as_writable_bytes(std::span(&event, 1)), "read an asynchronous event"));
    if (!found) return std::nullopt;
    return RawAsyncEvent{AsyncEventKind{event.event_type}, event.element};
}

}  // namespace rdmx::provider::native
