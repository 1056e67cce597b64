#include "embedded/platform.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.hpp"
#include "base/try.hpp"
#include "embedded/cm/cm_file.hpp"
#include "embedded/faults/injector.hpp"
#include "embedded/mad/mad_file.hpp"
#include "embedded/verbs/verbs_file.hpp"

namespace rdmx::embedded {

Result<std::shared_ptr<Platform>> Platform::create(Settings settings) {
    RDMX_ASSIGN(auto node, Node::create(std::move(settings)));
    return std::make_shared<Platform>(std::move(node));
}

Result<std::shared_ptr<Platform>> Platform::create(const FaultPlan& plan) {
    RDMX_ASSIGN(auto platform, create(plan.settings));
    Node& node = platform->node();
    const Node::Locked locked(node);
    node.set_faults(std::make_unique<Injector>(node, plan.seed, plan.settings.logger));
    for (const FaultRule& rule : plan.rules) node.faults()->add(rule);
    node.faults()->start();
    return platform;
}

Platform::Platform(std::shared_ptr<Node> node) noexcept
    : node_(std::move(node)), watch_fd_(node_->presence_signal().fd()) {}

Result<std::vector<discovery::DeviceRecord>> Platform::devices() {
    const Node::Locked locked(*node_);
    std::vector<discovery::DeviceRecord> found;
    if (node_->present()) {
        found.push_back(
            {.info = {"rdmx0", device_guid, device_index, node_->settings.transport, node_->settings.ports()},
             .driver = discovery::Driver::embedded,
             .driver_abi = protocol_version,
             .incarnation = node_->incarnation()});
    }
    return found;
}

bool Platform::present(const discovery::DeviceRecord& device) {
    const Node::Locked locked(*node_);
    return node_->present() && node_->incarnation() == device.incarnation;
}

bool Platform::drain_watch() {
    std::uint64_t changes = 0;
    return syscall(SYS_read, watch_fd_, &changes, sizeof changes) > 0;  // read() would be a cancellation point.
}

Result<> Platform::check(const discovery::DeviceRecord& device, std::uint8_t port, std::string_view operation) {
    if (!present(device)) return Error(Errc::device_removed, operation, "rdmx0 has been removed");
    if (!node_->settings.has_port(port))
        return Error(Errc::invalid_argument, operation, concat("rdmx0 has no port ", port));
    return {};
}

Result<std::unique_ptr<abi::DeviceFile>> Platform::open_cm() {
    RDMX_ASSIGN(Signal signal, Signal::create());
    return std::make_unique<CmFile>(node_, std::move(signal));
}

Result<std::unique_ptr<abi::DeviceFile>> Platform::open_verbs(const discovery::DeviceRecord& device) {
    RDMX_TRY(check(device, 1, "open a device"));
    RDMX_ASSIGN(Signal signal, Signal::create());
    return std::make_unique<VerbsFile>(node_, std::move(signal));
}

Result<std::unique_ptr<abi::DeviceFile>> Platform::open_mad(const discovery::DeviceRecord& device, std::uint8_t port) {
    RDMX_TRY(check(device, port, "create a management agent"));
    RDMX_ASSIGN(Signal signal, Signal::create());
    return std::make_unique<MadFile>(node_, port, std::move(signal));
}

Result<std::vector<GidEntry>> Platform::gids(const discovery::DeviceRecord& device, std::uint8_t port) {
    RDMX_TRY(check(device, port, "read a GID table"));
    const Node::Locked locked(*node_);
    return node_->gids.of_port(port);
}

Result<std::vector<std::uint16_t>> Platform::pkeys(const discovery::DeviceRecord& device, std::uint8_t port) {
    RDMX_TRY(check(device, port, "read a P_Key table"));
    const std::span table = node_->settings.pkeys(port);
    return std::vector(table.begin(), table.end());
}

}  // namespace rdmx::embedded
