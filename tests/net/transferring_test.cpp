// Messages, one-sided operations and datagrams.

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

using Transferring = NetTest;

TEST_F(Transferring, MessagesOfEverySizeArriveWholeAndInOrder) {
    for (const ReceiveMode mode : {ReceiveMode::pooled, ReceiveMode::shared}) {
        auto [client, server] = ends({.max_message_size = 9000}, {.max_message_size = 9000, .receive_mode = mode});
        const std::vector<std::size_t> sizes{0, 1, 63, 64, 65, 81, 1024, 4097, 9000};
        std::vector<Pending<>> sends;
        sends.reserve(sizes.size());
        for (const std::size_t size : sizes) sends.push_back(client.send(pattern(size, size)));
        for (const std::size_t size : sizes) {
            EXPECT_TRUE(same_bytes(bytes_of(server), pattern(size, size)));
        }
        for (auto& send : sends) EXPECT_TRUE(succeeds(send.wait()));
        EXPECT_TRUE(fails(client.send(pattern(9001, 1)).wait(), Errc::limit_exceeded, {"9001", "9000"}));
        EXPECT_TRUE(succeeds(client.status()));
    }
}

TEST_F(Transferring, ReceiveThatTimesOutOrIsAbandonedLosesNothing) {
    auto [client, server] = ends();
    EXPECT_TRUE(fails(server.receive(moment).wait(), Errc::timed_out, {"receive from"}));
    auto first = server.receive();
    auto second = server.receive();
    for (const char* text : {"one", "two", "three"}) client.send(text, patience).wait().value();
    ASSERT_TRUE(step_until({&loop}, [&] { return second.ready(); }));
    first = {};
    second = {};
    for (const char* text : {"one", "two", "three"}) EXPECT_EQ(text_of(server), text);
}

TEST_F(Transferring, HeldMessagesStallNothingAndOutliveTheirLoop) {
    std::vector<Message> held;
    {
        auto [client, server] = ends({}, {.receive_depth = 2});
        for (std::size_t i = 0; i < 50; ++i) {
            client.send(pattern(100, i), patience).wait().value();
            held.push_back(server.receive(patience).wait().value());
        }
    }
    listener = {};
    loop = {};
    for (std::size_t i = 0; i < held.size(); ++i) EXPECT_TRUE(holds_pattern(held[i].bytes(), i));
}

TEST_F(Transferring, LentBuffersAreFilledInPlaceAndTheRestComeBack) {
    const Buffer memory = loop.domain(device.info().name).value().allocate(400).value();
    const std::array early{memory.slice(0, 100), memory.slice(100, 100)};
    auto [client, server] = ends({}, {.receive_depth = 2, .receive_mode = ReceiveMode::lent, .lend = early});
    server.lend(memory.slice(200, 100)).value();
    server.lend(memory.slice(300, 100)).value();
    EXPECT_TRUE(fails(client.lend(memory), Errc::invalid_state, {"ReceiveMode::lent"}));
    EXPECT_TRUE(fails(server.reclaim(), Errc::invalid_state, {"close()"}));
    for (std::size_t i = 0; i < 3; ++i) {
        client.send(pattern(60, i), patience).wait().value();
        const Message message = server.receive(patience).wait().value();
        EXPECT_EQ(message.bytes().data(), &memory.bytes()[i * 100]);
        EXPECT_EQ(message.buffer().size(), 100U);
        EXPECT_TRUE(same_bytes(message.bytes(), pattern(60, i)));
    }
    server.close(patience).wait().value();
    const auto unused = server.reclaim().value();
    ASSERT_EQ(unused.size(), 1U);
    EXPECT_EQ(unused[0].bytes().data(), &memory.bytes()[300]);
    EXPECT_TRUE(server.reclaim().value().empty());
}

