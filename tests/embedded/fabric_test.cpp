// Who meets whom, and what is left when a process dies.

#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <iterator>

#include "embedded/fabric/rendezvous.hpp"
#include "embedded/peer.hpp"
#include "embedded/settings.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

Result<> outcome_of_dialling(const Testbed& bed, const Address& address) {
    Side side = bed.dial(address);
    return close_reason(side.channel);
}

Result<> outcome_of_listening(const Testbed& bed, const Address& address) {
    return bed.unresolved().id.listen(address);
}

bool any_socket_of_own_fabric() {
    std::ifstream table("/proc/net/unix");
    const std::string text{std::istreambuf_iterator<char>(table), {}};
    return text.find('/' + std::string(on_own_fabric().fabric.value_or("")) + '/') != std::string::npos;
}

void expect_survival_of_a_kill(bool leaves_a_child) {
    Peer peer([leaves_a_child](const Wire& wire) {
        const Testbed bed = own_testbed();
        const Side side = accept_from(bed, wire);
        const Service service = bed.listen();
        if (!leaves_a_child || fork() != 0) wire.tell(service.address);
        wire.spin_for();
    });
    const Testbed bed = own_testbed();
    Side side = connect_to(bed, peer);
    const auto address = peer.hear<Address>();
    EXPECT_TRUE(fails(outcome_of_listening(bed, address), Errc::address_in_use));
    Side unanswered = bed.dial(address);
    side.queue_pair.post(Receive{.local = side.memory.slice()}).value();
    side.queue_pair.post(Send{.local = side.memory.slice()}).value();  // The peer has posted no receive.

    peer.kill();
    next<cm::Disconnected>(side.channel);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(next_completion(side.completions).status(), CompletionStatus::flushed);
    next<cm::Rejected>(unanswered.channel);
    EXPECT_TRUE(fails(outcome_of_dialling(bed, address), Errc::connection_refused));
    Service successor = bed.listen(address);
    const Testbed other = own_testbed();
    Pair pair = bed.establish(other.dial(address), successor);
    EXPECT_TRUE(works(pair));
}

TEST(Fabric, KilledPeerIsADisconnectItsPortIsFreeAndNothingRemains) {
    expect_survival_of_a_kill(false);
    EXPECT_FALSE(any_socket_of_own_fabric());
}

TEST(Fabric, KilledPeerIsNoticedThoughItsChildHoldsItsSockets) { expect_survival_of_a_kill(true); }

TEST(Fabric, PortIsFreeThoughAForkedChildHoldsItsSocket) {
    const Testbed one = own_testbed();
    const Testbed other = own_testbed();
    Service service = one.listen();
    const Peer child([](const Wire& wire) { wire.spin_for(); });
    service.id = {};
    EXPECT_TRUE(succeeds(outcome_of_listening(other, service.address)));
    EXPECT_TRUE(succeeds(outcome_of_listening(one, service.address)));
}

TEST(Fabric, MessageOutlivesItsSender) {
    Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        Side side = connect_to(bed, wire);
        fill(side.scratch.bytes(), 7);
        wire.hear();
        side.queue_pair.post(Send{.local = side.scratch.slice()}).value();
        _exit(0);
    });
    const Testbed bed = own_testbed();
    Side side = accept_from(bed, peer);
    side.queue_pair.post(Receive{.local = side.scratch.slice()}).value();
    peer.tell();
    next<cm::Disconnected>(side.channel);
    next_success(side.completions);
    EXPECT_TRUE(holds_pattern(side.scratch.bytes(), 7));
}

TEST(Fabric, FrozenListenerKeepsItsPortAndDelaysNobody) {
    Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        const Side side = accept_from(bed, wire);
    });
    const auto address = peer.hear<Address>();
    peer.freeze();
    const Testbed bed = own_testbed();
    EXPECT_TRUE(fails(outcome_of_listening(bed, address), Errc::address_in_use));
    Side waiting = bed.dial(address, {.timeout = patience});
    Pair pair = bed.connect();
    EXPECT_TRUE(works(pair));
    peer.thaw();
    next<cm::Established>(waiting.channel);
    EXPECT_TRUE(peer.passes());
}

