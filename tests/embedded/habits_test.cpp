// Each habit shows, and the library copes with it, natively and through libibverbs.

#include <dlfcn.h>

#include "embedded/faulty_bed.hpp"

namespace rdmx::test {
namespace {

using testing::Habit;

FaultyBed bed_with(VerbsProvider provider, std::vector<Habit> habits, const testing::EmbeddedLimits& limits = {}) {
    // This program has the static library, beside which there is no libibverbs to be found.
    if (dlopen(RDMX_OWN_IBVERBS, RTLD_NOW) == nullptr) throw std::runtime_error("cannot load " RDMX_OWN_IBVERBS);
    return FaultyBed({.context = {.verbs = provider}, .limits = limits, .habits = std::move(habits)});
}

class WithHabit : public ::testing::TestWithParam<VerbsProvider> {
public:
    static FaultyBed with(Habit habit, const testing::EmbeddedLimits& limits = {}) {
        return bed_with(GetParam(), {habit}, limits);
    }
};
INSTANTIATE_TEST_SUITE_P(Providers, WithHabit, ::testing::Values(VerbsProvider::native, VerbsProvider::libibverbs));

TEST_P(WithHabit, CapacitiesAreRoundedUpAndCanBeUsed) {
    const FaultyBed bed = with(Habit::rounded_capacities);
    EXPECT_EQ(bed.device.provider(), GetParam());
    Queues queues(bed.device, {.queue_pair = {.capacity = {100, 5, 3, 3, 70}}, .completions = {.capacity = 100}});
    const QueuePairCapacity got = queues.queue_pair.capacity();
    EXPECT_EQ(std::tuple(got.send_depth, got.receive_depth, got.send_slices, got.receive_slices, got.inline_bytes),
              std::tuple(128, 8, 6, 4, 124));
    EXPECT_EQ(queues.completions.capacity(), 127U);
    EXPECT_EQ(queues.domain.create_shared_receive_queue({.depth = 100})->depth(), 127U);
    EXPECT_EQ(queues.queue_pair.post(std::vector<Receive>(9)).posted(), 8U);
}

TEST_P(WithHabit, UndefinedFieldsArePoisoned) {
    const FaultyBed bed = with(Habit::poisoned_completions);
    auto [client, server] = bed.connect();
    server.queue_pair.post(Receive{.local = server.scratch.slice(), .id = 1}).value();
    server.queue_pair.post(Receive{.local = server.scratch.slice(), .id = 2}).value();
    EXPECT_EQ(client.complete(Send{.local = client.memory.slice(0, 8)}).size(), 0xDEADBEEF);
    const Completion received = next_success(server.completions);
    EXPECT_EQ(std::tuple(received.size(), received.immediate(), received.source_queue_pair()),
              std::tuple(8, std::nullopt, 0xDEADBEEF));
    server.queue_pair.flush().value();
    const Completion flushed = next_completion(server.completions);
    EXPECT_EQ(std::tuple(flushed.id(), flushed.queue_pair(), flushed.kind()),
              std::tuple(2, server.queue_pair.number(), CompletionKind{0xDEADBEEF}));
}

TEST_P(WithHabit, FlushesComeLate) {
    const FaultyBed bed = with(Habit::late_flushes);
    Queues queues(bed.device);
    queues.queue_pair.post(Receive{}).value();
    const Clock::time_point start = Clock::now();
    queues.queue_pair.flush().value();
    EXPECT_EQ(next_completion(queues.completions).status(), CompletionStatus::flushed);
    EXPECT_GE(Clock::now() - start, std::chrono::milliseconds(2));
}

TEST_P(WithHabit, ARefusalAfterTheEndIsFlushedWhateverItsErrno) {
    for (const Habit habit : {Habit::einval_after_end, Habit::eio_after_end}) {
        const FaultyBed bed = with(habit);
        auto [client, server] = bed.connect();
        // This fails both queue pairs behind the library's back.
        client.queue_pair.post(Write{.local = client.memory.slice(0, 8), .remote = server.scratch.remote()}).value();
        EXPECT_TRUE(fails(server.queue_pair.post(Receive{}), Errc::flushed, {"not posted"}));
        EXPECT_TRUE(fails(client.queue_pair.post(Send{}), Errc::flushed, {"not posted"}));
        std::array<WorkRequest, 2> batch{Send{}, Send{}};
        EXPECT_TRUE(fails(client.queue_pair.post(batch), Errc::flushed));
    }
    const FaultyBed bed = with(Habit::enomem_if_never_ready);
    Queues never(bed.device);
    never.queue_pair.flush().value();
    EXPECT_TRUE(fails(never.queue_pair.post(Send{}), Errc::flushed));
    Pair pair = bed.connect();
    pair.client.queue_pair.flush().value();
    EXPECT_TRUE(succeeds(pair.client.queue_pair.post(Send{})));
}

TEST_P(WithHabit, AnEmptySliceInAListTakesNothing) {
    const FaultyBed bed = with(Habit::empty_slice_is_2gib);
    for (const bool shares : {false, true}) {
        Service service = bed.listen();
        Side client = bed.dial(service.address);
        Queues server(bed.device, {.queue_pair = {.capacity = {.receive_slices = 2}}});
        SharedReceiveQueue shared = server.domain.create_shared_receive_queue({.slices = 2}).value();
        if (shares)
            server.queue_pair =
                server.domain.create_queue_pair(server.completions, {.shared_receive_queue = &shared}).value();
        const cm::Id id = next<cm::ConnectRequest>(service.channel).accept(server.queue_pair).value();
        next<cm::Established>(client.channel);

        const std::array list{server.memory.slice(0, 0), server.memory.slice(100, 8)};
        const Receive whole{.local = server.memory.slice(100, 8)};
        const std::array<Receive, 4> batch{whole, {.local = list}, {.local = list}, whole};
        (shares ? shared.post(batch[1]) : server.queue_pair.post(batch[1])).value();
        (shares ? shared.post(batch) : server.queue_pair.post(batch)).value();
        for (std::size_t seed = 0; seed <= batch.size(); ++seed) {
            fill(client.memory.bytes(), seed);
            client.complete(Send{.local = client.memory.slice(0, 8)});
            next_success(server.completions);
            EXPECT_TRUE(holds_pattern(list[1].bytes(), seed));
            EXPECT_TRUE(all_zero(server.memory.bytes().first(100)));
        }
    }
}

TEST_P(WithHabit, AReadOfMoreSlicesThanTheDeviceFillsIsRefused) {
    const FaultyBed bed = with(Habit::extra_read_slices_ignored);
    auto [client, server] = bed.connect({.client = {.queue_pair = {.capacity = {.send_slices = 2}}}});
    const std::array two{client.memory.slice(0, 8), client.memory.slice(64, 8)};
    const Read read{.local = two, .remote = server.memory.remote()};
    EXPECT_TRUE(fails(client.queue_pair.post(read), Errc::limit_exceeded, {"max_read_slices is 1"}));
    std::array<WorkRequest, 2> batch{Write{.local = two, .remote = server.memory.remote()}, read};
    const BatchResult outcome = client.queue_pair.post(batch);
    EXPECT_TRUE(fails(outcome, Errc::limit_exceeded));
    EXPECT_EQ(outcome.posted(), 1U);
}

TEST_P(WithHabit, EioFromAHealthyDeviceIsNotItsRemoval) {
    const FaultyBed bed = with(Habit::eio_for_shortage, {.max_completion_queues = 0});
    const Error error = bed.device.create_completion_queue().error();
    EXPECT_EQ(error.system_errno(), EIO);
    EXPECT_NE(error.code(), Errc::device_removed);
}

TEST(Refusals, ASendDepthThatDoesNotFitIsFoundButAPassingRefusalIsNotBlamedOnIt) {
    FaultyBed bed;
    const Queues queues(bed.device);
    // The first trial repeats the request, and all that follow are smaller.
    bed.faults.fail(testing::Command::create_qp, EINVAL, {.times = 2});
    EXPECT_TRUE(fails(queues.queue_pair.create_similar(), Errc::limit_exceeded, {"send_depth is 64", "at most 63"}));
    bed.faults.fail(testing::Command::create_qp, EINVAL);
    EXPECT_TRUE(fails(queues.queue_pair.create_similar(), Errc::invalid_argument));
}

TEST(VendorOptions, SettingGivesWhatTheDeviceTookAtItsNextTransition) {
    const FaultyBed bed = bed_with(VerbsProvider::libibverbs, {Habit::ece_masked_late});
    for (const bool initialize : {false, true}) {
        Queues queues(bed.device, {.queue_pair = {.initialize = initialize}});
        const std::uint32_t vendor = queues.queue_pair.ece()->vendor_id;
        EXPECT_EQ(queues.queue_pair.set_ece({vendor, 0b1110}).value(), (Ece{vendor, 0b0110}));
    }
}

TEST(VendorOptions, AnOfferFromADeviceThatOnlyNamesItsVendorStillConnects) {
    const FaultyBed bed = bed_with(VerbsProvider::libibverbs, {Habit::ece_absent});
    const Ece own = Queues(bed.device).queue_pair.ece().value();
    ASSERT_NE(own.vendor_id, 0U);
    Pair pair = bed.connect({.connect = {.ece = own}, .accept = {.ece = own}});
    EXPECT_TRUE(works(pair));
}

TEST(VendorOptions, ConnectOffersItsOptionsAndAListenerGrantsOnlyThoseItHas) {
    const FaultyBed bed = bed_with(VerbsProvider::libibverbs, {Habit::ece_masked_late});
    const Ece own = Queues(bed.device).queue_pair.ece().value();
    Loop loop = Loop::create(bed.context).value();
    Service service = bed.listen();
    auto connecting = rdmx::connect(loop, service.address);
    ASSERT_TRUE(eventually([&] { return loop.step() && readable_now(service.channel.fd()); }));
    EXPECT_EQ(next<cm::ConnectRequest>(service.channel).peer().ece, own);

    Listener listener = Listener::listen(loop, bed.address).value();
    Side client = bed.dial(listener.local_address(), {.ece = {own.vendor_id, 0b1101}});
    const Connection accepted = listener.next_request(patience).wait().value().accept(loop).value();
    EXPECT_EQ(next<cm::Established>(client.channel).ece, (Ece{own.vendor_id, 0b0101}));
}

}  // namespace
}  // namespace rdmx::test
