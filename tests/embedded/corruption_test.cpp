// A peer that writes nonsense into the memory that it shares with this process.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "embedded/cm/handshake.hpp"
#include "embedded/fabric/link.hpp"
#include "embedded/peer.hpp"
#include "embedded/settings.hpp"

namespace rdmx::test {
namespace {

using embedded::Packet;
using embedded::PacketKind;
using embedded::Ring;

class Corruption : public EmbeddedTest {
protected:
    Corruption()
        : bystander_service(listen()), bystander(establish(other.dial(bystander_service.address), bystander_service)) {
        const std::uint32_t taken = embedded::node_of(bystander.client.queue_pair.number());
        target_node = embedded::node_of(bystander.server.queue_pair.number());
        while (own_node == taken || own_node == target_node) ++own_node;
    }
    void TearDown() override { EXPECT_TRUE(works(bystander)); }

    /// Joins as a node would, with `file` as the link's memory; true if the device answers.
    bool greet_with(const UniqueFd& file) {
        socket = embedded::Rendezvous(on_own_fabric().fabric.value_or(""))
                     .connect("node/" + std::to_string(target_node))
                     .value();
        const embedded::Greeting greeting{own_node};
        const int descriptor = file.get();
        EXPECT_TRUE(socket.send(std::as_bytes(std::span(&greeting, 1)), {&descriptor, 1}));
        return becomes_readable(socket.fd()) && !hung_up();
    }

    void join() {
        const UniqueFd file = embedded::create_sealed_file("rogue", sizeof(embedded::LinkMemory)).value();
        memory = Mapping::shared(file.get(), 0, sizeof(embedded::LinkMemory)).value();
        writer.emplace(rings()[0]);
        ASSERT_TRUE(greet_with(file));
    }

    [[nodiscard]] embedded::LinkMemory& rings() const {
        return *reinterpret_cast<embedded::LinkMemory*>(memory.bytes().data());
    }

    bool hung_up() {
        std::array<std::byte, 8> record{};
        std::vector<UniqueFd> files;
        return socket.receive(record, files) == 0U;
    }

    void ring() const {
        const std::byte bell{};
        static_cast<void>(socket.send({&bell, 1}));
    }

    /// A queue pair of the device's that is connected to this rogue, and a packet that it would take.
    std::pair<Queues, Packet> victim() {
        Queues queues(device);
        Endpoint endpoint = queues.queue_pair.endpoint().value();
        endpoint.queue_pair = own_node << embedded::queue_pair_bits;
        queues.queue_pair.connect(endpoint, {.ack_timeout = std::chrono::microseconds(100)}).value();
        queues.queue_pair.post(Receive{queues.memory.slice(0, 64)}).value();
        const Packet packet{.flags = Packet::reliable,
                            .destination = queues.queue_pair.number(),
                            .source = endpoint.queue_pair,
                            .sequence = endpoint.psn,
                            .size = 8,
                            .total = 8};
        return {std::move(queues), packet};
    }

    void send(const Packet& packet, std::span<const std::byte> payload = {}) {
        std::byte* place = nullptr;
        ASSERT_TRUE(
            eventually([&] { return (place = writer->reserve(std::min(packet.size, Ring::max_payload))) != nullptr; }));
        std::ranges::copy(payload, place);
        writer->commit(packet);
        ring();
    }