TEST_F(Transferring, ReadsWritesAndSendsUseTheCallersMemory) {
    auto [client, server] = ends();
    const Buffer theirs = server.domain().allocate(100'000, Access::remote_read | Access::remote_write).value();
    const Buffer source = client.domain().allocate(100'000).value();
    const Buffer copy = client.domain().allocate(100'000, Access::read_target).value();
    fill(source.bytes(), 1);
    client.write(source, theirs.remote(), patience).wait().value();
    // More reads than the connection has depth for, and a send that may overtake them.
    std::vector<Pending<>> reads(100);
    for (std::size_t i = 0; i < 100; ++i)
        reads[i] = client.read(copy.slice(i * 1000, 1000), theirs.remote(i * 1000, 1000));
    client.send(source.slice(0, 4096), patience).wait().value();
    for (std::size_t i = 0; i < 100; ++i) {
        reads[i].wait().value();
        EXPECT_TRUE(same_bytes(copy.bytes().subspan(i * 1000, 1000), source.bytes().subspan(i * 1000, 1000)));
    }
    EXPECT_TRUE(same_bytes(bytes_of(server), source.bytes().first(4096)));
    EXPECT_TRUE(fails(client.read(copy, theirs.remote(0, 8)).wait(), Errc::invalid_argument, {"smaller"}));
    EXPECT_TRUE(succeeds(client.status()));
}

TEST_F(Transferring, ImmediatesAndAtomicsWork) {
    auto [client, server] = ends();
    const Buffer theirs = server.domain().allocate(64, iwarp() ? Access::remote_write : all_remote_access).value();
    const Buffer ours = client.domain().allocate(16).value();
    if (iwarp()) {
        EXPECT_TRUE(fails(client.send_with_immediate(ours, 7).wait(), Errc::not_supported, {"immediates"}));
        EXPECT_TRUE(fails(client.fetch_add(theirs.remote(), 1).wait(), Errc::not_supported, {"atomics"}));
        EXPECT_TRUE(succeeds(client.send("fine", patience).wait()));
        GTEST_SKIP() << "iWARP has neither immediates nor atomics";
    }
    EXPECT_EQ(client.fetch_add(theirs.remote(), 5, patience).wait().value(), 0U);
    EXPECT_EQ(client.compare_swap(theirs.remote(), 4, 9, patience).wait().value(), 5U);
    EXPECT_EQ(client.compare_swap(theirs.remote(), 5, 9, patience).wait().value(), 5U);
    EXPECT_EQ(client.fetch_add(theirs.remote(), 0, patience).wait().value(), 9U);

    fill(ours.bytes(), 1);
    client.send_with_immediate(ours, 7, patience).wait().value();
    client.write_with_immediate(ours, theirs.remote(), 8, patience).wait().value();
    const Message sent = server.receive(patience).wait().value();
    const Message announced = server.receive(patience).wait().value();
    EXPECT_EQ(sent.immediate(), 7U);
    EXPECT_EQ(sent.written(), std::nullopt);
    EXPECT_TRUE(same_bytes(sent.bytes(), ours.bytes()));
    EXPECT_EQ(announced.immediate(), 8U);
    EXPECT_EQ(announced.written(), 16U);
    EXPECT_TRUE(announced.bytes().empty());
    EXPECT_TRUE(holds_pattern(theirs.bytes().first(16), 1));
}

TEST_F(Transferring, MemoryOfAnotherDomainIsRefusedAndADomainSurvivesReconnects) {
    const Domain own = Domain::create(device).value();
    const Buffer memory = own.allocate(8).value();
    for (int round = 0; round < 2; ++round) {
        auto [client, server] = ends({.domain = &own}, {});
        EXPECT_TRUE(fails(server.send(memory).wait(), Errc::invalid_argument, {"another Domain"}));
        EXPECT_TRUE(succeeds(client.send(memory, patience).wait()));
        EXPECT_EQ(text_of(server).size(), 8U);
    }
}

TEST_F(Transferring, FullSendQueueMakesTheCallerWaitAndSendsNothingTwice) {
    auto [client, server] = ends({.send_depth = 2}, {.max_message_size = 16, .receive_depth = 512});
    std::vector<Pending<>> sends(500);
    for (std::size_t i = 0; i < sends.size(); ++i) sends[i] = client.send(std::to_string(i));
    // It has not been posted, so taking it back costs nothing.
    sends[300] = {};
    for (std::size_t i = 0; i < sends.size(); ++i) {
        if (i == 300) continue;
        ASSERT_EQ(text_of(server), std::to_string(i));
        EXPECT_TRUE(succeeds(sends[i].wait()));
    }
    EXPECT_TRUE(fails(server.receive(moment).wait(), Errc::timed_out));
}

TEST_F(Transferring, OutrunningTheReceivesIsAPause) {
    auto [client, server] = ends({.send_depth = 512}, {.max_message_size = 16, .receive_depth = 256});
    std::vector<Pending<>> sends(512);
    for (std::size_t i = 0; i < sends.size(); ++i) sends[i] = client.send(std::to_string(i));
    if (!device.capabilities().receiver_not_ready_retry) {
        ASSERT_TRUE(step_until({&loop}, [&] { return !server.status() && !client.status(); }));
        EXPECT_TRUE(fails(server.status(), server.status().error().code(), {"outruns", "none was left here"}));
        EXPECT_TRUE(fails(client.status(), client.status().error().code(), {"outruns the peer's receives"}));
        for (std::size_t i = 0; i < 256; ++i) ASSERT_EQ(text_of(server), std::to_string(i));
        GTEST_SKIP() << "the device does not retry a send that finds no receive";
    }
    sends[255].wait().value();
    // Each of these finds the receiver not ready. At the kernel's 655 ms apiece they would outlast the deadline.
    const Wait all(3 * patience);
    for (std::size_t i = 0; i < sends.size(); ++i) {
        ASSERT_EQ(server.receive(all).wait().value().text(), std::to_string(i));
        if (i < 256) sends[256 + i].wait().value();
    }
}

TEST_F(Transferring, SharedQueueRoutesMessagesAndASlowReaderHoldsUpNobody) {
    listener = {};
    loop = new_loop({.shared_receive_depth = 4});
    listener = Listener::listen(loop, address).value();
    const ConnectionOptions shared{.receive_depth = 16, .receive_mode = ReceiveMode::shared};
    Ends slow = ends({}, shared);
    Ends brisk = ends({}, shared);
    for (int i = 0; i < 16; ++i) {
        slow.client.send("slow " + std::to_string(i), patience).wait().value();
        brisk.client.send("brisk", patience).wait().value();
        ASSERT_EQ(text_of(brisk.server), "brisk");
    }
    brisk = {};
    for (int i = 0; i < 16; ++i) EXPECT_EQ(text_of(slow.server), "slow " + std::to_string(i));
    slow.client.send("still", patience).wait().value();
    EXPECT_EQ(text_of(slow.server), "still");
}

TEST_F(Transferring, SharedCompletionQueuesHaveRoomForEverythingOutstanding) {
    const ConnectionOptions deep{.max_message_size = 8, .send_depth = 256, .receive_depth = 256};
    std::vector<Ends> all(6);
    for (Ends& pair : all) pair = ends(deep, deep);
    // Nothing is polled while these are posted, and together they complete more than the first queue holds.
    std::vector<Pending<>> sends;
    for (Ends& pair : all) {
        for (int i = 0; i < 256; ++i) sends.push_back(pair.client.send("x"));
    }
    for (auto& send : sends) ASSERT_TRUE(succeeds(send.wait()));
    for (Ends& pair : all) {
        for (int i = 0; i < 256; ++i) ASSERT_EQ(text_of(pair.server), "x");
    }
}

using Datagrams = NetTest;

TEST_F(Datagrams, ReachAResolvedPeerWhichCanAnswer) {
    if (!device.capabilities().datagrams) {
        EXPECT_TRUE(fails(DatagramSocket::open(loop, address), Errc::not_supported));
        GTEST_SKIP() << "the device has no datagrams";
    }
    DatagramSocket asker = DatagramSocket::open(loop, address, {.send_depth = 1}).value();
    DatagramSocket service = DatagramSocket::open(loop, address).value();
    const AddressHandle there = asker.resolve(service.local_address()).wait().value();
    // On InfiniBand a path's MTU can be below the port's.
    const bool by_path = device.info().transport == Transport::infiniband;
    const Bytes largest = pattern(by_path ? 2048 : asker.max_message_size(), 1);
    auto first = asker.send(there, largest);
    asker.send(there, "second").wait().value();
    const Message question = service.receive(patience).wait().value();
    EXPECT_TRUE(same_bytes(question.bytes(), largest));
    EXPECT_EQ(service.receive(patience).wait().value().text(), "second");

    // Neither the handle nor the operation is kept.
    static_cast<void>(service.send(service.sender(question).value(), "answer"));
    EXPECT_EQ(asker.receive(patience).wait().value().text(), "answer");
    EXPECT_TRUE(fails(asker.sender(question), Errc::invalid_argument));
    EXPECT_TRUE(fails(asker.sender(Message()), Errc::invalid_argument));
    EXPECT_TRUE(
        fails(asker.send(there, pattern(asker.max_message_size() + 1, 1)).wait(), Errc::limit_exceeded, {"MTU"}));
    EXPECT_TRUE(fails(asker.receive(moment).wait(), Errc::timed_out));
    const Address gone = service.local_address();
    service = {};
    EXPECT_TRUE(fails(asker.resolve(gone).wait(), Errc::connection_refused));
    EXPECT_TRUE(
        fails(DatagramSocket::open(loop, Address::any(AddressFamily::ipv4)), Errc::invalid_argument, {"one device"}));
}

TEST_F(Datagrams, GroupMembersReceiveUntilTheyLeave) {
    if (!device.capabilities().datagrams) GTEST_SKIP() << "iWARP has no multicast";
    const Address group = Address::parse("239.1.2.3").value();
    std::array members{DatagramSocket::open(loop, address).value(), DatagramSocket::open(loop, address).value(),
                       DatagramSocket::open(loop, address).value()};
    const AddressHandle everyone = members[0].join(group).wait().value();
    for (const std::size_t i : {1U, 2U}) members[i].join(group).wait().value();
    EXPECT_TRUE(fails(members[1].join(group).wait(), Errc::invalid_state, {"already"}));
    members[0].send(everyone, "to all").wait().value();
    for (const std::size_t i : {1U, 2U}) EXPECT_EQ(members[i].receive(patience).wait().value().text(), "to all");

    members[1].leave(group).value();
    EXPECT_TRUE(fails(members[1].leave(group), Errc::invalid_state));
    members[0].send(everyone, "to the rest").wait().value();
    EXPECT_EQ(members[2].receive(patience).wait().value().text(), "to the rest");
    EXPECT_TRUE(fails(members[1].receive(moment).wait(), Errc::timed_out));
}

}  // namespace
}  // namespace rdmx::test
