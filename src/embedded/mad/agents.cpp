#include "embedded/mad/agents.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <endian.h>
#include <bit>
#include "base/byte_order.hpp"
#include "base/text.hpp"
#include "embedded/mad/administrator.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::size_t mad_size = 256;
constexpr std::size_t mad_header_size = 24;
constexpr std::size_t shortest_segmented_mad = 40;
constexpr std::size_t longest_mad = (std::size_t{16} << 20U) + mad_size;
constexpr std::size_t transaction_at = 8;
constexpr std::size_t most_agents = 1024;
constexpr std::uint8_t communication_class = 7;

std::uint8_t mad_octet(std::span<const std::byte> message, std::size_t offset) {
    return load_big_endian<std::uint8_t>(message, offset);
}
std::uint64_t transaction_of(const MadRecord& record) {
    return load_big_endian<std::uint64_t>(record.message, transaction_at);
}
bool is_mad_response(const MadRecord& record) {
    constexpr std::uint8_t trap_repress = 7;
    return mad_octet(record.message, 3) >= 0x80 || mad_octet(record.message, 3) == trap_repress;
}

std::string service_key(std::uint8_t port, std::uint8_t management_class, std::uint8_t version, std::uint32_t oui,
                        unsigned method) {
    const bool has_oui = management_class >= 0x30 && management_class <= 0x4f;
    return concat('a', port, '.', management_class, '.', version, '.', has_oui ? oui & 0xFF'FFFFU : 0, '.', method);
}

std::string service_key(std::uint8_t port, std::span<const std::byte> message) {
    return service_key(port, mad_octet(message, 1), mad_octet(message, 2), load_big_endian<std::uint32_t>(message, 36),
                       mad_octet(message, 3));
}

/// This node, unless another serves it.
std::uint32_t server_of(Fabric& fabric, std::string_view service) {
    const auto others = fabric.directory().others(fabric.key_of(service));
    return others && !others->empty() ? others->front() : fabric.node();
}

}  // namespace

int Agents::add(MadRecords& file, ib_user_mad_reg_req2& request) {
    if (request.qpn != 1) return request.qpn == 0 ? EPROTONOSUPPORT : EINVAL;
    if (agents_.size() == most_agents) return ENOMEM;
    Agent agent{.file = &file};
    for (unsigned method = 0; request.mgmt_class != 0 && method < 128; ++method) {
        if ((request.method_mask[method / 64] >> (method % 64) & 1U) == 0) continue;
        if (request.mgmt_class == communication_class) return EINVAL;
        std::string key = service_key(file.port, request.mgmt_class, request.mgmt_class_version, request.oui, method);
        const Directory::Key entry = fabric_.key_of(key);
        Result<Listing> listing = Listing::create(fabric_.directory(), entry);
        if (!listing) return listing.error().system_errno();
        // Looked at afterwards, so that of two who register at once, at least one steps back.
        const auto servers = fabric_.directory().others(entry);
        if (!servers) return servers.error().system_errno();
        if (!servers->empty() || fabric_.directory().own_entries(entry) > 1) return EINVAL;
        agent.served.emplace(std::move(key), std::move(*listing));
    }
    while (agents_.contains(++last_agent_)) continue;
    request.id = last_agent_;
    agents_.emplace(last_agent_, std::move(agent));
    return 0;
}

int Agents::remove(const MadRecords& file, std::uint32_t number) {
    const auto found = agents_.find(number);
    if (found == agents_.end() || found->second.file != &file) return EINVAL;
    agents_.erase(found);
    std::erase_if(unanswered_, [number](const auto& entry) { return entry.second.record.header.id == number; });
    return 0;
}

void Agents::close(const MadRecords& file) {
    for (auto next = agents_.begin(); next != agents_.end();) remove(file, (next++)->first);
}

int Agents::send(const MadRecords& file, MadRecord record) {
    const ib_user_mad_hdr header = record.header;
    const auto agent = agents_.find(header.id);
    if (agent == agents_.end() || agent->second.file != &file || record.message.size() < shortest_segmented_mad ||
        record.message.size() > longest_mad) {
        return EINVAL;
    }
    ib_uverbs_qp_dest route{};
    std::ranges::copy(header.gid, std::begin(route.dgid));
    route.dlid = be16toh(header.lid);
    route.sgid_index = header.gid_index;
    route.is_global = header.grh_present;
    route.port_num = file.port;
    if (const int error = adapter_.check_route(route); error != 0) return error == ENETUNREACH ? error : EINVAL;
    if (!is_mad_response(record)) {
        store_big_endian(record.message, transaction_at, transaction_prefix(header.id));
        if (unanswered_.contains(transaction_of(record))) return EINVAL;
    }
    transmit(record, file.port);
    if (is_mad_response(record) || header.timeout_ms == 0) return 0;
    const std::uint64_t transaction = transaction_of(record);
    unanswered_.emplace(transaction,
                        Request{std::move(record), Clock::now() + std::chrono::milliseconds(header.timeout_ms)});
    expire();
    return 0;
}

