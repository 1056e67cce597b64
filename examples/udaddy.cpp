// Unreliable datagrams. The client looks up the server's queue pair and sends to it; the server learns from those
// datagrams where to reply. Either end can be rdma-core's udaddy.

#include <algorithm>
#include <cstdio>
#include <list>
#include <stdexcept>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"
#include "common/options.hpp"

namespace {

constexpr std::uint32_t port = 7174;

void check_size(std::uint32_t size, rdmx::Mtu mtu, const std::string& which) {
    if (const auto limit = static_cast<std::uint32_t>(mtu); size > limit) {
        throw std::runtime_error("message_size " + std::to_string(size) + " is larger than " + which + " mtu " +
                                 std::to_string(limit) + "; a datagram is one packet, so lower -S");
    }
}

/// One queue pair, with room for all its messages and every receive posted.
struct Node {
    Node(rdmx::cm::EventChannel& channel, const auto& id_or_request, const example::Exchange& exchange)
        : events(channel), settings(exchange) {
        const rdmx::Device device = id_or_request.device().value();
        check_size(settings.size, device.port(id_or_request.device_port().value()).value().active_mtu, "active");
        const std::uint32_t depth = std::max(settings.count, 1U);
        const std::size_t size = std::max(settings.size, 1U);
        domain = device.create_protection_domain().value();
        sent = device.create_completion_queue({.capacity = depth}).value();
        received = device.create_completion_queue({.capacity = depth}).value();
        outgoing = domain.allocate(size).value();
        incoming = domain.allocate(rdmx::datagram_header_size + size).value();
        const rdmx::QueuePairOptions options{.type = rdmx::QueuePairType::datagram,
                                             .capacity = {.send_depth = depth, .receive_depth = depth}};
        queue_pair = domain.create_queue_pair(sent, received, options).value();
        // The datagrams have no content, so all may land in one place.
        const rdmx::Receive receive{.local = incoming.slice()};
        for (std::uint32_t n = 0; n < settings.count; ++n) queue_pair.post(receive).value();
    }

    /// Each datagram carries the number of its sender's queue pair.
    void send_all() {
        const rdmx::SendTo message{.local = outgoing.slice(), .to = &peer, .immediate = queue_pair.number()};
        for (std::uint32_t n = 0; n < settings.count; ++n) queue_pair.post(message).value();
        await_all(sent);
    }

    /// Returns where the datagrams came from.
    rdmx::Destination receive_all() {
        const rdmx::Completion last = await_all(received);
        if (last.immediate() != last.source_queue_pair()) throw std::runtime_error("the peer is not a udaddy");
        return queue_pair.sender(last, incoming.bytes()).value();
    }

    /// Returns the last completion.
    rdmx::Completion await_all(rdmx::CompletionQueue& queue) {
        rdmx::Completion last{};
        for (std::uint32_t n = 0; n < settings.count; ++n) {
            last = example::in_time(events.expect(queue, std::chrono::seconds(settings.timeout)), settings.timeout);
        }
        return last;
    }

