// A peer of the embedded device that writes anything into the memory that the two share.

#include <fstream>
#include <map>

#include <rdmx/mad/agent.hpp>
#include <rdmx/rdmx.hpp>

#include "base/polling.hpp"
#include "base/text.hpp"
#include "embedded/cm/handshake.hpp"
#include "embedded/fabric/directory.hpp"
#include "embedded/fabric/link.hpp"
#include "embedded/settings.hpp"
#include "fuzz/targets.hpp"

namespace rdmx::fuzz {
namespace {

using embedded::Handshake;
using embedded::HandshakeStep;
using embedded::Packet;
using embedded::PacketKind;
using embedded::Ring;

constexpr std::uint16_t victims_port = 7471;
constexpr std::uint16_t rogues_port = 0x1000;
constexpr std::uint32_t first_sequence = 0xFF'FFFE;  // About to wrap.
constexpr std::size_t opened_size = 4096;

/// The far end of a link.
class Rogue {
public:
    explicit Rogue(std::uint32_t victim_node) : node(victim_node == 1 ? 2 : 1) {
        const UniqueFd link = embedded::create_sealed_file("rogue", sizeof(embedded::LinkMemory)).value();
        const UniqueFd library = embedded::create_sealed_file("rogue", 1U << 16U).value();
        memory_ = Mapping::shared(link.get(), 0, sizeof(embedded::LinkMemory)).value();
        writer_.emplace(rings()[0]);
        reader_.emplace(rings()[1]);
        socket_ = embedded::Rendezvous(own_fabric()).connect(concat("node/", victim_node)).value();
        directory_.open(node).value();
        const embedded::Greeting greeting{node};
        require(socket_.send(std::as_bytes(std::span(&greeting, 1)), std::array{link.get(), library.get()}) &&
                    ok(wait_readable(std::array{socket_.fd()}, std::chrono::seconds(20), "greet")),
                "the device answers a greeting");
    }

    [[nodiscard]] embedded::LinkMemory& rings() const {
        return *reinterpret_cast<embedded::LinkMemory*>(memory_.bytes().data());
    }

    void send(const Packet& packet, std::span<const std::byte> payload) {
        const std::uint32_t size = std::min(packet.size, Ring::max_payload);
        std::byte* place = writer_->reserve(size);
        if (place == nullptr) return;
        std::memset(place, 0xEE, size);
        std::ranges::copy(payload.first(std::min<std::size_t>(payload.size(), size)), place);
        publish_to_sanitizer();
        writer_->commit(packet);
    }

    /// Publishes the wildcard address and rogues_port, in the words of embedded/cm/ports.cpp.
    void claim_port(PortSpace space) {
        directory_.add({embedded::Rendezvous(own_fabric()).hash(space == PortSpace::tcp ? "p01061000" : "p01111000")})
            .value();
    }

    /// Keeps the last request and the last step of a handshake that the device has sent, so as to answer them.
    void listen() {
        Packet packet;
        while (const std::byte* payload = reader_->next(packet)) {
            if (packet.kind < PacketKind::datagram) last_request = packet;
            if (packet.kind == PacketKind::handshake && packet.size == sizeof last_step) {
                std::memcpy(static_cast<void*>(&last_step), payload, sizeof last_step);
            }
        }
        reader_->release();
    }

    const std::uint32_t node;
    Packet last_request;
    Handshake last_step;

private:
    Mapping memory_;
    std::optional<embedded::RingWriter> writer_;
    std::optional<embedded::RingReader> reader_;
    embedded::Socket socket_;
    embedded::Directory directory_;
};

/// A process with one queue pair of each kind, all of which talk to the rogue.
class Victim {
public:
    Victim() {
        for (const QueuePairType type : {QueuePairType::reliable, QueuePairType::unreliable, QueuePairType::datagram}) {
            queue_pairs_.push_back(domain_.create_queue_pair(completions_, {.type = type, .capacity = {8, 8}}).value());
        }
        queue_pairs_.push_back(
            domain_.create_queue_pair(completions_, {.capacity = {8, 0}, .shared_receive_queue = &shared_}).value());
        queue_pairs_.push_back(xrc_.create_target().value());
        for (std::uint32_t i = 0; i < queue_pairs_.size(); ++i) {
            QueuePair& each = queue_pairs_[i];
            if (each.type() == QueuePairType::datagram) {
                each.activate().value();
                continue;
            }
            Endpoint peer = each.endpoint().value();
            peer.queue_pair = rogues_number(i);
            peer.psn = first_sequence;
            each.connect(peer, {.ack_timeout = std::chrono::seconds(10)}).value();
        }

        bystander_.connect(bystander_.endpoint().value()).value();
    }

