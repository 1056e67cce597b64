#include <gtest/gtest.h>
#include <sys/sysmacros.h>

#include <cerrno>

#include <rdmx/cm/options.hpp>
#include <rdmx/verbs/device_attributes.hpp>

#include "discovery/netlink_devices.hpp"
#include "discovery/netlink_resources.hpp"
#include "support/results.hpp"

// Attribute numbers are written out, as in the kernel's rdma_netlink.h.
namespace rdmx::test {
namespace {

using discovery::Payload;

Payload nl_join(std::initializer_list<Payload> parts) {
    Payload all;
    for (const Payload& part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
}

template <class T>
Payload nl_raw(const T& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    return {bytes.begin(), bytes.end()};
}

Payload nl_nest(std::uint16_t type, const Payload& contents) {
    const auto size = static_cast<std::uint16_t>(4 + contents.size());
    return nl_join({nl_raw(size), nl_raw(type), contents, Payload(-contents.size() % 4)});
}

template <class T>
Payload nl_put(std::uint16_t type, const T& value) {
    return nl_nest(type, nl_raw(value));
}

Payload nl_message(std::uint16_t type, const Payload& body) {
    return nl_join({nl_raw(static_cast<std::uint32_t>(16 + body.size())), nl_raw(type), Payload(10), body});
}

Payload nl_device() {
    return nl_join({nl_put(1, 7U), nl_put(999, 1U), nl_put(3, 2U), nl_put(6, std::uint64_t{0x1122'3344'5566'7788}),
                    nl_put(67, "roce"), nl_put(2, "rxe0")});
}

Payload nl_ids() {
    const std::array<std::uint8_t, 128> local{2, 0, 0x1d, 0x2f, 192, 0, 2, 1};
    const Payload listener =
        nl_join({nl_put(63, 5U), nl_put(27, std::uint8_t{8}), nl_put(32, 0x106U), nl_put(33, local), nl_put(28, 412U)});
    const Payload in_kernel = nl_join({nl_put(63, 6U), nl_put(27, std::uint8_t{77}), nl_put(32, 0x111U),
                                       nl_put(21, 17U), nl_put(3, 1U), nl_put(29, "nvme_rdma")});
    return nl_nest(30, nl_join({nl_nest(31, listener), nl_nest(31, in_kernel)}));
}

TEST(Netlink, DecodesADeviceAndIgnoresUnknownAttributes) {
    const DeviceInfo device = discovery::decode_device(nl_device()).value();
    EXPECT_EQ(device.name, "rxe0");
    EXPECT_EQ(device.index, 7U);
    EXPECT_EQ(device.port_count, 2);
    EXPECT_EQ(device.guid, 0x1122'3344'5566'7788U);
    EXPECT_EQ(device.transport, Transport::roce);
}

TEST(Netlink, DecodesANodeWithALargeMinorNumber) {
    const Payload rest =
        nl_join({nl_put(72, std::uint64_t{0x1230'e745}), nl_put(71, std::uint64_t{2}), nl_put(73, 14U)});
    const auto node = discovery::decode_node(nl_join({nl_put(70, "uverbs3"), rest})).value();
    EXPECT_EQ(node.name, "uverbs3");
    EXPECT_EQ(node.device_number, makedev(231, 0x12345));
    EXPECT_EQ(node.abi, 2U);
    EXPECT_EQ(node.driver_id, 14U);
    EXPECT_TRUE(fails(discovery::decode_node(nl_join({nl_put(70, "../null"), rest})), Errc::protocol_error));
}

TEST(Netlink, DecodesAPort) {
    const auto port = discovery::decode_port(nl_join({nl_put(3, 1U), nl_put(12, std::uint8_t{4}), nl_put(9, 33U),
                                                      nl_put(50, 3U), nl_put(51, "eth0")}))
                          .value();
    EXPECT_EQ(port.number, 1);
    EXPECT_EQ(port.state, PortState::active);
    EXPECT_EQ(port.lid, 33);
    EXPECT_EQ(port.interface, "eth0");
    EXPECT_EQ(port.interface_index, 3U);
}

TEST(Netlink, DecodesIdsOfProcessesAndOfTheKernel) {
    const auto ids = discovery::decode_resources<discovery::IdResource>(nl_ids()).value();
    ASSERT_EQ(ids.size(), 2U);
    EXPECT_EQ(ids[0].number, 5U);
    EXPECT_EQ(ids[0].state, discovery::IdState::listening);
    EXPECT_EQ(ids[0].port_space, PortSpace::tcp);
    EXPECT_EQ(ids[0].local.to_string(), "192.0.2.1:7471");
    EXPECT_EQ(ids[0].peer.family(), AddressFamily::none);
    EXPECT_EQ(ids[0].owner.process, 412U);
    EXPECT_FALSE(ids[0].owner.kernel);
    EXPECT_EQ(ids[1].state, discovery::IdState::unknown);
    EXPECT_EQ(ids[1].queue_pair, 17U);
    EXPECT_TRUE(ids[1].owner.kernel);
    EXPECT_EQ(ids[1].owner.name, "nvme_rdma");
}

TEST(Netlink, MalformedAttributesAreErrors) {
    const auto refused = [](const Payload& payload, std::string_view why) {
        return fails(discovery::decode_device(payload), Errc::protocol_error, {why});
    };
    EXPECT_TRUE(refused(nl_put(2, "rxe0"), "attribute 1 is missing"));
    EXPECT_TRUE(refused(nl_join({nl_put(1, std::uint8_t{1}), nl_device()}), "1 bytes instead of 4"));
    EXPECT_TRUE(refused(nl_join({nl_put(2, 0x4141'4141U), nl_device()}), "without an end"));
    EXPECT_TRUE(refused(nl_join({nl_device(), Payload(8)}), "not a whole attribute"));
}

TEST(Netlink, EveryTruncationOfAReplyIsAnError) {
    const Payload ids = nl_ids();
    for (std::size_t size = 1; size < ids.size(); ++size) {
        const Payload cut(ids.data(), ids.data() + size);
        EXPECT_TRUE(fails(discovery::decode_resources<discovery::IdResource>(cut), Errc::protocol_error)) << size;
    }
    const Payload message = nl_message(0x1401, nl_device());
    for (std::size_t size = 1; size < message.size(); ++size) {
        std::vector<Payload> replies;
        const Payload cut(message.data(), message.data() + size);
        EXPECT_TRUE(fails(discovery::collect_replies(cut, replies), Errc::protocol_error)) << size;
    }
}

TEST(Netlink, NoDamagedByteGivesMoreThanAProtocolError) {
    for (std::size_t at = 0; at < nl_ids().size(); ++at) {
        Payload damaged = nl_ids();
        damaged[at] = ~damaged[at];
        const auto ids = discovery::decode_resources<discovery::IdResource>(damaged);
        EXPECT_TRUE(ids ? ids->size() <= 2 : ids.error().code() == Errc::protocol_error) << at;
    }
}

TEST(Netlink, ADumpSpansDatagramsUntilItsEnd) {
    std::vector<Payload> replies;
    const Payload one = nl_message(0x1401, nl_device());
    EXPECT_FALSE(discovery::collect_replies(nl_join({one, nl_message(1, {}), one}), replies).value());
    EXPECT_TRUE(discovery::collect_replies(nl_join({one, nl_message(3, nl_raw(0))}), replies).value());
    EXPECT_EQ(replies, std::vector<Payload>(3, nl_device()));
}

TEST(Netlink, ARefusalCarriesItsErrnoEvenAtTheEndOfADump) {
    std::vector<Payload> replies;
    for (const std::uint16_t type : {std::uint16_t{2}, std::uint16_t{3}}) {
        EXPECT_EQ(discovery::collect_replies(nl_message(type, nl_raw(-EPERM)), replies).error().system_errno(), EPERM);
        EXPECT_TRUE(fails(discovery::collect_replies(nl_message(type, {}), replies), Errc::protocol_error));
        EXPECT_TRUE(
            fails(discovery::collect_replies(nl_message(type, nl_raw(INT32_MIN)), replies), Errc::protocol_error));
    }
}

}  // namespace
}  // namespace rdmx::test
