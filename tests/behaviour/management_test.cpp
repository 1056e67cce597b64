#include <algorithm>
#include <array>
#include <thread>

#include <rdmx/mad/path_query.hpp>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using mad::Agent;
using mad::Class;
using mad::Method;

constexpr std::array get_only{Method::get};
constexpr std::uint32_t example_oui = 0x00005e;
constexpr mad::Header segmented_get{
    .management_class = Class::first_vendor_with_oui, .transaction_id = 5, .oui = example_oui};

class Management : public DeviceTest {
protected:
    void SetUp() override {
        if (iwarp()) {
            EXPECT_TRUE(fails(Agent::create(device), Errc::not_supported, {"iWARP"}));
            GTEST_SKIP() << "iWARP has no management datagrams";
        }
    }
    [[nodiscard]] Agent client() const { return Agent::create(device).value(); }
    [[nodiscard]] Agent server(Class served = Class::first_vendor) const {
        return Agent::create(device, {.management_class = served, .methods = get_only, .oui = example_oui}).value();
    }
    [[nodiscard]] Gid own_gid() const { return infiniband() ? device.gids()->at(0).gid : address.gid(); }
    [[nodiscard]] mad::Peer self(const Agent& agent) const {
        return agent.peer(infiniband() ? own_gid() : ipv6_address().gid(), device.port()->lid).value();
    }
};

mad::Header response_to(const mad::Message& request, Method method = Method::get_response) {
    mad::Header header = request.header;
    header.method = method;
    return header;
}

TEST_F(Management, ARequestReachesItsServerAndTheResponseComesBack) {
    Agent asker = client();
    Agent answerer = server();
    const mad::Header header{
        .class_specific = 3, .transaction_id = 77, .attribute_id = 0x1234, .attribute_modifier = 9};
    EXPECT_FALSE(answerer.try_next().value());
    asker.send(self(asker), header, pattern(232, 1), {.timeout = patience}).value();

    ASSERT_TRUE(becomes_readable(answerer.fd()));
    const mad::Message request = answerer.next(patience).value();
    EXPECT_EQ(request.header.attribute_id, 0x1234);
    EXPECT_EQ(request.header.transaction_id & UINT32_MAX, 77U);
    EXPECT_TRUE(same_bytes(request.data, pattern(232, 1)));
    answerer.send(request.peer, response_to(request), pattern(10, 2)).value();

    const mad::Message response = asker.next(patience).value();
    EXPECT_FALSE(response.timed_out);
    EXPECT_EQ(response.header, response_to({.header = header}));
    EXPECT_EQ(response.data.size(), 232U);
    EXPECT_TRUE(carries(response.data, pattern(10, 2)));
}

TEST_F(Management, AnUnansweredRequestIsRepeatedAndThenTimesOut) {
    Agent asker = client();
    Agent silent = server();
    asker.send(self(asker), {.transaction_id = 8, .attribute_id = 2}, {}, {.timeout = moment, .retries = 1}).value();
    const mad::Message notice = asker.next(patience).value();
    EXPECT_TRUE(notice.timed_out);
    EXPECT_EQ(notice.header, (mad::Header{.transaction_id = 8, .attribute_id = 2}));
    EXPECT_EQ(silent.next(patience)->header.attribute_id, 2);
    EXPECT_EQ(silent.next(patience)->header.attribute_id, 2);
    EXPECT_TRUE(fails(silent.next(moment), Errc::timed_out));
}

TEST_F(Management, LongMessagesTravelInSegmentsAndKeepTheirLength) {
    Agent asker = client();
    Agent answerer = server(Class::first_vendor_with_oui);
    asker.send(self(asker), segmented_get, pattern(5001, 3), {.timeout = patience}).value();
    const mad::Message request = answerer.next(patience).value();
    EXPECT_EQ(request.header.oui, example_oui);
    EXPECT_TRUE(same_bytes(request.data, pattern(5001, 3)));

    answerer.send(request.peer, response_to(request), pattern(7, 4), {.segmented = true}).value();
    EXPECT_TRUE(same_bytes(asker.next(patience)->data, pattern(7, 4)));
}

