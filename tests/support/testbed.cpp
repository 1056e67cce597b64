#include "support/testbed.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace rdmx::test {
namespace {

constexpr std::uint32_t checked_message_size = 200;

Address configured_address() {
    const char* setting = std::getenv("RDMX_TEST_ADDRESS");  // NOLINT(concurrency-mt-unsafe): nothing changes it.
    return setting != nullptr && *setting != '\0' ? Address::parse(setting).value() : Address();
}

std::vector<Address> gid_addresses(const Device& device) {
    std::vector<Address> addresses;
    if (device.info().transport != Transport::roce) return addresses;
    for (const GidEntry& entry : device.gids().value()) {
        addresses.push_back(Address::from_gid(entry.gid, entry.interface_index));
    }
    return addresses;
}

/// All addresses of the network interface that has `member`; or if that is empty, of the host.
std::vector<Address> interface_addresses(const Address& member) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw std::runtime_error("cannot list the network interfaces");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
    std::vector<std::pair<std::string, Address>> all;
    std::string name;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr) continue;
        const bool ipv4 = entry->ifa_addr->sa_family == AF_INET;
        const auto found = Address::from_sockaddr(entry->ifa_addr, ipv4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
        if (found) all.emplace_back(entry->ifa_name, *found);
        if (found && *found == member) name = entry->ifa_name;
    }
    std::vector<Address> addresses;
    for (const auto& [owner, found] : all) {
        if (owner == name || member == Address()) addresses.push_back(found);
    }
    return addresses;
}

Address ipv6_address_of(const Testbed& bed, bool link_local) {
    const Address member = bed.context.backend() == Backend::embedded ? Address() : bed.address;
    for (const Address& candidate :
         bed.device.info().transport == Transport::roce ? gid_addresses(bed.device) : interface_addresses(member)) {
        if (candidate.family() == AddressFamily::ipv6 && candidate.is_link_local() == link_local) return candidate;
    }
    throw std::runtime_error("give " + bed.device.info().name + " a global and a link-local IPv6 address to test with");
}

}  // namespace

Queues::Queues(const Device& device, const QueuesOptions& options)
    : domain(device.create_protection_domain().value()),
      completions(device.create_completion_queue(options.completions).value()),
      queue_pair(domain.create_queue_pair(completions, options.queue_pair).value()),
      memory(domain
                 .allocate(options.memory_size, device.capabilities().atomics
                                                    ? all_remote_access
                                                    : Access::remote_read | Access::remote_write)
                 .value()),
      scratch(domain.allocate(checked_message_size, Access::read_target).value()) {}

Completion Queues::complete(const WorkRequest& request) {
    queue_pair.post(request).value();
    return next_success(completions);
}

::testing::AssertionResult delivers(Queues& from, Queues& to) {
    static std::atomic<std::size_t> messages{1'000'000};
    const std::size_t id = ++messages;
    fill(from.scratch.bytes(), id);
    to.queue_pair.post(Receive{.local = to.scratch.slice(), .id = id}).value();
    const Completion sent = from.complete(Send{.local = from.scratch.slice(), .id = id});
    const Completion received = next_success(to.completions);
    if (sent.id() != id || received.id() != id) {
        return ::testing::AssertionFailure()
               << "requests " << sent.id() << " and " << received.id() << " completed in place of " << id;
    }
    return same_bytes(to.scratch.bytes().first(received.size()), from.scratch.bytes());
}

::testing::AssertionResult works(Pair& pair) {
    const ::testing::AssertionResult outward = delivers(pair.client, pair.server);
    return outward ? delivers(pair.server, pair.client) : outward;
}

void resolve(cm::EventChannel& channel, cm::Id& id, const Address& peer, const cm::ResolveOptions& options) {
    id.resolve_address(peer, options).value();
    next<cm::AddressResolved>(channel);
    id.resolve_route().value();
    next<cm::RouteResolved>(channel);
}

void Side::resolve(const Address& peer, const QueuesOptions& options) {
    test::resolve(channel, id, peer);
    static_cast<Queues&>(*this) = Queues(id.device().value(), options);
}

Testbed::Testbed(const ContextOptions& options) : Testbed(configured_address(), options) {}

Testbed::Testbed(const Address& local, const ContextOptions& options) : context(Context::open(options).value()) {
    if (local.family() != AddressFamily::none) {
        address = local.with_port(0);
        Side bound = unresolved();
        bound.id.bind(address).value();
        device = bound.id.device().value();
        return;
    }
    device = context.open_device().value();
    if (context.backend() == Backend::embedded && device.info().transport != Transport::roce) {
        address = Address::parse("127.0.0.1").value();
        return;
    }
    for (const Address& candidate : gid_addresses(device)) {
        if (candidate.family() != AddressFamily::ipv4) continue;
        address = candidate;
        return;
    }
    address = Address::parse("192.0.2.1").value();
}

bool Testbed::has_habits() {
    const char* rules = std::getenv("RDMX_FAULTS");  // NOLINT(concurrency-mt-unsafe): no other thread changes it.
    return rules != nullptr && std::string_view(rules).find("habit all") != std::string_view::npos;
}

Address Testbed::ipv6_address() const { return ipv6_address_of(*this, false); }

Address Testbed::link_local_address() const { return ipv6_address_of(*this, true); }

cm::EventChannel Testbed::new_channel() const { return cm::EventChannel::create(context).value(); }

Service Testbed::listen(const Address& local, PortSpace space) const {
    Service service;
    service.channel = new_channel();
    service.id = service.channel.create_id(space).value();
    service.id.listen(local.family() == AddressFamily::none ? address : local).value();
    service.address = service.id.local_address().value();
    return service;
}

Side Testbed::unresolved(PortSpace space, const cm::IdOptions& options) const {
    Side side;
    side.channel = new_channel();
    side.id = side.channel.create_id(space, options).value();
    return side;
}

Side Testbed::client_of(const Address& peer, const QueuesOptions& options) const {
    Side side = unresolved(options.queue_pair.type == QueuePairType::datagram ? PortSpace::udp : PortSpace::tcp);
    side.resolve(peer, options);
    return side;
}

Side Testbed::dial(const Address& peer, const cm::HandshakeOptions& options) const {
    Side side = client_of(peer);
    side.id.connect(side.queue_pair, options).value();
    return side;
}

Side Testbed::accept(cm::ConnectRequest& request, const PairOptions& options) const {
    Side side;
    side.channel = new_channel();
    request.migrate(side.channel).value();
    static_cast<Queues&>(side) = Queues(request.device().value(), options.server);
    side.id = request.accept(side.queue_pair, options.accept).value();
    return side;
}

Pair Testbed::establish(Side client, Service& service, const PairOptions& options) const {
    auto request = next<cm::ConnectRequest>(service.channel);
    Pair pair{.client = std::move(client), .server = accept(request, options)};
    pair.client.established = next<cm::Established>(pair.client.channel);
    pair.server.established = next<cm::Established>(pair.server.channel);
    return pair;
}

Pair Testbed::connect(Service& service, const PairOptions& options) const {
    const Address peer = service.address.is_wildcard() ? address.with_port(service.address.port()) : service.address;
    Side client = client_of(peer, options.client);
    client.id.connect(client.queue_pair, options.connect).value();
    return establish(std::move(client), service, options);
}

Pair Testbed::connect(const PairOptions& options) const {
    Service service = listen();
    return connect(service, options);
}

}  // namespace rdmx::test