    void step(Input& input) {
        const std::uint8_t choice = input.below(16);
        if (choice < 6) request(input);
        if (choice >= 6 && choice < 9) respond(input);
        if (choice == 9 || choice == 10) shake_hands(input);
        if (choice == 11) manage(input);
        if (choice == 12) scribble(input);
        if (choice == 13 || choice == 14) post(input);
        if (choice == 15) dial(input);
        if (input.flag()) return;
        ok(bystander_.state());  // Any command first takes in what has arrived.
        rogue_.listen();
        take_events(input);
    }

    void check() {
        ok(bystander_.state());
        const auto untouched = [](std::span<const std::byte> bytes) {
            return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{}; });
        };
        require(untouched(closed_.bytes()), "memory that is not open for writing is not written");
        std::array<Completion, 2> space{};
        bystander_.post(Receive{}).value();
        bystander_.post(Send{.signalled = false}).value();
        const auto done = quiet_.poll(space).value();
        require(done.size() == 1 && done[0].ok(), "a connection with somebody else is unharmed");
    }

private:
    [[nodiscard]] std::uint32_t rogues_number(std::uint32_t i) const {
        return rogue_.node << embedded::queue_pair_bits | i;
    }

    static std::uint32_t some_size(Input& input) {
        return input.one_of<std::uint32_t>({8, 0, 1, 16, 64, 81, opened_size, opened_size + 1, Ring::max_payload});
    }

    void deliver(Packet packet, Input& input) {
        embedded::Reference reference{.address = reinterpret_cast<std::uintptr_t>(source_.data()), .size = packet.size};
        if (input.below(4) == 1) {
            packet.flags |= Packet::by_reference;
            packet.size = sizeof reference;
            if (input.flag()) reference.library_offset = 0;
            input.spoil_value(reference);
        }
        input.spoil_value(packet);
        rogue_.send(packet, std::as_bytes(std::span(&reference, 1)));
    }

    void request(Input& input) {
        const std::uint8_t i = input.below(queue_pairs_.size());
        const QueuePair& target = queue_pairs_[i];
        const bool xrc = target.type() == QueuePairType::xrc_target;
        const bool datagram = target.type() == QueuePairType::datagram;
        const MemoryRegion& region = input.below(4) == 1 ? closed_ : opened_;
        Packet packet{.kind = datagram ? PacketKind::datagram : PacketKind{input.below(5)},
                      .flags = input.one_of<std::uint8_t>(
                          {0, Packet::with_immediate, Packet::with_invalidate, Packet::wants_copy}),
                      .destination = xrc ? *xrc_queue_.number() : target.number(),
                      .source = rogues_number(i),
                      .sequence = (first_sequence + input.below(8)) & embedded::sequence_mask,
                      .size = some_size(input),
                      .offset = input.flag() ? some_size(input) : 0,
                      .total = input.flag() ? some_size(input) : packet.size,
                      .immediate = region.remote_key(),
                      .key = datagram ? default_qkey : region.remote_key()};
        if (xrc) packet.flags |= Packet::xrc;
        if (!datagram && target.type() != QueuePairType::unreliable) packet.flags |= Packet::reliable;
        packet.set_address(region.remote().address + input.one_of<std::uint32_t>({0, 1, opened_size - 8, opened_size}));
        deliver(packet, input);
    }