TEST_F(Management, AMethodHasOneServerUntilThatIsDestroyed) {
    Agent first = server();
    EXPECT_TRUE(fails(Agent::create(device, {.methods = get_only}), Errc::busy, {"another agent"}));
    first = {};
    EXPECT_TRUE(succeeds(Agent::create(device, {.methods = get_only})));

    constexpr std::array send_only{Method::send};
    EXPECT_TRUE(fails(
        Agent::create(device, {.management_class = Class::communication, .class_version = 2, .methods = send_only}),
        Errc::busy, {"connection manager"}));
}

TEST_F(Management, BadInputIsRefusedAndTheAgentStillWorks) {
    EXPECT_TRUE(fails(Agent::create(device, {.port = 9}), Errc::invalid_argument, {"no port 9"}));
    EXPECT_TRUE(fails(Agent::create(device, {.management_class = Class::first_vendor_with_oui, .methods = get_only}),
                      Errc::invalid_argument, {"OUI"}));
    Agent asker = client();
    Agent answerer = server();
    const mad::Peer peer = self(asker);
    EXPECT_TRUE(fails(asker.send(peer, {}, pattern(233, 1)), Errc::limit_exceeded, {"233", "232"}));
    EXPECT_TRUE(fails(asker.send(peer, {}, {}, {.segmented = true}), Errc::invalid_argument, {"segments"}));
    EXPECT_TRUE(
        fails(asker.send(peer, {.transaction_id = std::uint64_t{1} << 32U}), Errc::invalid_argument, {"32 bits"}));

    if (address.gid().is_ipv4() && device.info().transport == Transport::roce) {
        EXPECT_TRUE(fails(asker.send(asker.peer(address.gid()).value(), {}), Errc::not_supported, {"IPv6"}));
    }
    asker.send(peer, {.transaction_id = 1}, {}, {.timeout = patience}).value();
    EXPECT_TRUE(fails(asker.send(peer, {.transaction_id = 1}), Errc::invalid_argument, {"in flight"}));
    EXPECT_EQ(answerer.next(patience)->header.transaction_id & UINT32_MAX, 1U);
}

TEST_F(Management, APathQueryGetsTheAdministratorsTable) {
    if (device.port()->transport == Transport::roce) {
        EXPECT_TRUE(fails(mad::query_paths(device, {.destination = address.gid()}), Errc::not_supported, {"RoCE"}));
    }
    constexpr std::array get_table{Method::get_table};
    Agent administrator =
        Agent::create(device,
                      {.management_class = Class::subnet_administration, .class_version = 2, .methods = get_table})
            .value();
    std::vector<PathRecord> table;
    Bytes data(20);
    data[9] = std::byte{8};
    for (std::uint16_t lid = 1; lid <= 5; ++lid) {
        table.push_back({.destination_gid = address.gid(), .destination_lid = lid, .mtu = Mtu::bytes_2048});
        std::ranges::copy(table.back().encode().value(), std::back_inserter(data));
    }

    mad::Message request;
    std::jthread answering([&] {
        request = administrator.next(patience).value_or(mad::Message{});
        EXPECT_TRUE(succeeds(administrator.send(request.peer, response_to(request, Method::get_table_response), data)));
    });
    const mad::PathQuery query{
        .destination = own_gid(), .pkey = 0x8001, .max_paths = 5, .administrator = self(administrator)};
    const auto paths = mad::query_paths(device, query, patience);
    answering.join();
    EXPECT_EQ(paths.value(), table);

    EXPECT_EQ(request.header.attribute_id, 0x35);
    ASSERT_GE(request.data.size(), 84U);
    // The component mask has both GIDs, reversible, the number of paths and the P_Key.
    EXPECT_EQ(request.data[18], std::byte{0x38});
    EXPECT_EQ(request.data[19], std::byte{0x0c});
    EXPECT_EQ(request.data[20 + 49], std::byte{0x85});
    EXPECT_EQ(PathRecord::decode(std::span(request.data).subspan(20, 64))->pkey, 0x8001);
}

}  // namespace
}  // namespace rdmx::test
