// A process that stops, dies or floods costs the others only a bounded amount.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include <rdmx/mad/agent.hpp>

#include "embedded/fabric/link.hpp"
#include "embedded/peer.hpp"
#include "embedded/settings.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

embedded::Rendezvous own_names() { return embedded::Rendezvous(on_own_fabric().fabric.value_or("")); }

void fill_backlog_of(const embedded::Rendezvous& names, std::string_view name) {
    while (names.connect(name)) continue;
    ASSERT_EQ(names.connect(name).error().system_errno(), EAGAIN);
}

struct DatagramEnd : Queues {
    explicit DatagramEnd(const Testbed& bed) : Queues(bed.device, {.queue_pair = {.type = QueuePairType::datagram}}) {
        queue_pair.activate().value();
    }
    [[nodiscard]] AddressHandle handle_for(const Destination& to) const {
        return domain.create_address_handle(to).value();
    }
};

Destination destination_at(const Gid& gid, std::uint32_t queue_pair) {
    return {.route = {.global = GlobalRoute{.gid = gid}}, .queue_pair = queue_pair};
}

TEST(BadNeighbour, FrozenPeerLosesItsDatagramsAndOthersGetTheirs) {
    Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        const DatagramEnd end(bed);
        wire.tell(end.queue_pair.number());
        wire.spin_for();
    });
    const Testbed bed = own_testbed();
    DatagramEnd sender(bed);
    DatagramEnd other(bed);
    const AddressHandle frozen = sender.handle_for(destination_at(bed.address.gid(), peer.hear<std::uint32_t>()));
    const AddressHandle living = sender.handle_for(destination_at(bed.address.gid(), other.queue_pair.number()));
    peer.freeze();
    for (std::uint32_t i = 0; i < 2 * embedded::Ring::slot_count; ++i) sender.complete(SendTo{.to = &frozen});
    other.queue_pair.post(Receive{other.memory.slice()}).value();
    sender.complete(SendTo{.to = &living});
    EXPECT_EQ(next_success(other.completions).size(), datagram_header_size);
}

TEST(BadNeighbour, NameWithAFullBacklogIsHeldOnlyWhileItsMakerLives) {
    const embedded::Rendezvous names = own_names();
    const Peer peer([&](const Wire& wire) {
        const embedded::Socket held = names.listen("crowded").value();
        if (fork() != 0) wire.tell();
        wire.spin_for();
    });
    peer.hear();
    fill_backlog_of(names, "crowded");
    EXPECT_EQ(names.list("crowd").value(), std::vector<std::string>{"ed"});
    peer.kill();
    ASSERT_EQ(names.connect("crowded").error().system_errno(), EAGAIN);
    EXPECT_TRUE(names.list("crowd")->empty());
}

TEST(BadNeighbour, BytesCopiedDuringARevocationAreErased) {
    const UniqueFd file = embedded::create_sealed_file("link", sizeof(embedded::LinkMemory)).value();
    Mapping memory = Mapping::shared(file.get(), 0, sizeof(embedded::LinkMemory)).value();
    embedded::Ring& ring = reinterpret_cast<embedded::LinkMemory*>(memory.bytes().data())->front();
    embedded::Link link(embedded::Link::Side::accepting, 1, std::move(memory),
                        embedded::Socket(UniqueFd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0))),
                        {.id = getpid(), .watch = {}});
    const Bytes source = pattern(64, 1);
    const embedded::Reference reference{.address = reinterpret_cast<std::uintptr_t>(source.data()), .size = 64};
    Bytes copy(source.size());
    ASSERT_TRUE(link.follow(reference, 0, copy));
    EXPECT_TRUE(holds_pattern(copy, 1));

    // Copying over the epoch changes it at exactly the moment that matters.
    const std::span over_epoch(reinterpret_cast<std::byte*>(&ring.reference_epoch), source.size());
    EXPECT_FALSE(link.follow(reference, 0, over_epoch));
    EXPECT_TRUE(all_zero(over_epoch));
}

