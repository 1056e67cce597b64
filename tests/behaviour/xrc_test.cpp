// XRC: one connection that reaches many shared receive queues, in one process or several.

#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

/// An XRC shared receive queue, in a protection domain of its own.
struct Mailbox : Queues {
    Mailbox(const Device& device, const XrcDomain& xrc)
        : Queues(device),
          shared(domain.create_shared_receive_queue({.xrc_domain = &xrc, .completions = &completions}).value()),
          number(shared.number().value()) {}

    SharedReceiveQueue shared;
    std::uint32_t number;
};

Queues make_initiator(const Device& device) {
    return Queues(device, {.queue_pair = {.type = QueuePairType::xrc_initiator}});
}

void link_xrc(QueuePair& initiator, QueuePair& target, const EndpointOptions& options = {}) {
    const Endpoint own = initiator.endpoint().value();
    initiator.connect(target.endpoint().value(), options).value();
    target.connect(own, options).value();
}

void expect_mail(Queues& from, Mailbox& to, std::uint32_t target) {
    to.shared.post(Receive{to.memory.slice()}).value();
    fill(from.memory.bytes(), to.number);
    from.complete(WorkRequest(Send{.local = from.memory.slice()}).via(to.number));
    EXPECT_EQ(next_success(to.completions).queue_pair(), target);
    EXPECT_TRUE(holds_pattern(to.memory.bytes(), to.number));
}

class Xrc : public DeviceTest {
public:
    Xrc() = default;
    Xrc(const Xrc&) = delete;
    Xrc& operator=(const Xrc&) = delete;
    ~Xrc() override { close(file); }

    void SetUp() override {
        if (!device.capabilities().xrc) {
            EXPECT_TRUE(fails(device.create_xrc_domain(), Errc::not_supported, {"XRC"}));
            EXPECT_TRUE(fails(device.open_xrc_domain(file), Errc::not_supported, {"XRC"}));
            const Queues plain(device);
            EXPECT_TRUE(fails(plain.domain.create_queue_pair(plain.completions, {.type = QueuePairType::xrc_initiator}),
                              Errc::not_supported));
            GTEST_SKIP() << "the device has no XRC";
        }
        xrc = device.open_xrc_domain(file, XrcOpen::create).value();
        target = xrc.create_target().value();
        sender = make_initiator(device);
    }

    int file = memfd_create("xrc", MFD_CLOEXEC);
    XrcDomain xrc;
    QueuePair target;
    Queues sender;
};

TEST_F(Xrc, OneConnectionReachesEachQueueByItsNumber) {
    link_xrc(sender.queue_pair, target);
    std::array boxes{Mailbox(device, xrc), Mailbox(device, xrc)};
    EXPECT_NE(boxes[0].number, boxes[1].number);
    for (std::uint64_t id = 0; id < 20; ++id) {
        Mailbox& box = boxes.at(id / 2 % 2);
        box.shared.post(Receive{box.memory.slice(), id}).value();
        sender.queue_pair.post(WorkRequest(Send{.id = id, .immediate = id}).via(box.number)).value();
    }
    for (std::uint64_t id = 0; id < 20; ++id) {
        EXPECT_EQ(next_success(sender.completions).id(), id);
        EXPECT_EQ(next_success(boxes.at(id / 2 % 2).completions).immediate(), id);
    }
    expect_mail(sender, boxes[1], target.number());
}

TEST_F(Xrc, ConnectsThroughTheConnectionManager) {
    cm::EventChannel passive = new_channel();
    cm::Id listener = passive.create_id(PortSpace::ib, {.type = QueuePairType::xrc_target}).value();
    listener.listen(address).value();
    Side active = unresolved(PortSpace::ib, {.type = QueuePairType::xrc_initiator});
    resolve(active.channel, active.id, listener.local_address().value());
    EXPECT_TRUE(fails(active.id.connect(target), Errc::invalid_argument, {"xrc_initiator"}));
    active.id.connect(sender.queue_pair).value();
    const cm::Id accepted = next<cm::ConnectRequest>(passive).accept(target).value();
    next<cm::Established>(active.channel);
    next<cm::Established>(passive);
    Mailbox box(device, xrc);
    expect_mail(sender, box, target.number());

    active.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(passive)));
    EXPECT_EQ(target.state().value(), QueuePairState::error);
}

