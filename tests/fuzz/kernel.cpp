// What the kernel tells the library: connection events in any order, and replies with any contents. The mock gives
// them.

#include <cerrno>
#include <map>

#include <rdmx/rdmx.hpp>
#include <rdmx/testing/mock.hpp>

#include "fuzz/targets.hpp"

namespace rdmx::fuzz {
namespace {

using testing::Command;
using testing::Mock;

testing::MockOptions mock_options(Input& input) {
    const auto transport = input.one_of({Transport::roce, Transport::infiniband, Transport::iwarp});
    return {.devices = {{.transport = transport}},
            .device_indexes = !input.flag(),
            .worker_threads = false,
            .log_level = input.flag() ? LogLevel::trace : LogLevel::off,
            .log_sink = checking_sink};
}

/// The mock throws when it is asked for what no kernel could do.
template <class Action>
void if_possible(Action action) {
    try {
        action();
    } catch (const Exception& refusal) {
        require_one_line(refusal.what());
    }
}

/// The next few bytes decide what becomes of a coming reply.
void spoil_reply(Mock& mock, Command command, Input& input) {
    const testing::When when{.after = input.below(8)};
    mock.edit_reply(
        command,
        [edits = Input(input.bytes(input.below(24)))](Bytes& reply) mutable {
            edits.spoil(reply);
            if (edits.flag()) reply.resize(edits.take());
        },
        when);
}

/// An application that makes calls on a few ids in any order.
class Application {
public:
    Application(Mock& mock, Input& input) : mock_(mock), input_(input) {}

    void step() {
        End& end = ends_.at(input_.below(ends_.size()));
        const std::uint8_t choice = input_.below(32);
        if (choice < 16) {
            call(end, choice);
        } else {
            if_possible([&] { play_kernel(end, choice - 16); });
        }
        if (!input_.flag()) take_events();
    }

private:
    struct End {
        cm::Id id;
        QueuePair queue_pair;
        QueuePairType type = QueuePairType::reliable;
    };

    QueuePair& new_queue_pair(End& end, const Result<Device>& device) {
        if (!ok(device)) return end.queue_pair;
        const auto domain = device->create_protection_domain();
        const auto completions = device->create_completion_queue({.capacity = 4});
        if (!ok(domain) || !ok(completions)) return end.queue_pair;
        auto made = domain->create_queue_pair(*completions, {.type = end.type, .capacity = {1, 1}});
        if (ok(made)) end.queue_pair = std::move(*made);
        return end.queue_pair;
    }

    void renew(End& end) {
        const PortSpace space = input_.one_of({PortSpace::tcp, PortSpace::udp, PortSpace::ib});
        end.type = space == PortSpace::udp ? QueuePairType::datagram : QueuePairType::reliable;
        end.id = channel().create_id(space, {.manual = input_.below(4) == 1}).value_or(cm::Id());
    }

    bool call(End& end, std::uint8_t choice) {
        const Address group = Address::parse("239.0.0.1").value();
        const cm::ExternalQueuePair external{.number = 7};
        if (!end.id || choice == 0) renew(end);
        switch (choice) {
            case 1: return ok(end.id.listen(Address::parse("192.0.2.1:7471").value()));
            case 2: return ok(end.id.resolve_address(Address::parse("192.0.2.2:7471").value()));
            case 3: return ok(end.id.resolve_route());
            case 4: return ok(end.id.connect(new_queue_pair(end, end.id.device())));
            case 5: return ok(end.id.connect(external));
            case 6: return ok(end.id.establish());
            case 7: return ok(end.id.disconnect());
            case 8: return ok(end.id.join(group, new_queue_pair(end, end.id.device())));
            case 9: return ok(end.id.leave(group));
            case 10: return ok(end.id.migrate(channel()));
            case 11: return ok(end.id.reject()) || ok(end.id.accept(external));
            case 12: return ok(end.id.paths()) && ok(end.id.queue_pair_attributes(QueuePairState::ready_to_send));
            case 13: return ok(end.queue_pair.destroy());
            case 14: return answer(end);
            case 15: return connect_at_once(end);
            default: return ok(end.id.local_address()) && ok(end.id.peer_address());
        }
    }

    bool connect_at_once(End& end) {
        for (const std::uint8_t choice : {std::uint8_t{2}, std::uint8_t{3}}) {
            call(end, choice);
            take_events();
        }
        return call(end, 4);
    }

    bool answer(End& end) {
        if (!request_) return false;
        if (input_.flag()) return ok(request_->reject());
        auto accepted = request_->accept(new_queue_pair(end, request_->device()));
        if (ok(accepted)) end.id = std::move(*accepted);
        return accepted.has_value();
    }

    void play_kernel(End& end, int choice) {
        switch (choice) {
            case 0: return mock_.peer_connects(end.id);
            case 1: return mock_.peer_accepts(end.id);
            case 2: return mock_.peer_rejects(end.id, input_.bytes(input_.below(4)));
            case 3: return mock_.peer_disconnects(end.id);
            case 4:
                return mock_.withhold(input_.one_of({Command::resolve_addr, Command::resolve_route, Command::connect,
                                                     Command::accept, Command::disconnect, Command::join_mcast}));
            case 5: return mock_.deliver(end.queue_pair, AsyncEventKind{input_.below(20)});
            case 6: return mock_.remove_device("mock0", testing::Removal{input_.below(2)});
            case 7: return mock_.fail(Command{input_.below(23)}, input_.one_of({ENOMEM, EINVAL, ENXIO, EAGAIN}));
            case 8:
            case 9: return spoil_reply(mock_, Command::get_event, input_);
            default:
                return mock_.deliver(
                    end.id, {.number = testing::EventNumber{input_.below(18)},
                             .status = input_.flag() ? input_.take<std::int32_t>() : input_.take<std::int8_t>()});
        }
    }

