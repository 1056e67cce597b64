#include <rdmx/verbs/memory_window.hpp>

#include "verbs/memory_window_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {
namespace {

using detail::Internal;

Result<> check_binder(std::string_view operation, const MemoryRegionImpl& region, const QueuePairImpl& queue_pair) {
    if (queue_pair.parent<Resource>(0) != region.terms.domain.lock()) {
        return Error(Errc::invalid_argument, operation, "the queue pair is not in the region's protection domain");
    }
    if (queue_pair.type != QueuePairType::datagram) return {};
    return Error(Errc::invalid_argument, operation,
                 "windows need a connected queue pair, and this one is for datagrams");
}

Result<MemoryWindow> make_window(const MemoryRegion& handle, const QueuePair* connection) {
    constexpr std::string_view operation = "create a memory window";
    RDMX_ASSIGN(const auto region, Internal::use<MemoryRegionImpl>(handle, operation));
    DeviceImpl& device = region->device();
    if (!(connection != nullptr ? device.capabilities().connection_windows : device.capabilities().domain_windows)) {
        return lacks(operation, device, connection != nullptr ? "connection windows" : "domain windows");
    }
    if (!includes(region->terms.access.value_or(Access::windows), Access::windows)) {
        return Error(Errc::invalid_argument, operation, "the region was not registered with Access::windows");
    }
    std::shared_ptr<QueuePairImpl> queue_pair;
    if (connection != nullptr) {
        RDMX_ASSIGN(queue_pair, use_on<QueuePairImpl>(device, *connection, operation, "queue pair"));
        RDMX_TRY(check_binder(operation, *region, *queue_pair));
    }

    const auto domain = region->terms.domain.lock();
    std::shared_ptr<MemoryWindowImpl> window;
    const DeviceImpl::ControlLock control(device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_window(domain->domain(),
                                          queue_pair ? provider::WindowType::connection : provider::WindowType::domain);
    if (!backing) return device_error(operation, device, backing.error());
    window =
        Resource::create<MemoryWindowImpl>(control, device, {domain}, std::move(*backing), *region, queue_pair.get());
    region->add_dependant(window);
    if (queue_pair) queue_pair->add_dependant(window);
    return Internal::wrap<MemoryWindow>(std::move(window));
}

}  // namespace

Result<detail::RawSend> MemoryWindowImpl::describe_bind(std::string_view operation, const QueuePairImpl& through,
                                                        const BindOptions& options) const {
    constexpr Access writes = Access::remote_write | Access::remote_atomic;
    const auto invalid = [operation](std::string_view cause) {
        return Error(Errc::invalid_argument, operation, cause);
    };
    RDMX_TRY(check_binder(operation, *region_, through));
    if (queue_pair_ != nullptr && queue_pair_ != &through) return invalid("the window was made for another queue pair");
    if (queue_pair_ != nullptr && options.size == 0) return invalid("size is 0; close this window with Invalidate");
    const std::span<std::byte> bytes = region().bytes;
    if (options.offset > bytes.size() || options.size > bytes.size() - options.offset) {
        return invalid(
            concat(options.size, " bytes at offset ", options.offset, " go past the region's ", bytes.size()));
    }
    if (!includes(writes | Access::remote_read, options.access)) {
        return invalid("a window takes only Access::remote_read, remote_write and remote_atomic");
    }
    if ((options.access & writes) != Access::local &&
        includes(region_->terms.access.value_or(Access::local), Access::read_only)) {
        return invalid("the region is read_only, so no window can let a peer write to it");
    }
    detail::RawSend request{};
    request.id = options.id;
    request.opcode = detail::Opcode::bind_window;
    request.flags = (options.signalled ? detail::RawSend::signalled : 0) | (options.fence ? detail::RawSend::fence : 0);
    request.bind.address = reinterpret_cast<std::uintptr_t>(bytes.data()) + options.offset;
    request.bind.size = options.size;
    request.bind.access = static_cast<std::uint32_t>(options.access);
    return request;
}

Result<MemoryWindow> MemoryRegion::create_window() const { return make_window(*this, nullptr); }

Result<MemoryWindow> MemoryRegion::create_window(const QueuePair& queue_pair) const {
    return make_window(*this, &queue_pair);
}

Result<> MemoryWindow::destroy() { return destroy_handle(*this, "destroy a memory window"); }

Result<ibv_mw*> MemoryWindow::native() const { return native_of<ibv_mw>(*this); }

}  // namespace rdmx
