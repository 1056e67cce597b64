#include "checks.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/discovery/devices.hpp>
#include <rdmx/discovery/resources.hpp>
#include <rdmx/verbs/context.hpp>

#include "loopback.hpp"
#include "ports.hpp"
#include "text.hpp"

namespace rdmx::tool {
namespace {

using Findings = std::vector<Finding>;

// The library's messages give commands in backquotes, and the one that needs root is the fix.
std::string fix_in(std::string_view message, std::string_view otherwise) {
    const std::size_t start = message.rfind("`sudo ");
    if (start == std::string_view::npos) return std::string(otherwise);
    const std::string_view rest = message.substr(start + 1);
    return std::string(rest.substr(0, rest.find('`')));
}

Finding failure(const std::string& check, const std::string& device, const Error& error, std::string_view fix = "") {
    return {check, device, Verdict::failed, std::string(error.message()), fix_in(error.message(), fix)};
}

std::string shell_word(const std::string& text) {
    constexpr std::string_view harmless = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    if (text.find_first_not_of(harmless) == std::string::npos) return text;
    std::string word = "'";
    for (const char character : text) word += character == '\'' ? std::string("'\\''") : std::string{character};
    return word + '\'';
}

Finding check_backend(const Context& context) {
    std::vector<std::string> names;
    for (const DeviceInfo& device : context.devices().value()) names.push_back(device.name);
    if (context.backend() == Backend::kernel) return {"backend", "", Verdict::ok, "the kernel, with " + join(names)};
    if (!discovery::list_devices().value().empty()) {
        return {"backend", "", Verdict::warning, "the embedded device was asked for, though the kernel has devices",
                "unset RDMX_BACKEND"};
    }
    return {"backend", "", Verdict::warning,
            "the kernel has no RDMA device, so the embedded one is used, which reaches only this machine",
            "sudo rdmx link add rxe0 INTERFACE"};
}

Finding check_modules() {
    std::string missing;
    if (access("/sys/class/infiniband_verbs", F_OK) != 0) missing += " ib_uverbs";
    if (access("/sys/class/misc/rdma_cm", F_OK) != 0) missing += " rdma_ucm";
    if (missing.empty()) return {"modules", "", Verdict::ok, "ib_uverbs and rdma_ucm are loaded"};
    return {"modules", "", Verdict::failed, "not loaded:" + missing, "sudo modprobe -a" + missing};
}

// The capability counts only in the initial user namespace, whose inode is fixed.
bool may_lock_any_amount() {
    constexpr ino_t initial_namespace = 0xeffffffd;
    if (struct stat status{}; stat("/proc/self/ns/user", &status) == 0 && status.st_ino != initial_namespace)
        return false;
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

constexpr const char* raise_locked_memory = "sudo prlimit --memlock=unlimited --pid $$";

Finding check_locked_memory() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) return {"locked_memory", "", Verdict::ok, "unlimited"};
    if (may_lock_any_amount()) return {"locked_memory", "", Verdict::ok, "unlimited, by CAP_IPC_LOCK"};
    return {"locked_memory", "", Verdict::warning,
            "a process can register only " + std::to_string(limit.rlim_cur / 1024) +
                " KiB; for a service set LimitMEMLOCK=infinity, for a container --ulimit memlock=-1",
            raise_locked_memory};
}

Finding check_transfer(const Context& context, const std::string& device, const Address& address) {
    try {
        const std::string carrier = transfer_to_self(context, address);
        if (carrier != device) {
            return {"transfer", device, Verdict::warning,
                    "not tested: the kernel gives " + address.to_string() + " to " + carrier + ", which shares it"};
        }
        return {"transfer", device, Verdict::ok,
                "sent " + std::to_string(loopback_size) + " bytes to itself at " + address.to_string()};
    } catch (const Exception& error) {
        const int number = error.error().system_errno();
        const bool unlockable = error.error().code() == Errc::out_of_resources &&
                                (number == ENOMEM || number == EPERM) && context.backend() == Backend::kernel &&
                                check_locked_memory().verdict != Verdict::ok;
        return failure("transfer", device, error.error(),
                       unlockable ? raise_locked_memory : "RDMX_LOG=trace rdmx doctor");
    }
}

// The connection manager speaks through this queue pair of the kernel's. rxe leaves it failed if the link went down
// while it was sending.
std::optional<Finding> check_management(const std::string& device, const PortReport& port) {
    const auto listed = discovery::list_queue_pairs(device).value_or(std::vector<discovery::QueuePairResource>());
    if (std::ranges::none_of(listed, [&port](const discovery::QueuePairResource& pair) {
            return pair.kind == discovery::QueuePairKind::general_services && pair.state == QueuePairState::error &&
                   pair.port.value_or(port.info.number) == port.info.number;
        })) {
        return std::nullopt;
    }
    const bool software = access(("/sys/class/infiniband/" + device + "/parent").c_str(), F_OK) == 0;
    const std::string name = shell_word(device);
    return Finding{
        "management", device, Verdict::failed,
        "the kernel's management queue pair of port " + std::to_string(port.info.number) +
            " has failed, so no connection can be made until the device is made anew",
        software ? "sudo rdmx link delete " + name + " && sudo rdmx link add " + name + ' ' + shell_word(port.interface)
                 : "sudo modprobe -r DRIVER && sudo modprobe DRIVER"};
}

// True if it is ready for a transfer.
bool check_port(const std::string& device, const PortReport& port, Findings& findings) {
    const std::string label = "port " + std::to_string(port.info.number);
    const std::string interface = port.interface.empty() ? "INTERFACE" : shell_word(port.interface);
    const bool infiniband = port.info.transport == Transport::infiniband;
    if (port.info.state != PortState::active) {
        const bool unmanaged = infiniband && port.info.state == PortState::initializing;
        findings.push_back({"port", device, Verdict::warning, label + " is " + name_of(port.info.state),
                            unmanaged ? "sudo systemctl start opensm" : "sudo ip link set " + interface + " up"});
        return false;
    }
    findings.push_back({"port", device, Verdict::ok, label + " is active"});
    if (port.info.transport == Transport::unknown) {
        findings.push_back({"transfer", device, Verdict::warning,
                            "not tested: " + label +
                                " is neither InfiniBand, RoCE nor iWARP, so it has no connection manager "
                                "and no reliable queue pairs, and serves only datagrams"});
        return false;
    }
    if (port.addresses.empty() && !port.foreign_gids.empty()) {
        findings.push_back({"gids", device, Verdict::warning,
                            label + " has no address in this network namespace: its GIDs belong to another, so run "
                                    "there, as with `docker run --network host`"});
        return false;
    }
    // A RoCE port has a link-local GID even if its interface has no such address.
    if (port.addresses.empty() || port.addresses.front().is_link_local()) {
        findings.push_back({"gids", device, Verdict::warning, label + " has no IP address that is not link-local",
                            std::string(infiniband && port.interface.empty() ? "sudo modprobe ib_ipoib && " : "") +
                                "sudo ip address add ADDRESS/PREFIX dev " + interface});
        return false;
    }
    std::vector<std::string> addresses(port.addresses.size());
    std::transform(port.addresses.begin(), port.addresses.end(), addresses.begin(), std::mem_fn(&Address::to_string));
    findings.push_back({"gids", device, Verdict::ok,
                        label + ": " + std::to_string(port.gids.size() - port.foreign_gids.size()) + " in use, for " +
                            join(addresses)});
    return true;
}

void check_device(const Context& context, const std::string& name, bool can_connect, Findings& findings) {
    try {
        const Device device = context.open_device(name).value();
        findings.push_back(
            {"device", name, Verdict::ok, "opens, with the " + name_of(device.provider()) + " provider"});
        for (const PortReport& port : report_ports(device)) {
            if (!check_port(name, port, findings) || !can_connect) continue;
            const auto fault = context.backend() == Backend::kernel ? check_management(name, port) : std::nullopt;
            findings.push_back(fault ? *fault : check_transfer(context, name, port.addresses.front()));
        }
    } catch (const Exception& error) {
        findings.push_back(failure("device", name, error.error()));
    }
}

}  // namespace

std::vector<Finding> run_checks() {
    const Result<Context> context = Context::open();
    if (!context) return {failure("backend", "", context.error())};
    Findings findings{check_backend(*context)};

    // Before the modules are looked for, since this has the kernel load them if it can.
    const auto channel = cm::EventChannel::create(*context);
    if (context->backend() == Backend::kernel) {
        findings.push_back(check_modules());
        findings.push_back(check_locked_memory());
    }
    findings.push_back(channel ? Finding{"connection_manager", "", Verdict::ok, "opens"}
                               : failure("connection_manager", "", channel.error()));
    for (const DeviceInfo& device : context->devices().value()) {
        check_device(*context, device.name, channel.has_value(), findings);
    }

    // Unused ports are common, so they are only warned of, unless there is no other.
    if (std::none_of(findings.begin(), findings.end(), [](const Finding& finding) {
            return finding.check == "transfer" || finding.verdict == Verdict::failed;
        })) {
        for (Finding& finding : findings) {
            if (!finding.device.empty() && finding.verdict == Verdict::warning) finding.verdict = Verdict::failed;
        }
    }
    return findings;
}

}  // namespace rdmx::tool