    rdmx::cm::EventChannel& events;
    const example::Exchange& settings;
    rdmx::ProtectionDomain domain;
    rdmx::CompletionQueue sent, received;
    rdmx::MemoryRegion outgoing, incoming;
    rdmx::QueuePair queue_pair;
    rdmx::AddressHandle peer;
    rdmx::cm::Id id;
};

rdmx::cm::Id create_id(const rdmx::cm::EventChannel& events, const example::Exchange& settings, rdmx::PortSpace space) {
    rdmx::cm::Id id = events.create_id(space).value();
    if (const auto type = settings.type_of_service) id.set_type_of_service(static_cast<std::uint8_t>(*type)).value();
    return id;
}

/// A look-up closes as soon as it is answered, so only a failure is news.
void raise_failure(const rdmx::cm::Closed& closed) { closed.reason.value(); }

void run_client(const rdmx::Context& context, const example::Exchange& settings, rdmx::PortSpace space) {
    std::puts("udaddy: starting client");
    auto events = rdmx::cm::EventChannel::create(context).value();
    const rdmx::Address source = settings.local_address(context);

    std::puts("udaddy: connecting");
    std::list<Node> nodes;
    while (nodes.size() < settings.connections) {
        auto id = create_id(events, settings, space);
        id.resolve_address(settings.server_address(port), {.source = source}).value();
        events.expect<rdmx::cm::AddressResolved>().value();
        id.resolve_route().value();
        events.expect<rdmx::cm::RouteResolved>().value();
        Node& node = nodes.emplace_back(events, id, settings);
        node.id = std::move(id);
        node.id.on<rdmx::cm::Closed>(raise_failure);
        node.id.connect(node.queue_pair).value();
        const auto service = events.expect<rdmx::cm::ServiceResolved>().value();
        node.peer = node.domain.create_address_handle(service.destination).value();
    }
    if (settings.count == 0) return;

    std::puts("initiating data transfers");
    for (Node& node : nodes) node.send_all();
    std::puts("receiving data transfers");
    for (Node& node : nodes) node.receive_all();
    std::puts("data transfers complete");
}

void run_server(const rdmx::Context& context, const example::Exchange& settings, rdmx::PortSpace space) {
    std::puts("udaddy: starting server");
    auto events = rdmx::cm::EventChannel::create(context).value();
    auto listener = create_id(events, settings, space);
    listener.listen(example::listening_address(settings.local_address(context), port)).value();

    std::list<Node> nodes;
    while (nodes.size() < settings.connections) {
        const rdmx::Wait wait = nodes.empty() ? rdmx::Wait() : std::chrono::seconds(settings.timeout);
        auto request = events.expect<rdmx::cm::ConnectRequest>(wait).value();
        Node& node = nodes.emplace_back(events, request, settings);
        request.on<rdmx::cm::Closed>(raise_failure);
        node.id = request.accept(node.queue_pair).value();
    }
    listener = {};
    if (settings.count == 0) return;

    std::puts("receiving data transfers");
    for (Node& node : nodes) node.peer = node.domain.create_address_handle(node.receive_all()).value();
    std::puts("sending replies");
    for (Node& node : nodes) node.send_all();
    std::puts("data transfers complete");
}

}  // namespace

int main(int argc, char** argv) {
    using example::Number;
    example::Exchange settings;
    std::string space_name = "udp";
    std::optional<std::uint32_t> space_number;
    example::parse_command_line(
        argc, argv, "Exchanges RDMA datagrams, on port 7174. The other end can be rdma-core's udaddy.",
        {
            {"-s", &settings.server, "Be the client of this server; without it, be the server"},
            {"-b", &settings.bind_address, "This end's own address"},
            {"-f", &settings.address_format, "What the addresses are: name, ip, ipv6 or gid"},
            {"-P", &space_name, "The port space: udp or ipoib"},
            {"-p", Number{&space_number, 0, 0xffff}, "The port space by number: 0x111 or 0x2"},
            {"-c", Number{&settings.connections, 1}, "How many queue pairs"},
            {"-C", Number{&settings.count}, "Datagrams each way on each of them"},
            {"-S", Number{&settings.size}, "Bytes in a datagram, up to the port's MTU"},
            {"-t", Number{&settings.type_of_service, 0, 255}, "The IP type of service"},
            {"-d", &settings.debug, "Say which device is used"},
            {"--timeout", Number{&settings.timeout, 1}, "Seconds until a silent peer is given up"},
        });
    return example::print_status(example::report_errors([&] {
        constexpr std::uint32_t udp = 0x111, ipoib = 0x2;
        if (space_name != "udp" && space_name != "ipoib") throw std::runtime_error("-P takes udp or ipoib");
        const std::uint32_t space = space_number.value_or(space_name == "udp" ? udp : ipoib);
        if (space != udp && space != ipoib) throw std::runtime_error("-p takes a port space, 0x111 or 0x2, not a port");
        check_size(settings.size, rdmx::Mtu::bytes_4096, "the largest");
        if (settings.size == 0) settings.count = 0;
        const auto run = settings.server.empty() ? run_server : run_client;
        run(rdmx::Context::open(example::context_options(settings.debug)).value(), settings,
            static_cast<rdmx::PortSpace>(space));
    }));
}
