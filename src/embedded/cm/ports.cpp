#include "embedded/cm/ports.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>

#include "base/byte_order.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "verbs/settings.hpp"

namespace rdmx::embedded {
namespace {

// Linux's default range, of which each node has a share that it uses first.
constexpr std::uint32_t first_ephemeral_port = 32768;
constexpr std::uint32_t ephemeral_ports = 28232;
constexpr std::uint32_t ports_of_a_node = ephemeral_ports / last_node;

// What a name holds after its port: the node, the flags, the address, and a number that makes it unique.
using ClaimRecord = std::array<std::byte, 2 + 1 + sizeof(Gid) + 3>;
constexpr std::size_t flags_at = 2;
constexpr std::size_t address_at = 3;
constexpr unsigned shared_flag = 1;
constexpr unsigned one_family_flag = 2;
constexpr unsigned infiniband_flag = 4;

bool is_infiniband(const Address& address) noexcept { return address.family() == AddressFamily::infiniband; }

Address any_on(std::uint16_t port) noexcept { return Address::any(AddressFamily::ipv4, port); }

std::string to_hex(std::span<const std::byte> bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string text;
    for (const std::byte byte : bytes) {
        text += digits[std::to_integer<unsigned>(byte >> 4U)];
        text += digits[std::to_integer<unsigned>(byte) & 0xFU];
    }
    return text;
}

std::string port_name(std::uint16_t space, std::uint16_t port) {
    std::array<std::byte, 4> key{};
    store_big_endian(key, 0, space);
    store_big_endian(key, 2, port);
    return concat('p', to_hex(key));
}

std::string claim_name(const Claim& claim, std::uint32_t node) {
    ClaimRecord record{};
    // The clock's low bits stay at the end. A name that a forked child still holds cannot be used again.
    store_big_endian(record, record.size() - 4, static_cast<std::uint32_t>(Clock::now().time_since_epoch().count()));
    store_big_endian(record, 0, static_cast<std::uint16_t>(node));
    record[flags_at] =
        static_cast<std::byte>((claim.shared ? shared_flag : 0) | (claim.one_family ? one_family_flag : 0) |
                               (is_infiniband(claim.address) ? infiniband_flag : 0));
    const Gid gid = claim.address.gid();
    std::ranges::copy(std::as_bytes(std::span(gid.bytes)), &record[address_at]);
    return port_name(claim.space, claim.address.port()) + to_hex(record);
}

// A claim's entry in the directory tells only that it may matter. The wildcard has the detail 0.
Directory::Key key_of(const Rendezvous& rendezvous, std::uint16_t space, const Address& address) {
    const std::uint64_t subject = rendezvous.hash(port_name(space, address.port()));
    if (address.is_wildcard()) return {subject};
    return {subject, static_cast<std::uint16_t>(1 + rendezvous.hash(address.gid().to_string()) % UINT16_MAX)};
}

std::optional<Claim> parse_claim(std::string_view name) {
    std::array<std::uint8_t, sizeof(ClaimRecord)> record{};
    if (name.size() != 2 * record.size()) return std::nullopt;
    for (std::size_t i = 0; i < record.size(); ++i) {
        const char* digits = &name[2 * i];
        if (std::from_chars(digits, digits + 2, record[i], 16).ptr != digits + 2) return std::nullopt;
    }
    Gid gid;
    std::copy_n(&record[address_at], gid.bytes.size(), gid.bytes.begin());
    return Claim{
        .address = (record[flags_at] & infiniband_flag) != 0 ? Address::infiniband(gid) : Address::from_gid(gid),
        .shared = (record[flags_at] & shared_flag) != 0,
        .one_family = (record[flags_at] & one_family_flag) != 0,
        .holder = load_big_endian<std::uint16_t>(std::as_bytes(std::span(record)), 0)};
}

// The kernel's rules, and its errnos.
int clash_between(const Claim& one, const Claim& other) noexcept {
    if (one.shared && other.shared) return 0;
    if (one.one_family && other.one_family && one.address.family() != other.address.family()) return 0;
    if (one.address.is_wildcard() || other.address.is_wildcard()) return EADDRNOTAVAIL;
    return one.address.gid() == other.address.gid() ? EADDRINUSE : 0;
}

}  // namespace

Address address_like(const Address& model, const Gid& gid, std::uint32_t scope) noexcept {
    if (is_infiniband(model)) return Address::infiniband(gid, model.service_id());
    return Address::from_gid(gid, scope).with_port(model.port());
}

bool Claim::serves(const Address& destination) const noexcept {
    if (is_infiniband(address) != is_infiniband(destination)) return false;
    if (address.is_wildcard()) return !one_family || address.family() == destination.family();
    return address.gid() == destination.gid();
}

std::optional<std::uint16_t> Ports::unused_port(std::uint16_t space) {
    const std::uint32_t own_share = (fabric_.node() - 1) * ports_of_a_node;
    for (std::uint32_t tried = 0; tried < ports_of_a_node + ephemeral_ports; ++tried) {
        const std::uint32_t step = tried < ports_of_a_node ? own_ports_used_++ % ports_of_a_node : other_ports_used_++;
        const auto port = static_cast<std::uint16_t>(first_ephemeral_port + (own_share + step) % ephemeral_ports);
        if (!claims_.contains({space, port})) return port;
    }
    return std::nullopt;
}

// The other nodes whose claims may cover the address. For a wildcard, all that have a claim on its port.
Result<std::vector<std::uint32_t>> Ports::holders(const Rendezvous& rendezvous, std::uint16_t space,
                                                  const Address& address) const {
    const Directory& directory = fabric_.directory();
    const Directory::Key key = key_of(rendezvous, space, address);
    if (address.is_wildcard()) return directory.others(key, {key.subject, UINT16_MAX});
    RDMX_ASSIGN(std::vector<std::uint32_t> nodes, directory.others(key));
    RDMX_ASSIGN(const auto with_wildcard, directory.others({key.subject}));
    nodes.insert(nodes.end(), with_wildcard.begin(), with_wildcard.end());
    return nodes;
}

Result<std::vector<Claim>> Ports::claims_of_others(std::uint16_t space, std::uint16_t port) const {
    RDMX_ASSIGN(const auto names, fabric_.rendezvous().list(port_name(space, port)));
    std::vector<Claim> found;
    for (const std::string& name : names) {
        if (const auto claim = parse_claim(name); claim && claim->holder != fabric_.node()) found.push_back(*claim);
    }
    return found;
}

Result<> Ports::check_other_transports(std::uint16_t space, std::uint16_t port) const {
    for (const Transport other : {Transport::infiniband, Transport::roce, Transport::iwarp}) {
        if (other == settings_.transport) continue;
        RDMX_ASSIGN(const auto nodes, holders(Rendezvous(settings_.fabric, other), space, any_on(port)));
        if (nodes.empty()) continue;
        // A C program can show only the errno.
        settings_.logger.log(LogLevel::warn, "rdmx0: port ", port,
                             " is held by a context with RDMX_TRANSPORT=", setting_word(other), ", which one with ",
                             setting_word(settings_.transport), " cannot reach");
        return errno_error("connect", EPROTONOSUPPORT);
    }
    return {};
}

int Ports::clash(const Claim& claim) const {
    for (auto [held, end] = claims_.equal_range({claim.space, claim.address.port()}); held != end; ++held) {
        if (const int error = held->second != &claim ? clash_between(claim, *held->second) : 0; error != 0)
            return error;
    }
    if (const auto rivals = holders(fabric_.rendezvous(), claim.space, claim.address); rivals && rivals->empty())
        return 0;
    const auto others = claims_of_others(claim.space, claim.address.port());
    if (!others) return settings_.logged(others.error());
    for (const Claim& other : *others) {
        if (const int error = clash_between(claim, other); error != 0) return error;
    }
    return 0;
}

// Of two nodes that claim at once, at least one sees the other in its second look and steps back.
int Ports::publish(Claim& claim) {
    constexpr int most_rounds = 8;
    int error = 0;
    for (int round = 0; round < most_rounds; ++round) {
        if (error = clash(claim); error != 0) return error;
        const Result<int> publication = fabric_.publish(claim_name(claim, fabric_.node()),
                                                        key_of(fabric_.rendezvous(), claim.space, claim.address));
        error = publication ? clash(claim) : settings_.logged(publication.error());
        if (error == 0) {
            fabric_.withdraw(std::exchange(claim.publication, *publication));
            return 0;
        }
        if (publication) fabric_.withdraw(*publication);
    }
    return error;
}

int Ports::bind(Claim& claim) {
    constexpr int most_ports_tried = 256;
    claim.chosen = claim.address.port() == 0;
    int error = claim.chosen ? EADDRNOTAVAIL : publish(claim);
    for (int i = 0; claim.chosen && i < most_ports_tried && (error == EADDRNOTAVAIL || error == EADDRINUSE); ++i) {
        const auto port = unused_port(claim.space);
        if (!port) return EADDRNOTAVAIL;
        claim.address = claim.address.with_port(*port);
        error = publish(claim);
    }
    if (error == 0) claims_.emplace(Key(claim.space, claim.address.port()), &claim);
    return error;
}

int Ports::bind_privately(Claim& claim) {
    const auto port = unused_port(claim.space);
    if (!port) return EADDRNOTAVAIL;
    claim.chosen = true;
    claim.address = claim.address.with_port(*port);
    claims_.emplace(Key(claim.space, *port), &claim);
    return 0;
}

int Ports::listen(Claim& claim) {
    const bool was_shared = std::exchange(claim.shared, false);
    const int error = was_shared || claim.publication < 0 ? publish(claim) : 0;
    claim.listening = error == 0;
    claim.shared = was_shared && error != 0;
    return error;
}

void Ports::unpublish(Claim& claim) noexcept { fabric_.withdraw(std::exchange(claim.publication, -1)); }

void Ports::release(Claim& claim) noexcept {
    unpublish(claim);
    const auto [first, end] = claims_.equal_range({claim.space, claim.address.port()});
    const auto held = std::find_if(first, end, [&claim](const auto& entry) { return entry.second == &claim; });
    if (held != end) claims_.erase(held);
}

const Claim* Ports::listener(std::uint16_t space, const Address& destination, bool on_any_address) const noexcept {
    for (auto [held, end] = claims_.equal_range({space, destination.port()}); held != end; ++held) {
        if (held->second->listening && (on_any_address || held->second->serves(destination))) return held->second;
    }
    return nullptr;
}

bool Ports::is_held(std::uint16_t space, std::uint16_t port) const {
    const auto others = holders(fabric_.rendezvous(), space, any_on(port));
    return claims_.contains({space, port}) || (others && !others->empty());
}

Result<Ports::Location> Ports::locate(std::uint16_t space, const Address& destination) {
    constexpr std::size_t most_remembered = 4096;
    if (listener(space, destination) != nullptr) return Location{fabric_.node()};
    const Destination key(space, destination.port(), destination.gid().bytes);
    if (const auto known = located_.find(key); known != located_.end()) return Location{known->second, true};

    RDMX_ASSIGN(auto nodes, holders(fabric_.rendezvous(), space, destination));
    if (nodes.size() > 1) {
        RDMX_ASSIGN(const auto claims, claims_of_others(space, destination.port()));
        const auto serves = [&destination](const Claim& other) { return !other.shared && other.serves(destination); };
        if (const auto found = std::ranges::find_if(claims, serves); found != claims.end()) nodes = {found->holder};
    }
    if (!nodes.empty()) {
        if (located_.size() == most_remembered) located_.clear();
        return Location{located_[key] = nodes.front()};
    }
    // Whoever has the port on another address refuses in its own words.
    RDMX_ASSIGN(nodes, holders(fabric_.rendezvous(), space, any_on(destination.port())));
    if (nodes.empty()) RDMX_TRY(check_other_transports(space, destination.port()));
    return Location{nodes.empty() ? fabric_.node() : nodes.front()};
}

void Ports::forget(std::uint16_t space, const Address& destination) {
    located_.erase({space, destination.port(), destination.gid().bytes});
}

}  // namespace rdmx::embedded