    void take_events() {
        for (cm::EventChannel& each : channels_) {
            for (auto next = each.try_next(); ok(next) && *next; next = each.try_next()) check(**next);
        }
    }

    void check(cm::Event& event) {
        require(std::ranges::any_of(ends_, [&](const End& end) { return end.id.key() == event.key(); }),
                "no event reaches an id that has been destroyed");
        bool& closed = closed_[event.key()];
        require(!closed || event.is<cm::TimewaitExit>() || event.is<cm::MulticastJoined>() ||
                    event.is<cm::MulticastError>(),
                "Closed is the last event of a connection");
        if (const auto* end = event.get_if<cm::Closed>()) {
            closed = true;
            ok(end->reason);
        }
        if (auto* request = event.get_if<cm::ConnectRequest>()) request_.emplace(std::move(*request));
    }

    cm::EventChannel& channel() { return channels_.at(input_.below(channels_.size())); }

    Mock& mock_;
    Input& input_;
    std::array<cm::EventChannel, 2> channels_{cm::EventChannel::create(mock_.context()).value(),
                                              cm::EventChannel::create(mock_.context()).value()};
    std::array<End, 3> ends_;
    std::optional<cm::ConnectRequest> request_;
    std::map<cm::IdKey, bool> closed_;
};

/// Gives every command that has a reply, and uses what the replies say. It stops at the first error.
void use_everything(Mock& mock, bool datagrams) {
    cm::EventChannel channel = cm::EventChannel::create(mock.context()).value();
    cm::Id id = channel.create_id(datagrams ? PortSpace::udp : PortSpace::tcp).value();
    const auto settle = [&channel] { channel.dispatch().value(); };
    id.resolve_address(Address::parse("192.0.2.2:7471").value()).value();
    settle();
    id.resolve_route().value();
    settle();
    ok(id.paths());
    ok(id.private_data_limits());
    require_one_line(id.local_address()->to_string() + id.peer_address()->to_string());

    const Device device = id.device().value();
    ok(device.port());
    const ProtectionDomain domain = device.create_protection_domain().value();
    CompletionChannel notifications = device.create_completion_channel().value();
    CompletionQueue completions = device.create_completion_queue({.capacity = 8, .channel = &notifications}).value();
    const QueuePairType type = datagrams ? QueuePairType::datagram : QueuePairType::reliable;
    QueuePair queue_pair = domain.create_queue_pair(completions, {.type = type, .capacity = {4, 4}}).value();
    const MemoryRegion memory = domain.allocate(256).value();
    completions.arm().value();
    queue_pair.post(Receive{memory.slice()}).value();
    id.connect(queue_pair).value();
    AddressHandle handle;
    while (const auto event = channel.try_next().value()) {
        if (const auto* found = event->get_if<cm::ServiceResolved>()) {
            handle = domain.create_address_handle(found->destination).value();
        }
    }
    ok(queue_pair.attributes());
    ok(queue_pair.endpoint());
    for (int round = 0; round < 6; ++round) {
        const bool copied = round % 2 == 0 && queue_pair.capacity().inline_bytes >= memory.size();
        ok(datagrams ? queue_pair.post(SendTo{.local = memory.slice(), .to = &handle, .inline_data = copied})
                     : queue_pair.post(Send{.local = memory.slice(), .inline_data = copied}));
        std::array<Completion, 4> space{};
        for (const Completion& completion : completions.poll(space).value()) ok(completion.result());
    }
    ok(notifications.try_next());

    cm::EventChannel other = cm::EventChannel::create(mock.context()).value();
    cm::Id listener = other.create_id().value();
    listener.listen(Address::parse("192.0.2.1:7471").value()).value();
    mock.peer_connects(listener);
    listener.migrate(channel).value();
    listener.on<cm::ConnectRequest>([&](cm::ConnectRequest request) {
        QueuePair second = domain.create_queue_pair(completions, {.capacity = {1, 1}}).value();
        ok(request.accept(second));
    });
    ok(id.disconnect());
    settle();
}

}  // namespace

void events(Input input) {
    Mock mock(mock_options(input));
    {
        Application application(mock, input);
        while (!input.empty()) application.step();
    }
    require(mock.usage() == testing::MockUsage{}, "nothing is left open");
}

void replies(Input input) {
    Mock mock(mock_options(input));
    const bool datagrams = input.flag();
    while (!input.empty()) {
        const Command command{static_cast<std::uint16_t>((input.flag() ? 0x100 : 0) + input.below(32))};
        switch (input.below(8)) {
            case 1: mock.fail(command, 1 + input.below(133), {.after = input.below(8)}); break;
            case 2: mock.misreport_length(command, input.take(), {.after = input.below(8)}); break;
            default: spoil_reply(mock, command, input);
        }
    }
    if_possible([&] { use_everything(mock, datagrams); });
    require(mock.usage() == testing::MockUsage{}, "nothing is left open");
}

}  // namespace rdmx::fuzz