TEST(BadNeighbour, LibraryMemoryIsSharedReadOnlyAndOnlyWhileTheProcessIsDumpable) {
    EXPECT_TRUE(passes_in_child([] {
        embedded::LibraryMemory memory;
        const auto shares_a_block = [&memory] {
            const Mapping block = memory.allocate(1U << 20U).value();
            return memory.claim(block.bytes().data()) != embedded::Reference::not_library_memory;
        };
        EXPECT_EQ(fcntl(memory.share().get(), F_GETFL) & O_ACCMODE, O_RDONLY);
        EXPECT_TRUE(shares_a_block());
        ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
        EXPECT_FALSE(memory.share());
        EXPECT_FALSE(shares_a_block());
    }));
}

TEST(BadNeighbour, HeirToADeadNodesNumberIsNotMistakenForIt) {
    const Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        const Side side = connect_to(bed, wire);
        wire.tell(embedded::node_of(side.queue_pair.number()));
        wire.spin_for();
    });
    const Testbed bed = own_testbed();
    const Side bereaved = accept_from(bed, peer);
    const auto dead = peer.hear<std::uint32_t>();
    std::vector<Result<embedded::Socket>> taken;
    for (std::uint32_t node = 1; node <= embedded::last_node; ++node) {
        taken.push_back(own_names().listen("node/" + std::to_string(node)));
    }
    peer.kill();
    ASSERT_TRUE(becomes_readable(bereaved.channel.fd()));

    const Testbed heir = own_testbed();
    Service service = bed.listen();
    Pair pair = bed.establish(heir.dial(service.address), service);
    EXPECT_EQ(embedded::node_of(pair.client.queue_pair.number()), dead);
    EXPECT_TRUE(works(pair));
}

TEST(BadNeighbour, ListenerThatIsShortOfDescriptorsKeepsANewPeerWaiting) {
    // With none to spare the socket is not accepted, and with one its greeting's descriptors do not fit.
    for (const int spare : {0, 1}) {
        Peer starved([spare](const Wire& wire) {
            const Testbed bed = own_testbed();
            Service service = bed.listen();
            rlimit usual{};
            getrlimit(RLIMIT_NOFILE, &usual);
            const rlimit lowered{256, usual.rlim_max};
            setrlimit(RLIMIT_NOFILE, &lowered);
            std::vector<UniqueFd> ballast;
            while (ballast.emplace_back(dup(STDERR_FILENO))) continue;
            ballast.resize(ballast.size() - 1 - static_cast<std::size_t>(spare));
            wire.tell(service.address);
            wire.hear();
            ballast.clear();
            auto request = next<cm::ConnectRequest>(service.channel);
            Side side = bed.accept(request);
            next<cm::Established>(side.channel);
        });
        const Testbed bed = own_testbed();
        Side client = bed.dial(starved.hear<Address>());
        EXPECT_TRUE(fails(client.channel.next(12 * moment), Errc::timed_out)) << spare;
        starved.tell();
        next<cm::Established>(client.channel);
        EXPECT_TRUE(starved.passes());
    }
}