// Every port of the host is this device's, so the service finds the node, or for a response the transaction does.
void Agents::transmit(const MadRecord& record, std::uint8_t port) {
    const Gid destination{std::to_array(record.header.gid)};
    const std::uint16_t lid = be16toh(record.header.lid);
    subnet::Header header = subnet::Header::toward(lid, record.header.grh_present != 0 ? &destination : nullptr);
    header.from = port & 3U;
    if (!adapter_.infiniband) header.to = 1;
    std::optional<std::vector<std::byte>> answer;
    if (adapter_.infiniband && lid == subnet::manager_lid) {
        answer = administrators_answer(adapter_.administrator, record.message);
        header = {.to = header.from, .from = subnet::Header::nowhere, .partition = 0, .limited = 0, .global = 0};
        if (!answer) return;
    }
    const std::vector<std::byte>& message = answer ? *answer : record.message;

    Link* link =
        fabric_.route(answer || is_mad_response(record) ? static_cast<std::uint32_t>(transaction_of(record) >> 48U)
                                                        : server_of(fabric_, service_key(header.to, message)));
    const GidEntry own{.gid = subnet::gid_of(port)};
    const GidEntry* source = adapter_.infiniband ? &own : gids_.at(record.header.gid_index);
    if (link == nullptr || source == nullptr) return;
    // A message is lost whole, rather than kept without limit for a peer that does not read.
    if (link->backlog_bytes() >= longest_mad) return;

    std::vector<std::byte> bytes(2 * sizeof(Gid));
    std::memcpy(bytes.data(), source->gid.bytes.data(), sizeof(Gid));
    std::memcpy(&bytes[sizeof(Gid)], record.header.gid, sizeof(Gid));
    bytes.insert(bytes.end(), message.begin(), message.end());
    const auto total = static_cast<std::uint32_t>(bytes.size());
    for (std::uint32_t offset = 0; offset < total; offset += Ring::max_payload) {
        link->send({.kind = PacketKind::management,
                    .refusal = std::bit_cast<Refusal>(header),
                    .offset = offset,
                    .total = total},
                   std::span(bytes).subspan(offset, std::min(total - offset, Ring::max_payload)));
    }
}

void Agents::deliver(const Arrival& arrival) {
    constexpr std::size_t both_gids = 2 * sizeof(Gid);
    const Packet& packet = arrival.packet;
    std::vector<std::byte>& bytes = incomplete_[arrival.link->node()];
    if (packet.kind != PacketKind::management || packet.has(Packet::by_reference) || packet.offset != bytes.size() ||
        !arrival.within_message() || packet.total < both_gids + shortest_segmented_mad ||
        packet.total > both_gids + longest_mad) {
        return arrival.link->mark_broken();
    }
    bytes.insert(bytes.end(), arrival.payload, arrival.payload + arrival.length);
    if (!arrival.ends_message()) return;

    MadRecord record{.message = {bytes.begin() + both_gids, bytes.end()}};
    Gid own;
    std::memcpy(record.header.gid, bytes.data(), sizeof(Gid));
    std::memcpy(own.bytes.data(), &bytes[sizeof(Gid)], sizeof(Gid));
    incomplete_.erase(arrival.link->node());
    const auto header = std::bit_cast<subnet::Header>(packet.refusal);
    record.header.grh_present = adapter_.infiniband ? header.global : 1;
    record.header.lid = htobe16(adapter_.infiniband ? subnet::lid_of(header.from) : 0);
    record.header.hop_limit = UINT8_MAX;
    record.header.gid_index = static_cast<std::uint8_t>(gids_.find(own).value_or(GidEntry{}).index);
    receive(std::move(record), adapter_.infiniband ? header.to : 1);
}

void Agents::receive(MadRecord record, std::uint8_t port) {
    auto agent = agents_.end();
    if (!is_mad_response(record)) {
        const std::string key = service_key(port, record.message);
        agent = std::ranges::find_if(agents_, [&key](const auto& entry) { return entry.second.served.contains(key); });
    } else if (const auto request = unanswered_.find(transaction_of(record)); request != unanswered_.end()) {
        agent = agents_.find(request->second.record.header.id);
    }
    if (agent == agents_.end() || agent->second.file->port != port || agent->second.file->full()) return;
    if (is_mad_response(record)) unanswered_.erase(transaction_of(record));
    record.header.id = agent->first;
    agent->second.file->push(std::move(record));
}

void Agents::expire() {
    const Clock::time_point now = Clock::now();
    Clock::time_point earliest = Clock::time_point::max();
    for (auto next = unanswered_.begin(); next != unanswered_.end();) {
        auto& [record, deadline] = next->second;
        if (deadline <= now && record.header.retries == 0) {
            record.header.status = ETIMEDOUT;
            record.message.resize(mad_header_size);
            agents_.at(record.header.id).file->push(record);
            next = unanswered_.erase(next);
            continue;
        }
        if (deadline <= now) {
            --record.header.retries;
            deadline = now + std::chrono::milliseconds(record.header.timeout_ms);
            transmit(record, agents_.at(record.header.id).file->port);
        }
        earliest = std::min(earliest, deadline);
        ++next;
    }
    if (!unanswered_.empty()) timer_.set(earliest - now);
}

}  // namespace rdmx::embedded
