#include <memory>

#include <rdmx/discovery/devices.hpp>
#include <rdmx/discovery/resources.hpp>

#include "commands.hpp"
#include "text.hpp"

namespace rdmx::tool {
namespace {

struct EndpointOptions {
    std::string device;
    std::string interface;
    std::string type = "rxe";
};

void delete_after_naming_users(const std::string& device) {
    // The wait cannot be interrupted, and the kernel stops listing the users once it has begun.
    std::vector<std::string> names;
    for (const auto& user : discovery::list_users(device).value_or(std::vector<discovery::DeviceUser>())) {
        names.push_back(name_of(user.owner));
    }
    if (!names.empty()) complain("deleting " + device + " waits until these have closed it: " + join(names));
    discovery::delete_link(device).value();
}

}  // namespace

void add_link_command(CLI::App& tool) {
    const auto options = std::make_shared<EndpointOptions>();
    CLI::App* command = tool.add_subcommand("link", "Add or delete a software device (needs root)");
    command->require_subcommand(1);

    CLI::App* add = command->add_subcommand("add", "Add a software device on a network interface");
    add->add_option("device", options->device, "Its name, such as rxe0")->required();
    add->add_option("interface", options->interface, "The network interface, such as eth0")->required();
    add->add_option("--type", options->type, "Soft-RoCE (the default) or software iWARP")
        ->check(CLI::IsMember({"rxe", "siw"}));
    add->callback([options] {
        const auto type = options->type == "rxe" ? discovery::LinkType::rxe : discovery::LinkType::siw;
        discovery::add_link(options->device, type, options->interface).value();
    });

    CLI::App* remove = command->add_subcommand("delete", "Delete a software device, once every process has closed it");
    remove->add_option("device", options->device, "Its name")->required();
    remove->callback([options] { delete_after_naming_users(options->device); });
}

}  // namespace rdmx::tool