TEST(Fabric, ContextsShareAPortOnDifferentAddressesOnly) {
    const Testbed one = own_testbed();
    const Testbed other = own_testbed();
    const Testbed client = own_testbed();
    Service first = one.listen();
    const std::uint16_t port = first.address.port();
    EXPECT_EQ(outcome_of_listening(other, first.address).error().system_errno(), EADDRINUSE);
    EXPECT_EQ(outcome_of_listening(other, Address::any(AddressFamily::ipv6, port)).error().system_errno(),
              EADDRNOTAVAIL);
    Service second = other.listen(Address::parse("127.0.0.2")->with_port(port));
    Pair to_first = one.establish(client.dial(first.address), first);
    Pair to_second = other.establish(client.dial(second.address), second);
    EXPECT_TRUE(works(to_first));
    EXPECT_TRUE(works(to_second));
    EXPECT_EQ(outcome_of_dialling(client, Address::parse("::1")->with_port(port)).error().reject_reason(), 28);
}

TEST(Fabric, ListenerIsFoundAfterItMovesToAnotherContext) {
    const Testbed one = own_testbed();
    const Testbed other = own_testbed();
    const Testbed client = own_testbed();
    Service service = one.listen();
    const Pair before = one.establish(client.dial(service.address), service);
    service.id = {};
    service = other.listen(service.address);
    Pair after = other.establish(client.dial(service.address), service);
    EXPECT_TRUE(works(after));
}

TEST(Fabric, ContextsThatReachForEachOtherAtOnceAreConnected) {
    Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        Queues queues(bed.device);
        wire.tell(queues.queue_pair.endpoint().value());
        queues.queue_pair.connect(wire.hear<Endpoint>()).value();
        queues.queue_pair.post(Receive{}).value();
        wire.tell();
        wire.hear();
        queues.queue_pair.post(Send{}).value();
        for (int i = 0; i < 2; ++i) next_success(queues.completions);
        wire.hear();
    });
    const Testbed bed = own_testbed();
    Queues queues(bed.device);
    peer.tell(queues.queue_pair.endpoint().value());
    queues.queue_pair.connect(peer.hear<Endpoint>()).value();
    queues.queue_pair.post(Receive{}).value();
    peer.hear();
    peer.freeze();
    queues.queue_pair.post(Send{}).value();
    peer.tell();
    peer.thaw();
    for (int i = 0; i < 2; ++i) next_success(queues.completions);
    peer.tell();
    EXPECT_TRUE(peer.passes());
}

TEST(Fabric, DifferentNamesNeverMeet) {
    const Testbed bed = own_testbed();
    ContextOptions options = on_own_fabric();
    const std::string name = std::string(options.fabric.value_or("")) + ".b";
    options.fabric = name;
    const Testbed stranger(Address(), options);
    const Service service = bed.listen();
    EXPECT_TRUE(fails(outcome_of_dialling(stranger, service.address), Errc::connection_refused));
    EXPECT_TRUE(succeeds(outcome_of_listening(stranger, service.address)));
}

TEST(Fabric, BadNameIsRefused) {
    for (const std::string& name : {std::string("a/b"), std::string("a b"), std::string(129, 'a')}) {
        EXPECT_TRUE(fails(Context::open({.backend = Backend::embedded, .fabric = name}), Errc::invalid_argument,
                          {"RDMX_FABRIC", name, "128"}));
    }
    const std::string longest = (std::string(on_own_fabric().fabric.value_or("")) + std::string(32, 'a')).substr(0, 32);
    Pair pair = Testbed(Address(), {.backend = Backend::embedded, .fabric = longest}).connect();
    EXPECT_TRUE(works(pair));
}

TEST(Fabric, FullOneRefusesAnotherContextAndSaysWhy) {
    const embedded::Rendezvous names(on_own_fabric().fabric.value_or(""));
    std::vector<Result<embedded::Socket>> taken;
    for (std::uint32_t node = 1; node <= embedded::last_node; ++node) {
        taken.push_back(names.listen("node/" + std::to_string(node)));
    }
    EXPECT_TRUE(fails(Context::open(on_own_fabric()), Errc::limit_exceeded, {"510", "RDMX_FABRIC"}));
}