    void respond(Input& input) {
        Packet packet = rogue_.last_request;
        std::swap(packet.source, packet.destination);
        packet.kind = input.one_of(
            {PacketKind::acknowledge, PacketKind::refuse, PacketKind::read_response, PacketKind::atomic_response});
        packet.flags = Packet::reliable;
        packet.refusal = embedded::Refusal{input.below(7)};
        packet.sequence = (packet.sequence - input.below(4)) & embedded::sequence_mask;
        packet.size = some_size(input);
        packet.offset = input.flag() ? some_size(input) : 0;
        deliver(packet, input);
    }

    void shake_hands(Input& input) {
        const Address local = Address::parse("127.0.0.1")->with_port(victims_port);
        const PortSpace space = input.one_of({PortSpace::tcp, PortSpace::udp});
        if (!listeners_.contains(space)) (listeners_[space] = channel_.create_id(space).value()).listen(local).value();
        const Gid gid = local.gid();
        Handshake message{.sender = 1U + input.below(4),
                          .receiver = input.flag() ? 0 : rogue_.last_step.sender,
                          .step = HandshakeStep{input.below(8)},
                          .space = static_cast<std::uint16_t>(space),
                          .sender_port = 1,
                          .receiver_port = victims_port,
                          .path_mtu = 1,
                          .sender_gid = gid,
                          .receiver_gid = gid,
                          .offer = {.queue_pair = rogues_number(8U + input.below(4))}};
        input.spoil(std::as_writable_bytes(std::span(&message, 1)).first(offsetof(Handshake, private_data)));
        rogue_.send({.kind = PacketKind::handshake, .size = sizeof message}, std::as_bytes(std::span(&message, 1)));
    }

    void dial(Input& input) {
        const bool datagrams = input.flag();
        const PortSpace space = datagrams ? PortSpace::udp : PortSpace::tcp;
        rogue_.claim_port(space);
        const QueuePairType type = datagrams ? QueuePairType::datagram : QueuePairType::reliable;
        own_queue_pair_ = domain_.create_queue_pair(completions_, {.type = type, .capacity = {1, 1}}).value();
        own_id_ = channel_.create_id(space).value();
        own_id_.on<cm::AddressResolved>([this](const auto&) { ok(own_id_.resolve_route()); });
        own_id_.on<cm::RouteResolved>([this](const auto&) { ok(own_id_.connect(own_queue_pair_)); });
        ok(own_id_.resolve_address(Address::parse("127.0.0.1")->with_port(rogues_port)));
        take_events(input);
        rogue_.listen();
    }

    void manage(Input& input) {
        if (!agent_) {
            constexpr std::array methods{mad::Method::get};
            agent_ = mad::Agent::create(device_, {.methods = methods}).value();
        }
        // Both GIDs, and then a datagram for the agent.
        std::array<std::uint8_t, 32 + 256> payload{};
        payload[15] = payload[31] = payload[32] = payload[34] = payload[35] = 1;
        payload[33] = static_cast<std::uint8_t>(mad::Class::first_vendor);
        input.spoil(std::as_writable_bytes(std::span(payload).first(72)));
        Packet packet{.kind = PacketKind::management, .size = payload.size(), .total = payload.size()};
        input.spoil_value(packet);
        rogue_.send(packet, std::as_bytes(std::span(payload)));
    }

    /// The words that govern a ring, and its first slots; or the records of the XRC targets, which follow their lock.
    void scribble(Input& input) {
#ifndef RDMX_THREAD_SANITIZER  // These writes race with the device's thread on purpose.
        if (const std::uint8_t which = input.below(3); which < 2) {
            return input.spoil(std::as_writable_bytes(std::span(&rogue_.rings().at(which), 1)).first(1024));
        }
        std::ifstream maps("/proc/self/maps");
        for (std::string line; std::getline(maps, line);) {
            if (line.find("rdmx-xrc") == std::string::npos) continue;
            return input.spoil(
                {reinterpret_cast<std::byte*>(std::stoull(line, nullptr, 16)) + sizeof(pthread_mutex_t), 256});
        }
        require(false, "the XRC domain is mapped");
#else
        static_cast<void>(input);
#endif
    }

