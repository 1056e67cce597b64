// What the host's set-up does to a program: names, routes, users and limits.

#include <grp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "kernel/guest.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class Host : public DeviceTest {
public:
    /// The first failure on the way to a route, whether a call returns it or an event does.
    [[nodiscard]] Result<> route_to(std::string_view peer, const cm::ResolveOptions& options = {}) {
        if (const Result<> started = id.resolve_address(peer, options); !started) return started;
        const cm::Event resolved = channel.next(patience).value();
        if (const auto* failure = resolved.get_if<cm::AddressError>()) return failure->error;
        if (const Result<> started = id.resolve_route(); !started) return started;
        const cm::Event routed = channel.next(patience).value();
        if (const auto* failure = routed.get_if<cm::RouteError>()) return failure->error;
        return {};
    }

    /// After any failure to resolve, the same id must still reach a listener.
    void expect_id_is_usable() {
        Service service = listen();
        ASSERT_TRUE(succeeds(route_to(service.address.to_string())));
        Queues queues(device);
        id.connect(queues.queue_pair).value();
        next<cm::ConnectRequest>(service.channel);
    }

    static void become_ordinary_user(rlim_t locked_memory) {
        constexpr uid_t nobody = 65'534;
        const rlimit limit{locked_memory, locked_memory};
        if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || setgroups(0, nullptr) != 0 || setgid(nobody) != 0 ||
            setuid(nobody) != 0) {
            throw std::runtime_error("cannot give up root");
        }
    }

    cm::EventChannel channel = new_channel();
    cm::Id id = channel.create_id().value();
};

TEST_F(Host, NameIsResolvedToTheFirstOfItsAddressesThatWorks) {
    shell("printf '%s rdmx-server\\n' ::1 127.0.0.1 " + address.to_string() + " >>/etc/hosts");
    Service service = listen();
    ASSERT_TRUE(succeeds(route_to("rdmx-server:" + std::to_string(service.address.port()))));
    EXPECT_EQ(id.peer_address().value(), service.address);
    Side client;
    static_cast<Queues&>(client) = Queues(device);
    client.id = std::move(id);
    client.channel = std::move(channel);
    client.id.connect(client.queue_pair).value();
    Pair pair = establish(std::move(client), service);
    EXPECT_TRUE(works(pair));
}

TEST_F(Host, UnknownNameIsReportedWithItsStage) {
    const Result<> outcome = route_to("nowhere.invalid:7471", {.timeout = patience});
    EXPECT_TRUE(fails(outcome, Errc::name_not_found, {"nowhere.invalid"}));
    EXPECT_EQ(outcome.error().stage(), Stage::name_lookup);
    EXPECT_TRUE(fails(cm::NameLookup::start(context, "nowhere.invalid:1").value().get(patience), Errc::name_not_found));
    expect_id_is_usable();
}

TEST_F(Host, LoopbackNamesTheAddressesThatWouldWork) {
    for (const std::string_view peer : {"127.0.0.1:7471", "[::1]:7471", "localhost:7471"}) {
        SCOPED_TRACE(peer);
        EXPECT_TRUE(fails(route_to(peer), Errc::address_unavailable, {"loopback", address.to_string()}));
    }
    EXPECT_TRUE(fails(id.listen(Address::parse("127.0.0.1").value()), Errc::address_unavailable, {"loopback"}));
    expect_id_is_usable();
}

TEST_F(Host, AddressOnNoRdmaDeviceNamesTheAddressesThatWouldWork) {
    shell("ip address replace 198.18.0.1/24 dev eth1");
    const std::string usable = address.to_string();
    EXPECT_TRUE(
        fails(id.bind(Address::parse("198.18.0.1").value()), Errc::address_unavailable, {"no RDMA device", usable}));
    EXPECT_TRUE(fails(route_to("198.18.0.1:7471"), Errc::address_unavailable, {"no RDMA device", usable}));
    expect_id_is_usable();
}