TEST(Fabric, RemoteAddressIsRefusedWithTheWayToSetUpRxe) {
    const Testbed bed = own_testbed();
    const Address remote = Address::parse("[2001:db8::77]:7471").value();
    Side side = bed.unresolved();
    side.id.resolve_address(remote).value();
    EXPECT_TRUE(fails(next<cm::AddressError>(side.channel).error, Errc::address_unavailable, {"rdma link add rxe0"}));

    Queues queues(bed.device);
    Endpoint endpoint = queues.queue_pair.endpoint(Gid::parse("::1").value()).value();
    endpoint.gid = remote.gid();
    EXPECT_TRUE(fails(queues.queue_pair.connect(endpoint), Errc::unreachable, {"rdma link add rxe0"}));
    const Destination destination{.route = {.global = GlobalRoute{.gid = remote.gid()}}};
    EXPECT_TRUE(fails(queues.domain.create_address_handle(destination), Errc::unreachable, {"rdma link add rxe0"}));
}

TEST(Fabric, AutomaticChoiceFallsBackWithOneWarningOnlyWhereTheKernelHasNoDevice) {
    const bool kernel_has_one = Context::open({.backend = Backend::kernel}).has_value();
    std::vector<std::string> lines;
    ContextOptions options = on_own_fabric();
    options.backend = Backend::automatic;
    options.log_level = LogLevel::warn;
    options.log_sink = {[](void* kept, LogLevel /*level*/, std::string_view line) {
                            static_cast<std::vector<std::string>*>(kept)->emplace_back(line);
                        },
                        &lines};
    EXPECT_EQ(Context::open(options)->backend(), kernel_has_one ? Backend::kernel : Backend::embedded);
    ASSERT_EQ(lines.size(), kernel_has_one ? 0U : 1U);
    for (const std::string& line : lines) EXPECT_NE(line.find("rdmx0"), std::string::npos);
}

class AsRoot : public ::testing::Test {
protected:
    void SetUp() override {
        if (geteuid() != 0) GTEST_SKIP() << "changing the user or the network namespace needs root";
    }

    static void expect_apart_after(const std::function<int()>& separate) {
        Peer peer([&](const Wire& wire) {
            ASSERT_EQ(separate(), 0);
            const Testbed bed = own_testbed();
            const auto address = wire.hear<Address>();
            EXPECT_TRUE(fails(outcome_of_dialling(bed, address), Errc::connection_refused));
            Service service = bed.listen(address);
            Pair pair = bed.establish(own_testbed().dial(address), service);
            EXPECT_TRUE(works(pair));
        });
        const Testbed bed = own_testbed();
        const Service service = bed.listen();
        peer.tell(service.address);
        EXPECT_TRUE(peer.passes());
    }

    static constexpr uid_t nobody = 65534;
};

TEST_F(AsRoot, AnotherUserIsApart) {
    expect_apart_after([] { return setuid(nobody); });
}

TEST_F(AsRoot, AnotherNetworkNamespaceIsApart) {
    if (Peer probe([](const Wire& /*wire*/) { _exit(unshare(CLONE_NEWNET)); }); !probe.passes()) {
        GTEST_SKIP() << "this container cannot make a network namespace";
    }
    expect_apart_after([] { return unshare(CLONE_NEWNET); });
}

TEST_F(AsRoot, AnotherUserIsToldByItsCredentialsAndNotByTheName) {
    const embedded::Rendezvous names(on_own_fabric().fabric.value_or(""));
    Peer peer([&](const Wire& wire) {
        ASSERT_EQ(setuid(nobody), 0);
        const embedded::Socket squatted = names.listen("squatted").value();
        const embedded::Socket socket = names.connect("node/" + std::to_string(wire.hear<std::uint32_t>())).value();
        std::array<std::byte, 8> record{};
        std::vector<UniqueFd> files;
        ASSERT_TRUE(becomes_readable(socket.fd()));
        EXPECT_EQ(socket.receive(record, files), 0U);
        wire.tell();
        wire.hear();
    });
    const Testbed bed = own_testbed();
    peer.tell(embedded::node_of(Queues(bed.device).queue_pair.number()));
    peer.hear();
    EXPECT_TRUE(names.connect("squatted").has_value());
    EXPECT_TRUE(names.list("squat")->empty());
    while (names.connect("squatted")) continue;  // With its backlog full, it shows no credentials.
    EXPECT_TRUE(names.list("squat")->empty());
    peer.tell();
    EXPECT_TRUE(peer.passes());
}

}  // namespace
}  // namespace rdmx::test