TEST_F(Xrc, RemoteKeysAreLookedUpInTheQueuesProtectionDomain) {
    link_xrc(sender.queue_pair, target);
    const Mailbox box(device, xrc);
    const Mailbox other(device, xrc);
    fill(sender.scratch.bytes(), 1);
    const WorkRequest write = Write{.local = sender.scratch.slice(), .remote = box.memory.remote()};
    sender.complete(write.via(box.number));
    sender.complete(WorkRequest(Read{.local = sender.memory.slice(), .remote = box.memory.remote()}).via(box.number));
    EXPECT_TRUE(holds_pattern(sender.memory.bytes().first(sender.scratch.size()), 1));
    sender.complete(
        WorkRequest(FetchAdd{.local = sender.memory.slice(0, 8), .remote = box.memory.remote(1024, 8), .add = 1})
            .via(box.number));
    EXPECT_FALSE(all_zero(box.memory.bytes().subspan(1024, 8)));
    sender.queue_pair.post(write.via(other.number)).value();
    EXPECT_EQ(next_completion(sender.completions).status(), CompletionStatus::remote_access_error);
    EXPECT_EQ(target.state().value(), QueuePairState::error);
}

TEST_F(Xrc, AQueueOfAnotherDomainIsOutOfReach) {
    link_xrc(sender.queue_pair, target, {.ack_timeout = std::chrono::milliseconds(1), .retry_count = 1});
    Mailbox stranger(device, device.create_xrc_domain().value());
    stranger.shared.post(Receive{}).value();
    sender.queue_pair.post(WorkRequest(Send{}).via(stranger.number)).value();
    EXPECT_FALSE(next_completion(sender.completions).ok());
    EXPECT_TRUE(no_completion(stranger.completions));
}

using WithoutXrc = DeviceTest;

TEST_F(WithoutXrc, ARequestThatNamesASharedQueueIsRefused) {
    Pair pair = connect();
    EXPECT_TRUE(
        fails(pair.client.queue_pair.post(WorkRequest(Send{}).via(1)), Errc::invalid_argument, {"xrc_initiator"}));
}

TEST_F(Xrc, RequestsThatDoNotSuitAreRefused) {
    link_xrc(sender.queue_pair, target);
    EXPECT_TRUE(fails(sender.queue_pair.post(Send{}), Errc::invalid_argument, {"via()"}));
    EXPECT_TRUE(fails(sender.queue_pair.post(Receive{}), Errc::invalid_argument, {"only sends"}));
    EXPECT_TRUE(fails(target.post(Send{}), Errc::invalid_argument, {"target"}));
    EXPECT_TRUE(fails(target.post(Receive{}), Errc::invalid_argument, {"SharedReceiveQueue"}));
    const Mailbox box(device, xrc);
    EXPECT_TRUE(fails(box.domain.create_queue_pair(box.completions, {.shared_receive_queue = &box.shared}),
                      Errc::invalid_argument, {"XRC"}));
    EXPECT_TRUE(fails(xrc.destroy(), Errc::busy));
}

TEST_F(Xrc, AFileHasOneDomainForAsLongAsItIsOpen) {
    EXPECT_TRUE(fails(device.open_xrc_domain(file, XrcOpen::create), Errc::busy, {"already"}));
    EXPECT_TRUE(succeeds(device.open_xrc_domain(file, XrcOpen::join)));
    EXPECT_TRUE(fails(device.open_xrc_domain(-1), Errc::invalid_argument));
    target = {};
    xrc.destroy().value();
    EXPECT_TRUE(fails(device.open_xrc_domain(file, XrcOpen::join), Errc::invalid_state, {"nobody"}));
}

TEST_F(Xrc, ATargetLivesUntilItsLastHandleGoes) {
    link_xrc(sender.queue_pair, target);
    const std::uint32_t number = target.number();
    QueuePair opened = xrc.open_target(number).value();
    target.destroy().value();
    EXPECT_EQ(opened.attributes().value().remote_queue_pair, sender.queue_pair.number());
    EXPECT_NE(opened.create_similar().value().number(), number);
    Mailbox box(device, xrc);
    expect_mail(sender, box, number);
    opened.destroy().value();
    EXPECT_TRUE(fails(xrc.open_target(number), Errc::invalid_argument, {"no target"}));
}

TEST_F(Xrc, AnotherProcessJoinsThroughTheFile) {
    Mailbox here(device, xrc);
    here.shared.post(Receive{here.memory.slice()}).value();
    const std::uint32_t number = target.number();
    EXPECT_TRUE(passes_in_child([&] {
        const Testbed child;
        const XrcDomain joined = child.device.open_xrc_domain(file, XrcOpen::join).value();
        QueuePair opened = joined.open_target(number).value();
        Queues from = make_initiator(child.device);
        link_xrc(from.queue_pair, opened);
        Mailbox there(child.device, joined);
        expect_mail(from, there, number);
        fill(from.memory.bytes(), 7);
        from.complete(WorkRequest(Send{.local = from.memory.slice()}).via(here.number));
        expect_mail(from, there, number);
    }));
    EXPECT_EQ(next_success(here.completions).queue_pair(), number);
    EXPECT_TRUE(holds_pattern(here.memory.bytes(), 7));
    EXPECT_EQ(target.state().value(), QueuePairState::ready_to_send);
}

}  // namespace
}  // namespace rdmx::test
