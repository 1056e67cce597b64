// A packet that the network has held back: it is captured on the veth pair, and sent again after its connection ended.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#include <stdexcept>

#include "base/unique_fd.hpp"
#include "support/pooled.hpp"

namespace rdmx::test {
namespace {

constexpr std::size_t message_size = 100;

class TimeWait : public DeviceTest {
protected:
    void SetUp() override {
        sockaddr_ll link{};
        link.sll_family = AF_PACKET;
        link.sll_protocol = htons(ETH_P_ALL);
        link.sll_ifindex = static_cast<int>(if_nametoindex("eth0"));
        ASSERT_EQ(::bind(wire_.get(), reinterpret_cast<const sockaddr*>(&link), sizeof link), 0);

        Side client = unresolved();
        client.id.set_ack_timeout(time_wait).value();
        resolve(client.channel, client.id, service_.address, {.source = address});
        static_cast<Queues&>(client) = Queues(device);
        pair = pooled.connect(far_, std::move(client), service_);
        first_psn_ = pair.server.queue_pair.attributes()->receive_psn.value_or(0);

        pair.server.queue_pair.post(Receive{.local = pooled.memory.slice()}).value();
        fill(pair.client.memory.bytes(), 1);
        pair.client.complete(Send{.local = pair.client.memory.slice(0, message_size)});
        next_success(pooled.completions);
        // Ethernet, IPv4, UDP and the base transport header; after the message, a checksum.
        while (wire_.read(frame_) != frame_size) ASSERT_TRUE(becomes_readable(wire_.get()));
        close_in_order(pair);
    }

    void release_held_packet() {
        if (send(wire_.get(), frame_.data(), frame_size, 0) != frame_size) throw std::runtime_error("it was not sent");
    }

    /// Connects `server` in the worst way, with the old sequence number, and returns which message it gets first.
    unsigned first_message_at(QueuePair& server, bool packet_arrives_now) {
        Queues client(device);
        Endpoint near = client.queue_pair.endpoint(address.gid()).value();
        near.psn = first_psn_;
        server.post(Receive{.local = pooled.memory.slice()}).value();
        client.queue_pair.connect(server.endpoint(far_.address.gid()).value()).value();
        server.connect(near).value();
        if (packet_arrives_now) release_held_packet();

        // It is behind the held packet on the wire, and has the same sequence number.
        QueuePairAttributes path = client.queue_pair.attributes().value();
        client.queue_pair.modify({.state = QueuePairState::reset}).value();
        initialize(client.queue_pair);
        client.queue_pair
            .modify({.state = QueuePairState::ready_to_receive,
                     .route = path.route,
                     .path_mtu = path.path_mtu,
                     .remote_queue_pair = path.remote_queue_pair,
                     .receive_psn = path.receive_psn,
                     .responder_resources = 0,
                     .receiver_not_ready_delay = default_receiver_not_ready_delay})
            .value();
        client.queue_pair
            .modify({.state = QueuePairState::ready_to_send,
                     .send_psn = first_psn_,
                     .initiator_depth = 0,
                     .ack_timeout = time_wait,
                     .retry_count = 7,
                     .receiver_not_ready_retry_count = 7})
            .value();
        fill(client.memory.bytes(), 2);
        client.complete(Send{.local = client.memory.slice(0, message_size)});
        next_success(pooled.completions);
        for (const unsigned seed : {1U, 2U}) {
            if (holds_pattern(pooled.memory.bytes().first(message_size), seed)) return seed;
        }
        return 0;
    }

    static void initialize(QueuePair& queue_pair) {
        queue_pair.modify({.state = QueuePairState::init, .access = Access::local, .port = 1, .pkey_index = 0}).value();
    }

    static constexpr std::chrono::nanoseconds time_wait{4096LL << 20};  // 4.3 s

private:
    static constexpr ssize_t frame_size = 14 + 20 + 8 + 12 + message_size + 4;

    Testbed far_{Address::parse("192.0.2.2").value()};
    Service service_ = far_.listen();
    UniqueFd wire_{socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    Bytes frame_ = Bytes(2048);
    std::uint32_t first_psn_ = 0;

protected:
    Pooled pooled{far_.device, {.size = 1}};
    Pair pair;
};

TEST_F(TimeWait, WithoutItTheHeldPacketReachesTheNextConnection) {
    pair.server.queue_pair.modify({.state = QueuePairState::reset}).value();
    initialize(pair.server.queue_pair);
    EXPECT_EQ(first_message_at(pair.server.queue_pair, true), 1U);
}

TEST_F(TimeWait, APoolKeepsItFromTheNextConnectionAndFromTheQueuePairsNextUse) {
    const std::uint32_t number = pair.server.queue_pair.number();
    const Clock::time_point dropped = Clock::now();
    pair.server.queue_pair = {};

    QueuePair next = pooled.pool.take().value();
    EXPECT_NE(next.number(), number);
    EXPECT_EQ(first_message_at(next, true), 2U);

    QueuePair again = pooled.take_reused();
    EXPECT_GE(Clock::now() - dropped, time_wait);
    EXPECT_EQ(again.number(), number);
    EXPECT_EQ(first_message_at(again, false), 2U);
}

}  // namespace
}  // namespace rdmx::test