    void post(Input& input) {
        QueuePair& queue_pair = queue_pairs_.at(input.below(queue_pairs_.size()));
        const Slice local = opened_.slice(0, std::min<std::size_t>(some_size(input), opened_size));
        const RemoteBuffer remote{.address = 8, .key = 1, .size = local.size()};
        switch (input.below(8)) {
            case 0: ok(queue_pair.post(Receive{local})); break;
            case 1: ok((input.flag() ? shared_ : xrc_queue_).post(Receive{local})); break;
            case 2: ok(queue_pair.post(Send{.local = local})); break;
            case 3: ok(queue_pair.post(Write{.local = local, .remote = remote})); break;
            case 4: ok(queue_pair.post(Read{.local = local, .remote = remote})); break;
            case 5: ok(queue_pair.post(FetchAdd{.local = local, .remote = remote})); break;
            case 6: ok(queue_pair.attributes()); break;
            default: ok(queue_pair.flush());
        }
    }

    void take_events(Input& input) {
        std::array<Completion, 16> space{};
        for (const Completion& completion : completions_.poll(space).value_or(std::span<Completion>())) {
            const bool receive = completion.ok() && completion.kind() == CompletionKind::receive;
            require(!receive || completion.size() <= opened_size, "a message is no longer than its buffer");
        }
        if (agent_) ok(agent_.try_next());
        for (auto next = channel_.try_next(); ok(next) && *next; next = channel_.try_next()) {
            auto* request = (*next)->get_if<cm::ConnectRequest>();
            if (request == nullptr || input.flag()) continue;
            own_queue_pair_ = domain_.create_queue_pair(completions_, {.capacity = {1, 1}}).value();
            if (auto id = request->accept(own_queue_pair_); ok(id)) own_id_ = std::move(*id);
        }
        if (own_id_ && input.below(8) == 1) ok(own_id_.disconnect());
    }

    // Blocks of the heap, whose bounds the sanitizer guards.
    Bytes source_ = Bytes(Ring::max_payload, std::byte{0xEE});
    Bytes opened_bytes_ = Bytes(opened_size);
    Bytes closed_bytes_ = Bytes(opened_size);

    Context context_ =
        Context::open({.backend = Backend::embedded, .verbs = VerbsProvider::native, .fabric = own_fabric()}).value();
    Device device_ = context_.open_device().value();
    ProtectionDomain domain_ = device_.create_protection_domain().value();
    MemoryRegion opened_ =
        domain_.register_memory(opened_bytes_, Access::remote_read | Access::remote_write | Access::remote_atomic)
            .value();
    MemoryRegion closed_ = domain_.register_memory(closed_bytes_, Access::remote_read).value();
    CompletionQueue completions_ = device_.create_completion_queue({.capacity = 64}).value();
    CompletionQueue quiet_ = device_.create_completion_queue({.capacity = 4}).value();
    XrcDomain xrc_ = device_.create_xrc_domain().value();
    SharedReceiveQueue shared_ = domain_.create_shared_receive_queue({.depth = 8}).value();
    SharedReceiveQueue xrc_queue_ =
        domain_.create_shared_receive_queue({.depth = 8, .xrc_domain = &xrc_, .completions = &completions_}).value();
    QueuePair bystander_ = domain_.create_queue_pair(quiet_, {.capacity = {2, 2}}).value();
    Rogue rogue_{embedded::node_of(bystander_.number())};
    std::vector<QueuePair> queue_pairs_;
    cm::EventChannel channel_ = cm::EventChannel::create(context_).value();
    std::map<PortSpace, cm::Id> listeners_;
    QueuePair own_queue_pair_;
    cm::Id own_id_;
    mad::Agent agent_;
};

}  // namespace

void shared_memory(Input input) {
    Victim victim;
    while (!input.empty()) victim.step(input);
    victim.check();
}

}  // namespace rdmx::fuzz
