#include <map>
#include <memory>

#include <rdmx/discovery/devices.hpp>
#include <rdmx/discovery/resources.hpp>

#include "commands.hpp"
#include "json.hpp"
#include "text.hpp"

namespace rdmx::tool {
namespace {

using discovery::IdResource;
using discovery::IdState;
using discovery::QueuePairResource;

constexpr const char* embedded_device = "rdmx0";

struct ConnectionsOptions {
    std::string device;
    bool listening = false;
    bool json = false;
};

/// An id, a queue pair, or an id with its queue pair.
struct Connection {
    std::string device;
    std::optional<IdResource> id;
    std::optional<QueuePairResource> queue_pair;

    [[nodiscard]] const discovery::Owner& owner() const { return id ? id->owner : queue_pair->owner; }
};

std::string port_space_name(PortSpace space) {
    switch (static_cast<unsigned>(space)) {
        case 0x0002: return "ipoib";
        case 0x0106: return "tcp";
        case 0x0111: return "udp";
        case 0x013f: return "ib";
        default: return "unknown";
    }
}

Json address_json(const Address& address) {
    return address.family() == AddressFamily::none ? Json() : Json(address.to_string());
}

void pair_up(const std::string& device, const std::vector<QueuePairResource>& queue_pairs,
             const std::vector<IdResource>& ids, std::vector<Connection>& connections) {
    std::map<std::uint32_t, QueuePairResource> unclaimed;
    for (const QueuePairResource& queue_pair : queue_pairs) {
        // Every port has these, for the kernel's management traffic.
        if (queue_pair.kind <= discovery::QueuePairKind::general_services) continue;
        unclaimed.emplace(queue_pair.number, queue_pair);
    }
    const auto all = unclaimed;
    for (const IdResource& id : ids) {
        const auto found = id.queue_pair ? all.find(*id.queue_pair) : all.end();
        connections.push_back({device, id, found != all.end() ? std::optional(found->second) : std::nullopt});
        if (id.queue_pair) unclaimed.erase(*id.queue_pair);
    }
    for (const auto& entry : unclaimed) connections.push_back({device, std::nullopt, entry.second});
}

void add_connections_of(const std::string& device, std::vector<Connection>& connections) {
    if (device != embedded_device) {
        const auto queue_pairs = discovery::list_queue_pairs(device).value();
        return pair_up(device, queue_pairs, discovery::list_ids(device).value(), connections);
    }
    const discovery::EmbeddedResources held = discovery::list_embedded_resources().value();
    pair_up(device, held.queue_pairs, held.ids, connections);
    for (const discovery::Owner& owner : held.silent) {
        complain(name_of(owner) + " is stopped or does not answer, so its connections are missing");
    }
}

std::vector<Connection> find_connections(const ConnectionsOptions& options) {
    std::vector<Connection> connections;
    if (!options.device.empty()) {
        add_connections_of(options.device, connections);
    } else {
        const std::vector<DeviceInfo> devices = discovery::list_devices().value();
        for (const DeviceInfo& device : devices) {
            try {
                add_connections_of(device.name, connections);
            } catch (const Exception& error) {
                if (error.code() != Errc::no_device) throw;  // Else it went after it was listed.
            }
        }
        add_connections_of(embedded_device, connections);
    }
    if (options.listening) {
        std::erase_if(connections,
                      [](const Connection& one) { return !one.id || one.id->state != IdState::listening; });
    }
    return connections;
}

Json connection_json(const Connection& connection) {
    const auto& id = connection.id;
    const auto& queue_pair = connection.queue_pair;
    Json json{{"device", connection.device},
              {"port", or_null(id ? id->port : queue_pair->port)},
              {"port_space", id ? Json(port_space_name(id->port_space)) : Json()},
              {"state", id ? Json(to_string(id->state)) : Json()},
              {"local", id ? address_json(id->local) : Json()},
              {"peer", id ? address_json(id->peer) : Json()},
              {"queue_pair", nullptr},
              {"owner",
               {{"kernel", connection.owner().kernel},
                {"pid", or_null(connection.owner().process)},
                {"name", connection.owner().name}}}};
    if (queue_pair) {
        json["queue_pair"] = {
            {"number", queue_pair->number},
            {"type", to_string(queue_pair->kind)},
            {"state", to_string(queue_pair->state)},
            {"peer_number", or_null(queue_pair->peer_number)},
            {"stall", queue_pair->stall != discovery::Stall::none ? Json(to_string(queue_pair->stall)) : Json()}};
    }
    return json;
}

void show_connections(const ConnectionsOptions& options) {
    Json list = Json::array();
    std::vector<Row> rows{
        {"DEVICE", "SPACE", "STATE", "LOCAL", "PEER", "QP", "QP-STATE", "PEER-QP", "PROCESS", "STALL"}};
    for (const Connection& connection : find_connections(options)) {
        Json json = connection_json(connection);
        Json queue_pair = json["queue_pair"];
        rows.push_back({connection.device, cell(json["port_space"]), cell(json["state"]), cell(json["local"]),
                        cell(json["peer"]), cell(queue_pair["number"]), cell(queue_pair["state"]),
                        cell(queue_pair["peer_number"]), name_of(connection.owner()), cell(queue_pair["stall"])});
        list.push_back(std::move(json));
    }
    if (options.json) {
        print_json({{"connections", list}});
    } else {
        print_table(rows);
    }
}

}  // namespace

void add_connections_command(CLI::App& tool) {
    const auto options = std::make_shared<ConnectionsOptions>();
    CLI::App* command =
        tool.add_subcommand("connections", "Show the listeners, connections and queue pairs of all processes");
    command->add_option("device", options->device, "Only on this device");
    command->add_flag("-l,--listening", options->listening, "Only listeners");
    command->add_flag("--json", options->json, json_help);
    command->callback([options] { show_connections(*options); });
}

}  // namespace rdmx::tool