TEST_F(Host, PeerWithNoRouteIsUnreachable) {
    const Result<> outcome = route_to("203.0.113.9:7471");
    EXPECT_TRUE(fails(outcome, Errc::unreachable, {"203.0.113.9", "no route"}));
    EXPECT_EQ(outcome.error().stage(), Stage::resolve_address);
    expect_id_is_usable();
}

TEST_F(Host, NeighbourThatDoesNotAnswerIsUnreachable) {
    const Result<> outcome = route_to("192.0.2.77:7471", {.timeout = 100ms});
    EXPECT_TRUE(fails(outcome, Errc::unreachable, {"192.0.2.77", "does not answer"}));
    EXPECT_EQ(outcome.error().system_errno(), ETIMEDOUT);
    expect_id_is_usable();
}

TEST_F(Host, KilledPeerIsReported) {
    Service service = listen();
    std::jthread peer([target = service.address] {
        EXPECT_FALSE(passes_in_child([&target] {
            Side client = Testbed().dial(target);
            client.queue_pair.post(Receive{.local = client.memory.slice()}).value();
            next<cm::Established>(client.channel);
            static_cast<void>(raise(SIGKILL));
        }));
    });
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request);
    next<cm::Established>(server.channel);
    EXPECT_NO_THROW(static_cast<void>(close_reason(server.channel)));
}

TEST_F(Host, OrdinaryUserOverTheLockedMemoryLimitIsToldHowToRaiseIt) {
    EXPECT_TRUE(passes_in_child([] {
        become_ordinary_user(65'536);
        Pair pair = Testbed().connect();
        EXPECT_TRUE(fails(pair.client.domain.allocate(1U << 20U), Errc::out_of_resources,
                          {"1 MiB", "64 KiB", "ulimit -l", "LimitMEMLOCK", "--ulimit memlock"}));
        EXPECT_TRUE(
            fails(pair.client.domain.allocate(60'000), Errc::out_of_resources, {"registered already", "64 KiB"}));
        EXPECT_TRUE(works(pair));
    }));
    EXPECT_TRUE(passes_in_child([] {
        become_ordinary_user(0);
        EXPECT_TRUE(fails(Testbed().device.create_protection_domain().value().allocate(1), Errc::out_of_resources,
                          {"ulimit -l"}));
    }));
}

TEST_F(Host, OrdinaryUserIsToldWhichPermissionIsMissing) {
    shell("chmod 600 /dev/infiniband/uverbs*");
    EXPECT_TRUE(passes_in_child([this] {
        become_ordinary_user(65'536);
        const Context own = Context::open().value();
        EXPECT_TRUE(fails(own.open_device(), Errc::permission_denied, {"/dev/infiniband/uverbs"}));
        EXPECT_TRUE(fails(cm::EventChannel::create(own).value().create_id().value().bind(address.with_port(80)),
                          Errc::permission_denied, {"CAP_NET_BIND_SERVICE"}));
    }));
    shell("chmod 666 /dev/infiniband/uverbs*");
}

TEST_F(Host, RunningOutOfDescriptorsAtAnyStepIsExplainedAndLeaksNone) {
    EXPECT_TRUE(passes_in_child([this] {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        const rlimit usual = limit;
        const std::size_t before = open_descriptors();
        const auto set_up = [this] {
            const Testbed bed(address, {.worker_threads = false});
            const CompletionChannel shared = bed.device.create_completion_channel().value();
            const Side client = bed.client_of(address.with_port(7471));
        };
        int failures = 0;
        for (limit.rlim_cur = before - 3;; ++limit.rlim_cur, ++failures) {
            setrlimit(RLIMIT_NOFILE, &limit);
            try {
                set_up();
                break;
            } catch (const Exception& exception) {
                ASSERT_TRUE(fails(exception.error(), Errc::out_of_resources, {"ulimit -n"})) << "after " << failures;
            }
        }
        setrlimit(RLIMIT_NOFILE, &usual);
        EXPECT_GT(failures, 5);
        EXPECT_EQ(open_descriptors(), before);
    }));
}

}  // namespace
}  // namespace rdmx::test
