// What goes on working when a process dies or a path fails.

#include <sys/mman.h>

#include "embedded/peer.hpp"

namespace rdmx::test {
namespace {

TEST(Failover, AnXrcTargetOutlivesItsKilledMakerOnlyIfSomebodyHoldsIt) {
    const UniqueFd file(memfd_create("xrc", MFD_CLOEXEC));
    const Peer maker([&file](const Wire& wire) {
        const Testbed bed = own_testbed();
        const XrcDomain xrc = bed.device.open_xrc_domain(file.get()).value();
        const QueuePair held = xrc.create_target().value();
        const QueuePair dropped = xrc.create_target().value();
        wire.tell(held.number());
        wire.tell(dropped.number());
        wire.spin_for();
    });
    const auto held = maker.hear<std::uint32_t>();
    const auto dropped = maker.hear<std::uint32_t>();
    const Testbed bed = own_testbed();
    const XrcDomain xrc = bed.device.open_xrc_domain(file.get(), XrcOpen::join).value();
    QueuePair target = xrc.open_target(held).value();
    maker.kill();
    EXPECT_TRUE(eventually([&] { return fails(xrc.open_target(dropped), Errc::invalid_argument, {"no target"}); }));

    // This context may get the dead one's node number, and with it the numbers of its queue pairs.
    const Testbed successor = own_testbed();
    EXPECT_NE(successor.device.open_xrc_domain(file.get(), XrcOpen::join)->create_target().value().number(), held);

    Queues from(successor.device, {.queue_pair = {.type = QueuePairType::xrc_initiator}});
    Queues to(bed.device);
    auto shared = to.domain.create_shared_receive_queue({.xrc_domain = &xrc, .completions = &to.completions}).value();
    shared.post(Receive{}).value();
    const Endpoint own = from.queue_pair.endpoint().value();
    from.queue_pair.connect(target.endpoint().value()).value();
    target.connect(own).value();
    from.complete(WorkRequest(Send{}).via(shared.number().value()));
    EXPECT_EQ(next_success(to.completions).queue_pair(), held);
}

TEST(Failover, AnArmedPathIsTakenWhenTheRetriesRunOut) {
    const Testbed bed = own_testbed();
    Queues near(bed.device);
    Queues far(bed.device);
    const Endpoint own = near.queue_pair.endpoint().value();
    near.queue_pair.connect(far.queue_pair.endpoint().value(), {.ack_timeout = std::chrono::microseconds(100)}).value();
    const AlternatePath path{.route = near.queue_pair.attributes().value().route.value(),
                             .ack_timeout = std::chrono::seconds(1)};
    EXPECT_TRUE(fails(near.queue_pair.modify({.migration_state = MigrationState::rearm}), Errc::invalid_argument));
    near.queue_pair.modify({.alternate_path = path, .migration_state = MigrationState::rearm}).value();

    // The peer stays silent until the first path has been given up.
    near.queue_pair.post(Write{.remote = far.memory.remote()}).value();
    EXPECT_TRUE(eventually([&] {
        return near.queue_pair.try_next_event().value().value_or(AsyncEvent{}).kind == AsyncEventKind::path_migrated;
    }));
    far.queue_pair.connect(own).value();
    next_success(near.completions);
}

}  // namespace
}  // namespace rdmx::test
