// One iWARP connection after another: its handshake, its traffic, and one of the ways to end it.
//
// The kernel blocks whoever ends a connection in mid-handshake, so each request is answered first.

#include <array>
#include <cstring>

#include "abi/cm_commands.hpp"
#include "base/polling.hpp"
#include "base/text.hpp"
#include "differential/verbs_player.hpp"

namespace rdmx::test {
namespace {

class IwarpPlayer final : public VerbsPlayer {
public:
    IwarpPlayer(discovery::Platform& platform, std::uint64_t seed)
        : VerbsPlayer(platform, seed),
          manager_(platform.open_cm().value()),
          domain_(device->create_protection_domain().value()),
          port_(static_cast<std::uint16_t>(7000 + seed % 20'000)),
          listener_(create_id(listeners_uid)) {
        rdma_ucm_bind request{};
        request.id = listener_;
        request.addr_size = store(port_, request.addr);
        abi::cm::execute<abi::cm::Bind>(*manager_, request).value();
        abi::cm::execute<abi::cm::Listen>(*manager_, {listener_, 4}).value();
        for (End& end : ends_) {
            for (std::size_t i = 0; i < end.memory.size(); ++i)
                end.memory[i] = static_cast<std::byte>(i % 251 + end.uid);
            end.open =
                device->register_memory(*domain_, end.memory, Access::remote_read | Access::remote_write).value();
            end.closed = device->register_memory(*domain_, end.memory, Access::local).value();
        }
    }

    ~IwarpPlayer() override {
        if (stage_ == Stage::requested) static_cast<void>(refuse());
    }

    std::string step() override {
        for (End& end : ends_) end.events = end.sent = end.received = "";
        if (stage_ == Stage::requested) return one_in(4) ? refuse() : one_in(3) ? describe_transition() : accept();
        if (stage_ == Stage::over) return connect();
        const std::uint32_t side = below(2);
        End& end = ends_[side];
        const std::string name = concat(end.name, ' ');
        if (one_in(12)) return name + finish(end);
        if (ends_[1 - side].waiting == 0 && !one_in(8))
            return concat(ends_[1 - side].name, ' ', receive(ends_[1 - side]));
        return name + post(end, ends_[1 - side]);
    }

    std::string observe() override {
        while (const auto event = abi::cm::execute<abi::cm::GetEvent>(*manager_, {})) note(*event);
        std::string seen;
        for (End& end : ends_) {
            if (!end.pair) continue;
            // siw sometimes leaves a queue pair that has refused a read ready, with its receives unflushed.
            if (end.refused_read) {
                seen += concat(end.name, ": memory ", digest_of(end.memory), end.events, "; ");
                continue;
            }
            // Asking for the state is also how siw's provider learns of a failure.
            const bool ready = end.pair->query().value().state == QueuePairState::ready_to_send;
            end.sent += drain(*end.sends, end);
            end.received += drain(*end.receives, end);
            seen += concat(end.name, ready ? ": ready" : ": not ready", " memory ", digest_of(end.memory), end.events,
                           end.sent, end.received, "; ");
        }
        return seen;
    }

private:
    enum class Stage : std::uint8_t { over, requested, connected };
    static constexpr std::uint64_t listeners_uid = 3;

    struct End {
        char name;
        std::uint64_t uid;
        std::optional<std::uint32_t> id{};
        std::array<std::byte, 8192> memory{};
        std::unique_ptr<provider::MemoryRegion> open{}, closed{};
        std::unique_ptr<provider::CompletionQueue> sends{}, receives{};
        std::unique_ptr<provider::QueuePair> pair{};
        int waiting = 0;  // Receives.
        bool may_read = false;
        bool refused_read = false;
        std::string events{}, sent{}, received{};
    };

    static std::uint16_t store(std::uint16_t port, __kernel_sockaddr_storage& storage) {
        const Address address = Address::parse("192.0.2.1").value().with_port(port);
        std::memcpy(&storage, address.as_sockaddr(), address.sockaddr_size());
        return static_cast<std::uint16_t>(address.sockaddr_size());
    }

    std::uint32_t create_id(std::uint64_t uid) {
        rdma_ucm_create_id request{};
        request.uid = uid;
        request.ps = RDMA_PS_TCP;
        return abi::cm::execute<abi::cm::CreateId>(*manager_, request).value().id;
    }

    void destroy_id(End& end) {
        if (end.id) abi::cm::execute<abi::cm::DestroyId>(*manager_, {0, *end.id, 0}).value();
        end.id.reset();
    }

    void await_event() {
        wait_readable(std::array{manager_->fd()}, std::chrono::seconds(20), "resolve").value();
        abi::cm::execute<abi::cm::GetEvent>(*manager_, {}).value();
    }

    template <class Message>
    std::string add_private_data(Message& message) {
        message.private_data_len = any_of<std::uint8_t>({0, 9, 57, 251});
        std::memset(message.private_data, static_cast<int>(1 + below(255)), message.private_data_len);
        return concat(" data ", message.private_data_len);
    }

    std::string offer(rdma_ucm_conn_param& parameters, const End& end) {
        parameters.valid = 1;
        parameters.qp_num = end.pair->number;
        parameters.responder_resources = any_of<std::uint8_t>({0, 4, 16});
        parameters.initiator_depth = any_of<std::uint8_t>({0, 2, 16});
        return concat(add_private_data(parameters), " depths ", parameters.responder_resources, '/',
                      parameters.initiator_depth);
    }

    std::string connect() {
        for (End& end : ends_) {
            destroy_id(end);
            if (end.pair) end.pair->destroy().value();
            for (auto* queue : {&end.sends, &end.receives}) {
                if (*queue) (*queue)->destroy().value();
                *queue = device->create_completion_queue(255, nullptr, 0).value();
            }
            end.pair = device
                           ->create_queue_pair({domain_.get(),
                                                end.sends.get(),
                                                end.receives.get(),
                                                QueuePairType::reliable,
                                                {64, 64, 2, 2, 64}})
                           .value();
            end.pair
                ->modify(
                    {.state = QueuePairState::init, .access = Access::remote_read | Access::remote_write, .port = 1})
                .value();
            end.waiting = 0;
            end.refused_read = false;
        }
        End& client = ends_[0];
        const std::uint32_t id = client.id.emplace(create_id(client.uid));
        const bool listened = !one_in(8);
        rdma_ucm_resolve_addr resolving{};
        resolving.id = id;
        resolving.timeout_ms = 20'000;
        resolving.dst_size = store(listened ? port_ : 6999, resolving.dst_addr);
        abi::cm::execute<abi::cm::ResolveAddr>(*manager_, resolving).value();
        await_event();
        abi::cm::execute<abi::cm::ResolveRoute>(*manager_, {id, 20'000}).value();
        await_event();

        rdma_ucm_connect request{};
        request.id = id;
        const std::string text =
            concat(listened ? "connect" : "connect to a closed port", offer(request.conn_param, client));
        const bool known = !one_in(10);
        if (!known) request.conn_param.qp_num = 0xFF'FFF0;
        const auto sent = abi::cm::execute<abi::cm::Connect>(*manager_, request);
        if (sent && listened) stage_ = Stage::requested;
        // siw fails the command, where an adapter sends an event.
        const bool refused = !sent && sent.error().system_errno() == ECONNREFUSED;
        if (refused) client.events = concat(" REJECTED data 0 ", digest_of({}));
        return concat(text, known ? "" : " with no queue pair", refused ? answer_of(0) : answer_of(sent));
    }

    std::string accept() {
        rdma_ucm_accept request{};
        request.id = ends_[1].id.value_or(0);
        request.uid = ends_[1].uid;
        const std::string text = "accept" + offer(request.conn_param, ends_[1]);
        stage_ = Stage::connected;
        return text + answer_of(abi::cm::execute<abi::cm::Accept>(*manager_, request));
    }

    std::string refuse() {
        stage_ = Stage::over;
        if (one_in(3)) {
            destroy_id(ends_[1]);
            return "drop the request";
        }
        rdma_ucm_reject request{};
        request.id = ends_[1].id.value_or(0);
        const std::string text = "reject" + add_private_data(request);
        return text + answer_of(abi::cm::execute<abi::cm::Reject>(*manager_, request));
    }

    std::string describe_transition() {
        const auto state = any_of<std::uint32_t>({1, 2, 3, 4});
        const auto reply = abi::cm::execute<abi::cm::InitQpAttr>(*manager_, {0, ends_[1].id.value_or(0), state});
        const std::string text = concat("attributes for state ", state, answer_of(reply));
        return reply ? concat(text, " mask ", hex(reply->qp_attr_mask), " access ", reply->qp_access_flags) : text;
    }

    std::string finish(End& end) {
        stage_ = Stage::over;
        switch (below(4)) {
            case 0:
                return "disconnect" + answer_of(abi::cm::execute<abi::cm::Disconnect>(*manager_, {end.id.value_or(0)}));
            case 1: return "drain" + answer_of(end.pair->modify({.state = QueuePairState::drained}));
            case 2: return "fail" + answer_of(end.pair->modify({.state = QueuePairState::error}));
            default: destroy_id(end); return "destroy the id";
        }
    }

    // The device writes to the first half of the memory and reads from the second, so no request races with another.
    static detail::RawSlice slice_of(const End& end, bool written, std::uint32_t size,
                                     const provider::MemoryRegion& region) {
        return {reinterpret_cast<std::uintptr_t>(&end.memory[written ? 0 : 4096]), size, region.local_key};
    }

    std::string receive(End& end) {
        const detail::RawSlice slice = slice_of(end, true, 4000, *end.closed);
        detail::RawReceive request{++requests_, nullptr, &slice, 1};
        detail::RawReceive* refused = nullptr;
        ++end.waiting;
        return concat("receive #", request.id,
                      answer_of(end.pair->post_receive.call(end.pair->post_receive.queue, &request, &refused)));
    }

    std::string post(End& end, End& peer) {
        using enum detail::Opcode;
        detail::RawSend request{};
        request.id = ++requests_;
        request.opcode = any_of({send, send, write, end.may_read ? read : write});
        request.flags = detail::RawSend::signalled;
        const bool reads = request.opcode == read;
        const auto size = any_of({1U, 64U, 3000U});
        const bool allowed = request.opcode == send || !one_in(10);
        const detail::RawSlice local = slice_of(end, reads, size, *end.open);
        const detail::RawSlice remote = slice_of(peer, !reads, size, allowed ? *peer.open : *peer.closed);
        request.slices = &local;
        request.slice_count = 1;
        request.remote.memory = {remote.address, remote.key};
        if (!allowed || (request.opcode == send && peer.waiting == 0)) stage_ = Stage::over;
        peer.refused_read = reads && !allowed;
        detail::RawSend* refused = nullptr;
        return concat(reads                     ? "read #"
                      : request.opcode == write ? "write #"
                                                : "send #",
                      request.id, " size ", size, allowed ? "" : " forbidden",
                      request.opcode == send && peer.waiting == 0 ? " with no receive" : "",
                      answer_of(end.pair->post_send.call(end.pair->post_send.queue, &request, &refused)));
    }

    static std::string drain(provider::CompletionQueue& queue, End& end) {
        std::string text;
        for (detail::RawCompletion done{}; queue.poll.call(queue.poll.queue, 1, &done) == 1;) {
            if (&queue == end.receives.get()) --end.waiting;
            // Which error a refused read gets depends on whether siw notices the peer's reason or its closing first.
            text += concat(" #", done.id, done.status == 0 ? concat(" kind ", done.opcode) : " failed");
            if (done.status == 0 && &queue == end.receives.get()) text += concat(" size ", done.size);
        }
        return text;
    }

    void note(const rdma_ucm_event_resp& event) {
        using enum abi::cm::EventNumber;
        const abi::cm::EventNumber number{event.event};
        End& end = ends_[event.uid == ends_[0].uid ? 0 : 1];
        const rdma_ucm_conn_param& given = event.param.conn;
        const auto data = std::as_bytes(std::span(given.private_data)).first(given.private_data_len);
        end.events += concat(' ', abi::cm::event_name(event.event));
        // siw gives a rejection the status of a reset.
        if (number != rejected) end.events += concat(" status ", static_cast<std::int32_t>(event.status));
        end.events += concat(" data ", data.size(), ' ', digest_of(data));
        if (number == connect_request) end.id = event.id;
        if (number == established) end.may_read = given.responder_resources != 0;
        if (number == connect_request || number == established)
            end.events += concat(" depths ", given.responder_resources, '/', given.initiator_depth);
    }

    std::unique_ptr<abi::DeviceFile> manager_;
    std::unique_ptr<provider::ProtectionDomain> domain_;
    std::uint16_t port_;
    std::uint32_t listener_;
    std::array<End, 2> ends_{End{'A', 1}, End{'B', 2}};
    Stage stage_ = Stage::over;
    std::uint64_t requests_ = 0;
};

}  // namespace

std::unique_ptr<Player> make_iwarp_player(discovery::Platform& platform, std::uint64_t seed) {
    return std::make_unique<IwarpPlayer>(platform, seed);
}

}  // namespace rdmx::test
