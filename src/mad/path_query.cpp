#include <rdmx/mad/path_query.hpp>

#include <algorithm>
#include <array>

#include "base/byte_order.hpp"
#include "mad/agent_impl.hpp"
#include "verbs/routing.hpp"

namespace rdmx::mad {
namespace {

constexpr std::string_view querying_paths = "ask the subnet administrator for paths";
constexpr std::uint16_t path_record_attribute = 0x35;

// The administration header: a key, the distance between records in units of 8 bytes, and the mask of the fields that
// count.
constexpr std::size_t stride_offset = 8;
constexpr std::size_t component_mask_offset = 12;
constexpr std::size_t records_offset = 20;
constexpr std::size_t path_count_offset = 49;

namespace component {
constexpr std::uint64_t service_id = 0x3;
constexpr std::uint64_t both_gids = 0xc;
constexpr std::uint64_t reversible = 1U << 11U;
constexpr std::uint64_t path_count = 1U << 12U;
constexpr std::uint64_t pkey = 1U << 13U;
}  // namespace component

/// The administrator is in the default partition. A full member's key is taken before a limited one's.
std::uint16_t default_partition_index(std::span<const std::uint16_t> pkeys) {
    auto found = std::ranges::find(pkeys, 0xffff);
    if (found == pkeys.end()) found = std::ranges::find(pkeys, 0x7fff);
    return found == pkeys.end() ? 0 : static_cast<std::uint16_t>(found - pkeys.begin());
}

Result<Peer> subnet_manager(DeviceImpl& device, const PortInfo& port) {
    if (port.transport != Transport::infiniband) {
        return Error(Errc::not_supported, querying_paths,
                     "only InfiniBand has one; on RoCE, cm::Id::paths() gives the path");
    }
    if (port.subnet_manager_lid == 0) {
        return Error(Errc::unreachable, querying_paths,
                     "no subnet manager has configured the port; start one, such as opensm");
    }
    RDMX_ASSIGN(const auto pkeys, device.context().platform().pkeys(device.record(), port.number));
    Peer peer{.route = {.port = port.number,
                        .lid = port.subnet_manager_lid,
                        .service_level = port.subnet_manager_service_level},
              .pkey_index = default_partition_index(pkeys)};
    if (!port.global_route_required) return peer;

    constexpr std::uint64_t administrator_guid = 0x0200'0000'0000'0002;
    RDMX_ASSIGN(const auto gids, device.gids(port.number));
    RDMX_ASSIGN(const GidEntry own, choose_gid(querying_paths, &device, gids, std::nullopt));
    Gid in_subnet = own.gid;
    store_big_endian(std::as_writable_bytes(std::span(in_subnet.bytes)), 8, administrator_guid);
    peer.route.global = {.gid = in_subnet, .source_gid_index = static_cast<std::uint8_t>(own.index)};
    return peer;
}

}  // namespace

Result<> send_path_query(Agent& agent, const PathQuery& query, std::uint32_t transaction_id) {
    RDMX_ASSIGN(const auto state, detail::Internal::use<AgentImpl>(agent, querying_paths));
    if (query.max_paths == 0 || query.max_paths > 127) {
        return Error(Errc::invalid_argument, querying_paths,
                     concat("max_paths is ", query.max_paths, ", not 1 to 127"));
    }
    if (query.port != state->port) return Error(Errc::invalid_argument, querying_paths, "the agent is of another port");
    RDMX_ASSIGN(const PortInfo port, state->device->port(query.port));
    RDMX_ASSIGN(const Peer administrator,
                query.administrator ? Result<Peer>(*query.administrator) : subnet_manager(*state->device, port));

    PathRecord wanted{.service_id = query.service_id.value_or(0),
                      .destination_gid = query.destination,
                      .source_gid = query.source.value_or(Gid{}),
                      .pkey = query.pkey.value_or(0)};
    if (!query.source) {
        RDMX_ASSIGN(const auto gids, state->device->gids(query.port));
        RDMX_ASSIGN(const GidEntry source,
                    choose_gid(querying_paths, state->device.get(), gids, std::nullopt, query.destination));
        wanted.source_gid = source.gid;
    }
    RDMX_ASSIGN(auto record, wanted.encode());
    record[path_count_offset] |= std::byte{query.max_paths};

    std::array<std::byte, records_offset + PathRecord::encoded_size> data{};
    store_big_endian(data, component_mask_offset,
                     component::both_gids | component::reversible | component::path_count |
                         (query.service_id ? component::service_id : 0) | (query.pkey ? component::pkey : 0));
    std::ranges::copy(record, data.begin() + records_offset);
    return agent.send(administrator,
                      {.management_class = Class::subnet_administration,
                       .class_version = 2,
                       .method = Method::get_table,
                       .transaction_id = transaction_id,
                       .attribute_id = path_record_attribute},
                      data);
}

Result<std::vector<PathRecord>> decode_paths(const Message& response) {
    constexpr std::uint16_t busy_status = 0x0001;
    constexpr std::uint16_t no_records_status = 0x0300;
    const auto malformed = [](std::string_view cause) { return Error(Errc::protocol_error, querying_paths, cause); };
    const Header& header = response.header;
    if (response.timed_out) return Error(Errc::timed_out, querying_paths, "it does not answer; check it with `sminfo`");
    if (header.management_class != Class::subnet_administration || header.method != Method::get_table_response ||
        header.attribute_id != path_record_attribute) {
        return malformed("the response is not a table of path records");
    }
    std::vector<PathRecord> paths;
    if (header.status == no_records_status) return paths;
    if (header.status != 0) {
        const bool busy = (header.status & busy_status) != 0;
        return Error(Errc::rejected, querying_paths,
                     concat(busy ? "it is busy, so ask again" : "it refused", " (status ", hex(header.status), ')'),
                     {.retryable = busy});
    }
    if (response.data.size() < records_offset) return malformed("the response ends within its header");

    const std::size_t stride = std::size_t{8} * load_big_endian<std::uint16_t>(response.data, stride_offset);
    auto records = std::span(response.data).subspan(records_offset);
    if (records.empty()) return paths;
    if (stride < PathRecord::encoded_size || records.size() % stride != 0) {
        return malformed(
            concat("the response has ", records.size(), " bytes of records that are ", stride, " bytes apart"));
    }
    for (; !records.empty(); records = records.subspan(stride)) {
        RDMX_ASSIGN(paths.emplace_back(), PathRecord::decode(records.first(PathRecord::encoded_size)));
    }
    return paths;
}

Result<std::vector<PathRecord>> query_paths(const Device& device, const PathQuery& query, const Wait& wait) {
    RDMX_ASSIGN(Agent agent, Agent::create(device, {.port = query.port}));
    RDMX_TRY(send_path_query(agent, query, 1));
    RDMX_ASSIGN(const Message response, agent.next(wait));
    return decode_paths(response);
}

}  // namespace rdmx::mad
