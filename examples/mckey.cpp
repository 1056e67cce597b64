// Multicast. Each id joins a group; a sender then sends to it, and a receiver counts what arrives. Either end can be
// rdma-core's mckey.

#include <cstdio>
#include <list>
#include <stdexcept>
#include <thread>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"
#include "common/node.hpp"

namespace {

struct GroupSettings : example::Exchange {
    std::string group, group_gid;
    bool sender = false, send_only = false, block_loopback = false;
    std::uint32_t space = static_cast<std::uint32_t>(rdmx::PortSpace::udp), settle = 3;
};

struct Member : example::Node {
    using Node::Node;
    rdmx::AddressHandle group;
};

void join(rdmx::cm::EventChannel& events, std::list<Member>& members, const rdmx::Address& local,
          const rdmx::Address& group, const GroupSettings& settings) {
    auto id = events.create_id(static_cast<rdmx::PortSpace>(settings.space)).value();
    if (local.family() != rdmx::AddressFamily::none) {
        id.bind(local).value();
    } else {
        id.resolve_address(group).value();
        events.expect<rdmx::cm::AddressResolved>().value();
    }
    Member& member = members.emplace_back(id.device().value(), rdmx::QueuePairType::datagram, settings);
    member.id = std::move(id);
    // A queue pair that is not attached hears nothing, its own datagrams included.
    const bool deaf = settings.send_only || (settings.sender && settings.block_loopback);
    member.id.join(group, member.queue_pair, {.send_only = deaf}).value();

    const rdmx::Destination destination = events.expect<rdmx::cm::MulticastJoined>().value().destination;
    member.group = member.domain.create_address_handle(destination).value();
    std::printf("mckey: joined dgid: %s mlid 0x%x sl %d\n",
                destination.route.global.value_or(rdmx::GlobalRoute{}).gid.to_string().c_str(), destination.route.lid,
                destination.route.service_level);
}

void run_group(const rdmx::Context& context, const GroupSettings& settings) {
    std::printf("mckey: starting %s\n", settings.sender ? "client" : "server");
    auto events = rdmx::cm::EventChannel::create(context).value();
    const rdmx::Address local = example::find_address(context, settings.bind_address);
    const rdmx::Address group = settings.group_gid.empty()
                                    ? example::find_address(context, settings.group)
                                    : rdmx::Address::infiniband(rdmx::Gid::parse(settings.group_gid).value());
    std::puts("mckey: joining");
    std::list<Member> members;
    while (members.size() < settings.connections) join(events, members, local, group, settings);
    if (settings.count == 0) return;

    if (settings.sender) {
        // Nothing tells when the switches have learnt of a new member.
        std::this_thread::sleep_for(std::chrono::seconds(settings.settle));
        std::puts("initiating data transfers");
        for (Member& member : members) {
            const rdmx::SendTo message{
                .local = member.outgoing.slice(), .to = &member.group, .immediate = member.queue_pair.number()};
            for (std::uint32_t n = 0; n < settings.count; ++n) member.queue_pair.post(message).value();
            member.await_all(events, member.sent);
        }
    } else {
        std::puts("receiving data transfers");
        for (Member& member : members) member.await_all(events, member.received);
    }
    std::puts("data transfers complete");
}

}  // namespace

int main(int argc, char** argv) {
    using example::Number;
    GroupSettings settings;
    example::parse_command_line(
        argc, argv, "Sends to or receives from an RDMA multicast group. The other end can be rdma-core's mckey.",
        {
            {"-m", &settings.group, "The group's IP address"},
            {"-M", &settings.group_gid, "Or its GID, on InfiniBand; needs -b"},
            {"-s", &settings.sender, "Send; without it, receive"},
            {"-b", &settings.bind_address, "This end's own address"},
            {"-c", Number{&settings.connections, 1}, "How many queue pairs"},
            {"-C", Number{&settings.count}, "Datagrams on each of them"},
            {"-S", Number{&settings.size}, "Bytes in a datagram, up to the port's MTU"},
            {"-p", Number{&settings.space, 0, 0xffff}, "The port space by number: 0x111 or 0x2"},
            {"-o", &settings.send_only, "Join as a send-only member"},
            {"-l", &settings.block_loopback, "Keep a sender from receiving its own datagrams"},
            {"-d", &settings.debug, "Say which device is used"},
            {"--settle", Number{&settings.settle}, "Seconds that a sender waits after joining"},
            {"--timeout", Number{&settings.timeout, 1}, "Seconds until a silent sender is given up"},
        });
    return example::print_status(example::report_errors([&] {
        if (settings.group.empty() == settings.group_gid.empty())
            throw std::runtime_error("give the group with -m or -M");
        if (!settings.group_gid.empty() && settings.bind_address.empty()) throw std::runtime_error("-M needs -b");
        if (settings.send_only && !settings.sender)
            throw std::runtime_error("a send-only member cannot receive; give -s");
        if (settings.space != 0x111 && settings.space != 0x2)
            throw std::runtime_error("-p takes a port space, 0x111 or 0x2");
        if (settings.size == 0) settings.count = 0;
        run_group(rdmx::Context::open(example::context_options(settings.debug)).value(), settings);
    }));
}
