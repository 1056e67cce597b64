// RDMX_FAULTS: its language, and the rules that wait for a command or an event.

#include <cerrno>
#include <cstdlib>

#include "embedded/faulty_bed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
class FaultsVariable : public ::testing::Test {
protected:
    ~FaultsVariable() override { unsetenv("RDMX_FAULTS"); }

    static ContextOptions with(const std::string& rules) {
        setenv("RDMX_FAULTS", rules.c_str(), 1);
        ContextOptions options = on_own_fabric();
        options.log_level = LogLevel::off;
        return options;
    }

    Testbed peer{on_own_fabric()};
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(FaultsVariable, MistakeIsAnErrorThatNamesIt) {
    for (const auto& [rule, phrase] : std::initializer_list<std::pair<std::string, const char*>>{
             {"fial connect EIO", "\"fial\" is not a rule; there are fail, delay"},
             {"fail conect EIO", "\"conect\" is not a command; there are create_id"},
             {"fail poll_cq EIO", "\"poll_cq\" is not a command"},
             {"fail connect", "its form is `fail COMMAND ERRNO`"},
             {"fail connect EWHAT", "\"EWHAT\" is not a number or an errno"},
             {"fail connect -5", "an errno is a number from 1"},
             {"fail connect EINTR", "repeats an interrupted command"},
             {"fail connect EIO afer=1", "\"afer\" is not an option"},
             {"fail connect EIO on=listen", "\"on\" is not an option"},
             {"fail connect EIO times=1 times=2", "\"times\" is given twice"},
             {"fail connect EIO after=-1", "\"-1\" is not a count"},
             {"delay connect 5", "\"5\" is not a time"},
             {"delay connect 4000000000s", "0 to 24 hours"},
             {"drop rtu", "\"rtu\" is not a step; there are request"},
             {"reject disconnect_reply", "can be rejected"},
             {"reject request 256", "\"256\" is not a reason"},
             {"lose_datagrams chance=nan", "a chance is a number from 0 to 1"},
             {"replace established port_error", "\"port_error\" is not an event"},
             {"replace connect_request rejected", "brings a new id"},
             {"deliver port_error 5", "has no status"},
             {"silence after=3", "name one with on="},
             {"silence on=sunday", "\"sunday\" is not a command or an event"},
             {"limit max_qp 4", "\"max_qp\" is not a limit; there are max_region_size"},
             {"limit max_read_depth 129", "max_read_depth takes 0 to 128"},
             {"seed 1 times=2", "its form is `seed NUMBER`"},
             {"gid 256 ::1", "0 to 255"},
             {"gid 1 ::2", "GID 1 is given twice"},
             {"gid 2 nowhere", "\"nowhere\" is not an IP address"},
             {"gid 2 ::1 v3", "\"v3\" is not roce_v1 or roce_v2"},
             {"handshake_timeout 0s", "1 ms to 24 hours"}}) {
        EXPECT_TRUE(fails(Context::open(with("gid 1 ::1; " + rule)), Errc::invalid_argument,
                          {"read RDMX_FAULTS", '"' + rule + '"', phrase}));
    }
}

TEST_F(FaultsVariable, IsRefusedWithTheKernelsDevices) {
    ContextOptions options = with("drop reply");
    options.backend = Backend::kernel;
    EXPECT_TRUE(fails(Context::open(options), Errc::invalid_argument, {"RDMX_FAULTS", "RDMX_BACKEND=embedded"}));
}

TEST_F(FaultsVariable, TakesTheNameOfEveryCommandOfTheMock) {
    int named = 0;
    for (std::uint16_t number = 0; number < 0x140; ++number) {
        std::string name(to_string(testing::Command{number}));
        if (name == "UNKNOWN") continue;
        for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
        EXPECT_TRUE(succeeds(Context::open(with("fail " + name + " EIO"))));
        ++named;
    }
    EXPECT_GE(named, 41);
}

TEST_F(FaultsVariable, LogsThatItIsInForceAndEachStrike) {
    std::string lines;
    ContextOptions options = with("fail alloc_pd ENOMEM after=1");
    options.log_level = LogLevel::info;
    options.log_sink = {[](void* text, LogLevel, std::string_view line) { *static_cast<std::string*>(text) += line; },
                        &lines};
    const Testbed bed(options);
    EXPECT_NE(lines.find("RDMX_FAULTS is in force"), std::string::npos);
    EXPECT_TRUE(succeeds(bed.device.create_protection_domain()));
    EXPECT_EQ(bed.device.create_protection_domain().error().system_errno(), ENOMEM);
    EXPECT_NE(lines.find("injected fault: fail at alloc_pd"), std::string::npos) << lines;
}

TEST_F(FaultsVariable, SetsLimitsAndGids) {
    const Testbed bed(with(" limit max_read_depth 4 ;; gid 9 192.0.2.9\n gid 2 2001:db8::9 roce_v1;"));
    EXPECT_EQ(bed.device.limits().max_initiator_depth, 4U);
    EXPECT_EQ(bed.device.gids().value(),
              (std::vector<GidEntry>{{Gid::parse("2001:db8::9").value(), 2, GidType::roce_v1, 1},
                                     {Gid::parse("::ffff:192.0.2.9").value(), 9, GidType::roce_v2, 1}}));
}

TEST_F(FaultsVariable, ChangesStepsAndEvents) {
    const Testbed bed(
        with("reject request 8; drop request; postpone request 30ms; delay connect 30ms after=2;"
             "handshake_timeout 1s; replace route_resolved route_error ETIMEDOUT after=3"));
    Service service = peer.listen();
    for (const Errc code : {Errc::connection_refused, Errc::timed_out}) {
        Side client = bed.dial(service.address, {.timeout = code == Errc::timed_out ? moment : patience});
        EXPECT_TRUE(fails(close_reason(client.channel), code));
    }
    const auto start = Clock::now();
    const Side third = bed.dial(service.address);
    next<cm::ConnectRequest>(service.channel);
    EXPECT_GE(Clock::now() - start, 60ms);
    EXPECT_ANY_THROW(static_cast<void>(bed.client_of(service.address)));
}

TEST_F(FaultsVariable, EventGoesToTheIdThatSetItOff) {
    const Testbed bed(with("deliver disconnected ECONNRESET on=accept after=1; deliver 99 on=established wait=1ms"));
    Pair first = connect_across(bed, peer);
    Pair second = connect_across(bed, peer);
    EXPECT_EQ(close_reason(second.client.channel).error().system_errno(), ECONNRESET);
    Pair third = connect_across(peer, bed);
    EXPECT_EQ(next<cm::RawEvent>(third.server.channel).number, 99U);
    EXPECT_TRUE(no_event(first.client.channel));
    EXPECT_TRUE(works(first));
}

TEST_F(FaultsVariable, QueuePairEventGoesToTheOneThatPosted) {
    const Testbed bed(with("deliver path_migrated on=post_recv"));
    Queues idle(bed.device);
    Queues busy(bed.device);
    busy.queue_pair.post(Receive{}).value();
    EXPECT_EQ(busy.queue_pair.try_next_event().value().value().kind, AsyncEventKind::path_migrated);
    EXPECT_FALSE(idle.queue_pair.try_next_event().value());
}

TEST_F(FaultsVariable, SilenceBeginsAndEndsOnCue) {
    const Testbed bed(with("silence; resume on=connect"));
    Service service = peer.listen();
    Side unheard = bed.dial(service.address, {.timeout = moment});
    EXPECT_TRUE(fails(close_reason(unheard.channel), Errc::timed_out));
    Pair pair = peer.establish(bed.dial(service.address), service);
    EXPECT_TRUE(works(pair));
}

TEST_F(FaultsVariable, DeviceGoesAfterTheChosenSendAndReturns) {
    const Testbed bed(with("remove_device on=post_send after=1; restore_device on=post_send after=1 wait=30ms"));
    Pair pair = connect_across(bed, peer);
    EXPECT_TRUE(delivers(pair.client, pair.server));
    pair.client.queue_pair.post(Send{}).value();
    next<cm::DeviceRemoved>(pair.client.channel);
    EXPECT_TRUE(eventually([&] { return bed.context.devices().value().size() == 1; }));
}

}  // namespace
}  // namespace rdmx::test
