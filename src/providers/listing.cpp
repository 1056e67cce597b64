// The listings that the embedded device takes part in.

#include <rdmx/discovery/resources.hpp>

#include "base/try.hpp"
#include "discovery/netlink_resources.hpp"
#include "embedded/survey.hpp"
#include "verbs/settings.hpp"

namespace rdmx::discovery {
namespace {

template <class Resource>
Result<std::vector<Resource>> list_on_any(std::string_view device, std::vector<Resource> embedded::Survey::* part) {
    auto kernels = list_resources<Resource>(device);
    if (kernels || device != "rdmx0") return kernels;
    RDMX_ASSIGN(const ContextSettings settings, resolve_settings({}));
    RDMX_ASSIGN(const std::string fabric, resolve_fabric({}));
    RDMX_ASSIGN(embedded::Survey survey, embedded::take_survey(embedded::Rendezvous(fabric, settings.transport)));
    return std::move(survey.*part);
}

}  // namespace

Result<std::vector<IdResource>> list_ids(std::string_view device) { return list_on_any(device, &embedded::Survey::ids); }

Result<std::vector<QueuePairResource>> list_queue_pairs(std::string_view device) {
    return list_on_any(device, &embedded::Survey::queue_pairs);
}

Result<std::vector<DeviceUser>> list_users(std::string_view device) {
    return list_on_any(device, &embedded::Survey::users);
}

}  // namespace rdmx::discovery
