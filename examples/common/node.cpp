#include "node.hpp"

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "command_line.hpp"
#include "connecting.hpp"

namespace example {

rdmx::Address Exchange::local_address(const rdmx::Context& context) const {
    if (address_format == "name") return find_address(context, bind_address);
    if (address_format == "gid") {
        return bind_address.empty() ? rdmx::Address::any(rdmx::AddressFamily::infiniband)
                                    : rdmx::Address::infiniband(rdmx::Gid::parse(bind_address).value());
    }
    if (address_format != "ip" && address_format != "ipv6") {
        throw std::runtime_error("-f takes name, ip, ipv6 or gid, not '" + address_format + "'");
    }
    const auto family = address_format == "ip" ? rdmx::AddressFamily::ipv4 : rdmx::AddressFamily::ipv6;
    for (const std::string& host : {server, bind_address}) {
        if (!host.empty() && rdmx::Address::parse(host).value().family() != family) {
            throw std::runtime_error("'" + host + "' is not in the format of -f " + address_format);
        }
    }
    return server.empty() && bind_address.empty() ? rdmx::Address::any(family) : find_address(context, bind_address);
}

std::string Exchange::server_address() const { return address_format == "gid" ? "ib:[" + server + "]" : server; }

rdmx::cm::Id Exchange::create_id(const rdmx::cm::EventChannel& events, rdmx::PortSpace space) const {
    rdmx::cm::Id id = events.create_id(space).value();
    if (type_of_service) id.set_type_of_service(static_cast<std::uint8_t>(*type_of_service)).value();
    return id;
}

Node::Node(const rdmx::Device& device, rdmx::QueuePairType type, const Exchange& exchange)
    : settings(exchange), domain(device.create_protection_domain().value()) {
    const std::uint32_t depth = std::max(settings.count, 1U);
    const std::size_t size = std::max(settings.size, 1U);
    sent = device.create_completion_queue({.capacity = depth}).value();
    received = device.create_completion_queue({.capacity = depth}).value();
    outgoing = domain.allocate(size).value();
    incoming = domain.allocate(size + (type == rdmx::QueuePairType::datagram ? rdmx::datagram_header_size : 0)).value();
    const rdmx::QueuePairOptions options{.type = type, .capacity = {.send_depth = depth, .receive_depth = depth}};
    queue_pair = domain.create_queue_pair(sent, received, options).value();
    // The stock programs give their messages no content, so all may land in one place.
    for (std::uint32_t n = 0; n < settings.count; ++n)
        queue_pair.post(rdmx::Receive{.local = incoming.slice()}).value();
}

rdmx::Completion Node::await_all(rdmx::CompletionQueue& queue) const {
    rdmx::Completion last{};
    for (std::uint32_t n = 0; n < settings.count; ++n) {
        last = next_completion(queue, std::chrono::seconds(settings.timeout));
        last.result().value();
    }
    return last;
}

int print_status(int status) {
    std::printf("test complete\nreturn status %d\n", status);
    return status != 0 ? status : report_errors([] {});
}

}  // namespace example