    Testbed other = own_testbed();
    Service bystander_service;
    Pair bystander;
    std::uint32_t target_node = 0;
    std::uint32_t own_node = 1;
    embedded::Socket socket;
    Mapping memory;
    std::optional<embedded::RingWriter> writer;
};

TEST_F(Corruption, MemoryThatCouldShrinkOrIsTooSmallIsNotMapped) {
    const UniqueFd unsealed(memfd_create("rogue", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(unsealed.get(), sizeof(embedded::LinkMemory)), 0);
    EXPECT_FALSE(greet_with(unsealed));
    EXPECT_FALSE(greet_with(embedded::create_sealed_file("rogue", 4096).value()));
}

TEST_F(Corruption, BadFramingEndsThatPeersLink) {
    const std::vector<std::function<void(Packet&)>> faults{
        [](Packet& packet) { packet.size = UINT32_MAX; },
        [](Packet& packet) { packet.kind = PacketKind{200}; },  // NOLINT(*EnumCastOutOfRange)
        [](Packet& packet) { packet.kind = PacketKind::handshake; },
        [](Packet& packet) { packet.flags |= Packet::by_reference; },
        [this](Packet& packet) { packet.source = bystander.client.queue_pair.number(); },
        [this](Packet& /*packet*/) { rings()[0].slots[0].stamp = 77; }};
    for (const auto& spoil : faults) {
        join();
        auto [queues, packet] = victim();
        spoil(packet);
        if (rings()[0].slots[0].stamp == 0) send(packet);
        ring();
        EXPECT_TRUE(eventually([&] { return hung_up(); }));
        EXPECT_TRUE(no_completion(queues.completions));
    }
}

TEST_F(Corruption, ImpossibleReadPositionFailsTheSendsToThatPeer) {
    join();
    auto [queues, packet] = victim();
    rings()[1].consumed = 0x7000'0000'7000'0000;
    for (int i = 0; i < 60; ++i) queues.queue_pair.post(Send{queues.memory.slice()}).value();
    EXPECT_TRUE(eventually([&] { return hung_up(); }));
    EXPECT_EQ(next_completion(queues.completions).status(), CompletionStatus::retries_exceeded);
}

TEST_F(Corruption, BadLengthEndsOnlyItsConnection) {
    join();
    auto [healthy, good] = victim();
    for (const std::uint32_t total : {4U, 65U, UINT32_MAX}) {
        auto [queues, packet] = victim();
        packet.total = total;
        send(packet, pattern(8, 1));
        EXPECT_FALSE(next_completion(queues.completions).ok());
        EXPECT_TRUE(all_zero(queues.memory.bytes()));
    }
    send(good, pattern(8, 1));
    EXPECT_EQ(next_success(healthy.completions).size(), 8U);
}

TEST_F(Corruption, AnswerThatFitsNoRequestEndsOnlyItsConnection) {
    join();
    for (const PacketKind kind : {PacketKind::acknowledge, PacketKind::read_response, PacketKind::atomic_response}) {
        auto [queues, packet] = victim();
        packet.sequence = queues.queue_pair.attributes()->send_psn.value_or(0);
        queues.queue_pair.post(Read{queues.memory.slice(0, 8), {.address = 8, .key = 1, .size = 8}}).value();
        packet.kind = kind;
        packet.size = 64;
        send(packet, pattern(64, 1));
        EXPECT_EQ(next_completion(queues.completions).status(), CompletionStatus::bad_response);
        EXPECT_TRUE(all_zero(queues.memory.bytes()));
    }
    EXPECT_FALSE(hung_up());
}

TEST_F(Corruption, PostscriptCountsWhileThePeerIsSilentAndAfterItHasGone) {
    join();
    auto [queues, packet] = victim();
    const std::uint32_t first = queues.queue_pair.attributes()->send_psn.value_or(0);
    for (const std::uint32_t id : {0U, 1U}) {
        queues.queue_pair.post(Send{.local = queues.memory.slice(0, 8), .id = id}).value();
        rings()[0].pending_ack = embedded::Acknowledgement{packet.destination, packet.source, first + id}.as_word();
        if (id == 1) socket = {};
        std::array<Completion, 1> done{};
        ASSERT_TRUE(eventually([&] {
            for (int i = 0; i < 300; ++i) {
                if (!queues.completions.poll(done)->empty()) return true;
            }
            return false;
        }));
        EXPECT_TRUE(done[0].ok());
        EXPECT_EQ(done[0].id(), id);
    }
}

TEST_F(Corruption, CarriedAcknowledgementIsCheckedLikeAnyOther) {
    join();
    auto [queues, packet] = victim();
    auto [carrier, carrying] = victim();
    const std::uint32_t first = queues.queue_pair.attributes()->send_psn.value_or(0);
    queues.queue_pair.post(Send{queues.memory.slice(0, 8)}).value();
    const auto carry = [&](const embedded::Acknowledgement& acknowledgement) {
        carrying.set_address(acknowledgement.as_word());
        send(carrying, pattern(8, 1));
        next_success(carrier.completions);
        carrier.queue_pair.post(Receive{carrier.memory.slice(0, 64)}).value();
        carrying.sequence = (carrying.sequence + 1) & embedded::sequence_mask;
    };
    carry({packet.destination, packet.source + 1, first});
    carry({packet.destination, packet.source, first, 1});
    EXPECT_TRUE(no_completion(queues.completions));
    carry({packet.destination, packet.source, first + 1});
    EXPECT_EQ(next_completion(queues.completions).status(), CompletionStatus::bad_response);
}

TEST_F(Corruption, RandomPacketsTouchNothingOutsideWhatWasOpened) {
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the run must be repeatable.
    const auto pick = [&random](std::initializer_list<std::uint32_t> values) {
        return values.begin()[random() % values.size()];
    };
    join();
    for (int round = 0; round < 300; ++round) {
        auto [queues, packet] = victim();
        const MemoryRegion opened =
            queues.domain.register_memory(queues.memory.bytes().first(64), all_remote_access).value();
        queues.queue_pair.post(Read{opened.slice(), {.address = 8, .key = 1, .size = 64}}).value();
        for (std::uint32_t i = 0; i < 3; ++i) {
            packet.kind = static_cast<PacketKind>(random() % static_cast<unsigned>(PacketKind::handshake));
            packet.refusal = static_cast<embedded::Refusal>(random() % 8);
            packet.flags = static_cast<std::uint8_t>(random() % 32 | Packet::reliable);
            packet.size =
                packet.has(Packet::by_reference) ? sizeof(embedded::Reference) : pick({0, 8, 16, 64, 65, 5000});
            packet.offset = pick({0, 0, 0, 8, 64, UINT32_MAX});
            packet.total = pick({0, 8, 64, 65, packet.size, UINT32_MAX});
            packet.key = opened.remote_key();
            packet.set_address(opened.remote().address + pick({0, 0, 1, 56, 64}));
            const embedded::Reference reference{
                .address = pick({0, 4096}),
                .library_offset = random() % 2 == 0 ? UINT64_MAX : pick({0, UINT32_MAX}),
                .size = pick({0, 8, 65})};
            const Bytes noise = pattern(packet.size, i);
            send(packet, packet.has(Packet::by_reference) ? std::as_bytes(std::span(&reference, 1)) : std::span(noise));
        }
        ASSERT_TRUE(succeeds(queues.queue_pair.state()));  // Any command first takes in what has arrived.
        ASSERT_TRUE(all_zero(queues.memory.bytes().subspan(64))) << "round " << round;
    }
    EXPECT_FALSE(hung_up());
}

TEST_F(Corruption, HandshakeCannotSpeakForAnotherPeersConnection) {
    join();
    for (std::uint64_t name = 0; name < 64; ++name) {
        for (const auto step : {embedded::HandshakeStep::reject, embedded::HandshakeStep::disconnect_request}) {
            const embedded::Handshake message{.sender = 1, .receiver = (name / 8) << 32U | name % 8, .step = step};
            send({.kind = PacketKind::handshake, .size = sizeof message}, std::as_bytes(std::span(&message, 1)));
        }
    }
    EXPECT_TRUE(eventually([&] { return writer->unread() == 0; }));
    EXPECT_TRUE(no_event(bystander.server.channel));
}

}  // namespace
}  // namespace rdmx::test
