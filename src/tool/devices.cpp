#include <algorithm>
#include <array>
#include <memory>

#include "commands.hpp"
#include "json.hpp"
#include "ports.hpp"
#include "text.hpp"

namespace rdmx::tool {
namespace {

struct DevicesOptions {
    std::string device;
    bool json = false;
};

// A string, since JSON readers round numbers of this size.
std::string guid_text(std::uint64_t guid) {
    std::array<char, 20> text{};
    const auto group = [guid](unsigned shift) { return static_cast<unsigned>(guid >> shift & 0xffffU); };
    static_cast<void>(
        std::snprintf(text.data(), text.size(), "%04x:%04x:%04x:%04x", group(48), group(32), group(16), group(0)));
    return text.data();
}

Json limits_json(const DeviceLimits& limits) {
    Json json;
    json["max_region_size"] = limits.max_region_size;
    json["max_regions"] = limits.max_regions;
    json["max_protection_domains"] = limits.max_protection_domains;
    json["max_completion_queues"] = limits.max_completion_queues;
    json["max_completion_queue_capacity"] = limits.max_completion_queue_capacity;
    json["completion_vectors"] = limits.completion_vectors;
    json["max_queue_pairs"] = limits.max_queue_pairs;
    json["max_queue_depth"] = limits.max_queue_depth;
    json["max_slices"] = limits.max_slices;
    json["max_read_slices"] = limits.max_read_slices;
    json["max_initiator_depth"] = limits.max_initiator_depth;
    json["max_responder_resources"] = limits.max_responder_resources;
    json["max_address_handles"] = limits.max_address_handles;
    json["max_shared_receive_queues"] = limits.max_shared_receive_queues;
    json["max_shared_receive_depth"] = limits.max_shared_receive_depth;
    json["max_shared_receive_slices"] = limits.max_shared_receive_slices;
    json["max_memory_windows"] = limits.max_memory_windows;
    json["max_multicast_groups"] = limits.max_multicast_groups;
    return json;
}

Json capabilities_json(const DeviceCapabilities& can) {
    Json json;
    json["reliable_connected"] = can.reliable_connected;
    json["unreliable_connected"] = can.unreliable_connected;
    json["datagrams"] = can.datagrams;
    json["immediates"] = can.immediates;
    json["atomics"] = can.atomics;
    json["send_with_invalidate"] = can.send_with_invalidate;
    json["receiver_not_ready_retry"] = can.receiver_not_ready_retry;
    json["shared_receive_queues"] = can.shared_receive_queues;
    json["last_receive_event"] = can.last_receive_event;
    json["multicast"] = can.multicast;
    json["xrc"] = can.xrc;
    json["domain_windows"] = can.domain_windows;
    json["connection_windows"] = can.connection_windows;
    json["dma_buffers"] = can.dma_buffers;
    json["resize_completion_queue"] = can.resize_completion_queue;
    json["resize_shared_receive_queue"] = can.resize_shared_receive_queue;
    json["resize_queue_pair"] = can.resize_queue_pair;
    json["pause"] = can.pause;
    json["path_migration"] = can.path_migration;
    return json;
}

Json port_json(const PortReport& port) {
    Json json{{"number", port.info.number},
              {"state", name_of(port.info.state)},
              {"transport", name_of(port.info.transport)},
              {"mtu", static_cast<unsigned>(port.info.active_mtu)},
              {"lid", port.info.lid},
              {"interface", text_or_null(port.interface)},
              {"addresses", Json::array()},
              {"gids", Json::array()}};
    for (const Address& address : port.addresses) json["addresses"].push_back(address.to_string());
    for (const GidEntry& entry : port.gids) {
        const bool foreign = std::ranges::count(port.foreign_gids, entry.index) != 0;
        json["gids"].push_back({{"index", entry.index},
                                {"gid", entry.gid.to_string()},
                                {"type", name_of(entry.type)},
                                {"interface", text_or_null(foreign ? "" : interface_name(entry.interface_index))},
                                {"other_namespace", foreign}});
    }
    return json;
}

Json device_json(const Context& context, const DeviceInfo& info) {
    Json json{{"name", info.name},
              {"guid", guid_text(info.guid)},
              {"index", or_null(info.index)},
              {"transport", name_of(info.transport)}};
    try {
        const Device device = context.open_device(info.name).value();
        const std::vector<PortReport> ports = report_ports(device);
        json["provider"] = name_of(device.provider());
        json["ports"] = Json::array();
        for (const PortReport& port : ports) json["ports"].push_back(port_json(port));
        json["limits"] = limits_json(device.limits());
        json["capabilities"] = capabilities_json(device.capabilities());
    } catch (const Exception& error) {
        json["error"] = error.what();
    }
    return json;
}

void print_port(const Json& port) {
    print_line("  port " + cell(port["number"]) + ": " + cell(port["state"]) + ", mtu " + cell(port["mtu"]) +
               (port["lid"] == 0 ? "" : ", lid " + cell(port["lid"])) + ", interface " + cell(port["interface"]));
    std::vector<Row> rows;
    for (const Json& address : port["addresses"]) rows.push_back({"address", cell(address)});
    for (const Json& gid : port["gids"]) {
        rows.push_back({"gid " + cell(gid["index"]), cell(gid["gid"]), cell(gid["type"]),
                        gid["other_namespace"].get<bool>() ? "in another network namespace" : cell(gid["interface"])});
    }
    print_table(rows, "    ");
}

void print_device(const Json& device, Backend backend) {
    print_line(cell(device["name"]) + ": " + cell(device["transport"]) + ", guid " + cell(device["guid"]) + ", " +
               name_of(backend) + " back end" +
               (device.contains("provider") ? ", " + cell(device["provider"]) + " provider" : ""));
    if (device.contains("error")) {
        print_line("  error: " + cell(device["error"]));
        return;
    }
    for (const Json& port : device["ports"]) print_port(port);
    std::vector<std::string> capabilities;
    for (const auto& item : device["capabilities"].items()) {
        if (item.value().get<bool>()) capabilities.push_back(item.key());
    }
    print_line("  capabilities: " + join(capabilities));
    print_line("  limits:");
    std::vector<Row> rows;
    for (const auto& item : device["limits"].items()) rows.push_back({item.key(), cell(item.value())});
    print_table(rows, "    ");
}

void show_devices(const DevicesOptions& options) {
    const Context context = Context::open().value();
    Json devices = Json::array();
    bool all_opened = true;
    for (const DeviceInfo& info : context.devices().value()) {
        if (!options.device.empty() && info.name != options.device) continue;
        devices.push_back(device_json(context, info));
        all_opened = all_opened && !devices.back().contains("error");
    }
    // For its error, which names the devices that there are.
    if (devices.empty()) context.open_device(options.device).value();

    if (options.json) {
        print_json({{"backend", name_of(context.backend())}, {"devices", devices}});
    } else {
        for (const Json& device : devices) print_device(device, context.backend());
    }
    if (!all_opened) throw CLI::RuntimeError();
}

}  // namespace

void add_devices_command(CLI::App& tool) {
    const auto options = std::make_shared<DevicesOptions>();
    CLI::App* command = tool.add_subcommand("devices", "Show devices with their ports, addresses, GIDs and limits");
    command->add_option("device", options->device, "Only this device");
    command->add_flag("--json", options->json, json_help);
    command->callback([options] { show_devices(*options); });
}

}  // namespace rdmx::tool
