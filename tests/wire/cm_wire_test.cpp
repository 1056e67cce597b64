// The codecs of the communication manager's messages, against what the kernel puts on the wire. Its own manager takes
// every such message that reaches a port, so they are captured on the veth pair between the guest's two rxe devices.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#include <stdexcept>

#include <rdmx/mad/agent.hpp>

#include "base/byte_order.hpp"
#include "base/unique_fd.hpp"
#include "codecs/cm_messages.hpp"
#include "mad/datagram.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace mad;
using mad::Message;

class CmWire : public DeviceTest {
protected:
    void SetUp() override {
        // Only the runner's script makes this device; without it, nothing is captured or sent.
        far_device = context.open_device("rxe_far").value();
        capture_.reset(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        sockaddr_ll link{};
        link.sll_family = AF_PACKET;
        link.sll_protocol = htons(ETH_P_ALL);
        link.sll_ifindex = static_cast<int>(if_nametoindex("eth0"));
        ASSERT_EQ(::bind(capture_.get(), reinterpret_cast<const sockaddr*>(&link), sizeof link), 0);
    }

    /// The next message of one kind, in either direction.
    template <class Wanted>
    Wanted captured() {
        // IPv4, UDP, the base transport header and the datagram header; after the message, a checksum.
        constexpr std::size_t headers = 20 + 8 + 12 + 8;
        Bytes packet(2048);
        while (becomes_readable(capture_.get())) {
            if (capture_.read(packet) != headers + datagram_size + 4 ||
                load_big_endian<std::uint16_t>(packet, 22) != 4791)
                continue;
            const CmMessage message =
                decode_cm_message(decode_datagram(std::span(packet).subspan(headers, datagram_size)).value()).value();
            if (const auto* wanted = std::get_if<Wanted>(&message)) return *wanted;
        }
        throw std::runtime_error("the message was not captured");
    }

    [[nodiscard]] Side client_across(const Address& peer, PortSpace space, const QueuesOptions& options = {}) const {
        Side side{Queues(device, options), new_channel(), {}, {}};
        side.id = side.channel.create_id(space).value();
        resolve(side.channel, side.id, peer, {.source = address});
        return side;
    }

    const Address far = Address::parse("192.0.2.2").value();
    Device far_device;

private:
    UniqueFd capture_;
};

TEST_F(CmWire, TheKernelRejectsOurRequestForAnUnusedService) {
    const CmRequest request{.local_id = 0x1234,
                            .service_id = 0x0106'0009,
                            .guid = device.info().guid,
                            .queue_pair = 0x777,
                            .remote_response_timeout = 20,
                            .psn = 1,
                            .local_response_timeout = 20,
                            .pkey = 0xffff,
                            .mtu = 3,
                            .primary = {.local_lid = 0xffff,
                                        .remote_lid = 0xffff,
                                        .local_gid = address.gid().bytes,
                                        .remote_gid = far.gid().bytes,
                                        .hop_limit = 64}};
    const Message message = encode_cm_message(request, 42).value();
    Agent agent = Agent::create(device).value();
    agent.send(agent.peer(far.gid()).value(), message.header, message.data).value();

    const auto reject = captured<CmReject>();
    EXPECT_EQ(reject.reason, 8);
    EXPECT_EQ(reject.message, 0);
    EXPECT_EQ(reject.ids.remote, 0x1234U);
}

TEST_F(CmWire, TheKernelsOwnHandshakeDecodes) {
    Service service = listen(far);
    Side client = client_across(service.address, PortSpace::tcp);
    client.id
        .connect(client.queue_pair,
                 {.private_data = pattern(56, 1), .responder_resources = 5, .initiator_depth = 3, .retry_count = 6})
        .value();
    Pair pair = establish(std::move(client), service, {.accept = {.private_data = pattern(196, 2)}});
    pair.client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(pair.server.channel)));

    const auto request = captured<CmRequest>();
    EXPECT_EQ(request.service_id, 0x0106'0000U + service.address.port());
    EXPECT_EQ(request.guid, device.info().guid);
    EXPECT_EQ(request.queue_pair, pair.client.queue_pair.number());
    EXPECT_EQ(request.responder_resources, 5);
    EXPECT_EQ(request.initiator_depth, 3);
    EXPECT_EQ(request.retry_count, 6);
    EXPECT_EQ(request.mtu, 3);
    EXPECT_EQ(request.primary.remote_gid, far.gid().bytes);
    EXPECT_TRUE(holds_pattern(std::as_bytes(std::span(request.private_data)).subspan(36), 1));

    const auto reply = captured<CmReply>();
    EXPECT_EQ(reply.ids.remote, request.local_id);
    EXPECT_EQ(reply.queue_pair, pair.server.queue_pair.number());
    EXPECT_EQ(reply.responder_resources, 3);
    EXPECT_EQ(reply.guid, far_device.info().guid);
    EXPECT_TRUE(holds_pattern(std::as_bytes(std::span(reply.private_data)), 2));

    EXPECT_EQ(captured<CmReadyToUse>().ids.remote, reply.ids.local);
    EXPECT_EQ(captured<CmDisconnectRequest>().remote_queue_pair, reply.queue_pair);
    EXPECT_EQ(captured<CmDisconnectReply>().ids.remote, request.local_id);
}

TEST_F(CmWire, TheKernelsOwnServiceLookUpDecodes) {
    constexpr QueuesOptions datagrams{.queue_pair = {.type = QueuePairType::datagram}};
    Service service = listen(far, PortSpace::udp);
    Side client = client_across(service.address, PortSpace::udp, datagrams);
    client.id.connect(client.queue_pair).value();
    Queues server(far_device, datagrams);
    next<cm::ConnectRequest>(service.channel).accept(server.queue_pair, {.private_data = pattern(136, 3)}).value();

    const auto request = captured<CmServiceRequest>();
    EXPECT_EQ(request.service_id, 0x0111'0000U + service.address.port());
    const auto reply = captured<CmServiceReply>();
    EXPECT_EQ(reply.request_id, request.request_id);
    EXPECT_EQ(reply.queue_pair, server.queue_pair.number());
    EXPECT_EQ(reply.qkey, default_qkey);
    EXPECT_TRUE(holds_pattern(std::as_bytes(std::span(reply.private_data)), 3));
}

}  // namespace
}  // namespace rdmx::test