TEST(BadNeighbour, SenderThatIsShortOfDescriptorsSaysSoAndSpendsNoRetry) {
    EXPECT_TRUE(passes_in_child([] {
        std::atomic<bool> warned = false;
        ContextOptions options = on_own_fabric();
        options.log_level = LogLevel::warn;
        options.log_sink = {[](void* flag, LogLevel /*level*/, std::string_view line) {
                                if (line.find("ulimit -n") != std::string_view::npos)
                                    *static_cast<std::atomic<bool>*>(flag) = true;
                            },
                            &warned};
        const Testbed here(Address(), options);
        const Testbed there = own_testbed();
        Queues sender(here.device);
        Queues receiver(there.device);
        const Endpoint endpoint = sender.queue_pair.endpoint().value();
        sender.queue_pair.connect(receiver.queue_pair.endpoint().value(), {.retry_count = 0}).value();
        receiver.queue_pair.connect(endpoint).value();
        receiver.queue_pair.post(Receive{}).value();
        rlimit usual{};
        getrlimit(RLIMIT_NOFILE, &usual);
        const rlimit none{0, usual.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
        sender.queue_pair.post(Send{}).value();
        EXPECT_TRUE(eventually([&] { return warned.load(); }));
        setrlimit(RLIMIT_NOFILE, &usual);
        next_success(sender.completions);
    }));
}

TEST(BadNeighbour, KeepaliveSparesAStoppedPeerAndNoticesItsDeath) {
    const Peer peer([](const Wire& wire) {
        Loop loop = Loop::create(Context::open(on_own_fabric()).value()).value();
        Listener listener = Listener::listen(loop, "127.0.0.1:0").value();
        wire.tell(listener.local_address());
        const Connection connection = listener.accept().wait().value();
        wire.tell();
        wire.spin_for();
    });
    Loop loop = Loop::create(Context::open(on_own_fabric()).value()).value();
    Connection connection = connect(loop, peer.hear<Address>(), {.keepalive = 3 * moment}).wait().value();
    peer.hear();
    peer.freeze();
    EXPECT_TRUE(fails(connection.receive(15 * moment).wait(), Errc::timed_out));
    peer.kill();
    EXPECT_TRUE(fails(connection.receive(patience).wait(), Errc::disconnected));
}

TEST(BadNeighbour, GroupIsReachedAtTheLimitOfDescriptors) {
    EXPECT_TRUE(passes_in_child([] {
        const Destination group = destination_at(Gid::parse("ff0e::db8:0:7").value(), 0xFF'FFFF);
        const Testbed here = own_testbed();
        const Testbed there = own_testbed();
        DatagramEnd sender(here);
        DatagramEnd near(here);
        DatagramEnd far(there);
        const AddressHandle handle = sender.handle_for(group);
        const auto expect_heard = [&](DatagramEnd& member) {
            member.queue_pair.post(Receive{member.memory.slice()}).value();
            sender.complete(SendTo{.to = &handle});
            EXPECT_EQ(next_success(member.completions).size(), datagram_header_size);
        };
        far.queue_pair.attach(group).value();
        expect_heard(far);
        near.queue_pair.attach(group).value();
        const rlimit none{};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
        expect_heard(far);
        expect_heard(near);
    }));
}

constexpr mad::Header long_send{
    .management_class = mad::Class::first_vendor_with_oui, .method = mad::Method::send, .oui = 0x00005e};
constexpr std::size_t long_size = 1U << 20U;

mad::Agent server_of_long_sends(const Testbed& bed) {
    constexpr std::array methods{mad::Method::send};
    return mad::Agent::create(
               bed.device, {.management_class = long_send.management_class, .methods = methods, .oui = long_send.oui})
        .value();
}

void flood(const Testbed& bed, int count) {
    mad::Agent agent = mad::Agent::create(bed.device).value();
    const Bytes data(long_size);
    for (int i = 0; i < count; ++i)
        agent.send(agent.peer(bed.ipv6_address().gid(), 0).value(), long_send, data).value();
}

TEST(BadNeighbour, AgentThatDoesNotReadKeeps32MiB) {
    const Testbed bed = own_testbed();
    mad::Agent server = server_of_long_sends(bed);
    for (int round = 0; round < 2; ++round) {
        flood(bed, 34);
        int kept = 0;
        while (server.try_next().value()) ++kept;
        EXPECT_EQ(kept, 32);
    }
}

TEST(BadNeighbour, FrozenAgentIsOwed16MiBOfWholeMessages) {
    Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        mad::Agent server = server_of_long_sends(bed);
        wire.tell();
        // The last one that is taken crosses the limit.
        for (int i = 0; i < 17; ++i) EXPECT_EQ(server.next(patience)->data.size(), long_size);
        wire.tell();
        EXPECT_LT(server.next(patience)->data.size(), long_size);
    });
    const Testbed bed = own_testbed();
    peer.hear();
    peer.freeze();
    flood(bed, 24);
    peer.thaw();
    peer.hear();
    mad::Agent agent = mad::Agent::create(bed.device).value();
    agent.send(agent.peer(bed.ipv6_address().gid(), 0).value(), long_send, {}).value();
    EXPECT_TRUE(peer.passes());
}

}  // namespace
}  // namespace rdmx::test
