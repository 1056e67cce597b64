// An application of release 0.1.0, for the embedded device. This file is frozen: when it fails, mend the library.

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <rdmx/rdmx.hpp>
#include <rdmx/testing/faults.hpp>
#include <rdmx/testing/mock.hpp>

namespace {

namespace cm = rdmx::cm;
using rdmx::Access;
using rdmx::Errc;
using namespace std::chrono_literals;

constexpr auto patience = 20s;

void check(bool holds, int line = __builtin_LINE()) {
    if (!holds) throw std::runtime_error("the check on line " + std::to_string(line) + " failed");
}

template <class T>
bool fails(const rdmx::Result<T>& result, Errc code) {
    return !result.has_value() && result.error().code() == code;
}

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

void put(std::span<std::byte> bytes, std::string_view text) { std::memcpy(bytes.data(), text.data(), text.size()); }

bool begins_with(std::span<const std::byte> bytes, std::string_view text) {
    return bytes.size() >= text.size() && std::memcmp(bytes.data(), text.data(), text.size()) == 0;
}

std::vector<std::byte> from_hex(std::string digits) {
    std::erase(digits, ' ');
    std::vector<std::byte> bytes(digits.size() / 2);
    for (std::size_t i = 0; i < bytes.size(); ++i) {
        bytes[i] = static_cast<std::byte>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
    }
    return bytes;
}

template <class T>
T next(cm::EventChannel& channel) {
    cm::Event event = channel.next(patience).value();
    T* const found = event.get_if<T>();
    if (found == nullptr) throw std::runtime_error("an event of another kind came");
    return std::move(*found);
}

struct Queues {
    explicit Queues(const rdmx::Device& device)
        : domain(device.create_protection_domain().value()),
          completions(device.create_completion_queue({.capacity = 16}).value()),
          queue_pair(domain.create_queue_pair(completions, {.capacity = {.send_depth = 8}}).value()),
          memory(domain.allocate(4096, Access::remote_read | Access::remote_write | Access::remote_atomic).value()) {}

    rdmx::Completion completion() {
        std::array<rdmx::Completion, 1> space{};
        return completions.wait(space, patience).value().front();
    }

    rdmx::ProtectionDomain domain;
    rdmx::CompletionQueue completions;
    rdmx::QueuePair queue_pair;
    rdmx::MemoryRegion memory;
};

// Peers of different releases exchange these bytes.
void encodings() {
    const rdmx::RemoteBuffer buffer{.address = 0x0102030405060708, .key = 0x11121314, .size = 0x21222324};
    const auto buffer_bytes = from_hex("0102030405060708 11121314 21222324");
    check(std::ranges::equal(buffer.encode(), buffer_bytes));
    check(rdmx::RemoteBuffer::decode(buffer_bytes).value() == buffer);
    check(!rdmx::RemoteBuffer::decode(std::span(buffer_bytes).first(15)));

    const rdmx::Endpoint endpoint{.gid = rdmx::Gid::parse("2001:db8::1").value(),
                                  .queue_pair = 0x010203,
                                  .psn = 0x040506,
                                  .lid = 0x0708,
                                  .mtu = rdmx::Mtu::bytes_2048,
                                  .responder_resources = 9,
                                  .initiator_depth = 10};
    const auto endpoint_bytes = from_hex("20010db8000000000000000000000001 00010203 00040506 0708 0800 09 0a 0000");
    check(std::ranges::equal(endpoint.encode(), endpoint_bytes));
    check(rdmx::Endpoint::decode(endpoint_bytes).value() == endpoint);

    const rdmx::PathRecord path{.service_id = 0x0102030405060708,
                                .destination_gid = rdmx::Gid::parse("2001:db8::2").value(),
                                .source_gid = endpoint.gid,
                                .destination_lid = 0x1112,
                                .source_lid = 0x1314,
                                .flow_label = 0xabcde,
                                .hop_limit = 0x40,
                                .traffic_class = 0x68,
                                .reversible = true,
                                .pkey = 0x8001,
                                .qos_class = 0x123,
                                .service_level = 4,
                                .mtu = rdmx::Mtu::bytes_4096,
                                .rate_code = 7,
                                .packet_lifetime = 4096ns * (1 << 18),
                                .preference = 9};
    const auto path_bytes = from_hex(
        "0102030405060708 20010db8000000000000000000000002 20010db8000000000000000000000001"
        "1112 1314 0abcde40 68 80 8001 1234 85 87 92 09 000000000000");
    check(std::ranges::equal(path.encode().value(), path_bytes));
    check(rdmx::PathRecord::decode(path_bytes).value() == path);
}

void discovery() {
    const auto context = rdmx::Context::open({.backend = rdmx::Backend::embedded}).value();
    const std::vector<rdmx::DeviceInfo> own = context.devices().value();
    check(own.size() == 1 && own[0].name == "rdmx0" && own[0].transport == rdmx::Transport::roce);
    check(context.open_device("rdmx0").value().port().value().state == rdmx::PortState::active);
    check(fails(context.open_device("absent0"), Errc::no_device));

    // The kernel may have any number of devices, but the embedded one is never among them.
    const std::vector<rdmx::DeviceInfo> kernels = rdmx::discovery::list_devices().value();
    check(std::ranges::count(kernels, "rdmx0", &rdmx::DeviceInfo::name) == 0);
    check(!rdmx::discovery::list_ports("rdmx0") && !rdmx::discovery::list_queue_pairs("rdmx0"));
    auto watch = rdmx::discovery::DeviceWatch::create().value();
    std::size_t added = 0;
    while (const auto change = watch.try_next().value()) {
        if (change->kind == rdmx::discovery::ChangeKind::added) ++added;
    }
    check(watch.fd() >= 0 && added <= kernels.size());
    check(rdmx::discovery::to_string(rdmx::discovery::IdState::listening) == "listening");
}

void verbs() {
    const auto device = rdmx::Context::open().value().open_device().value();
    Queues one(device);
    Queues other(device);
    const rdmx::Endpoint first = one.queue_pair.endpoint().value();
    one.queue_pair.connect(other.queue_pair.endpoint().value()).value();
    other.queue_pair.connect(first, {.retry_count = 5}).value();
    check(one.queue_pair.state().value() == rdmx::QueuePairState::ready_to_send);
    std::array<rdmx::Completion, 4> space{};
    check(one.completions.poll(space).value().empty());

    put(one.memory.bytes(), "verbs");
    other.queue_pair.post(rdmx::Receive{.local = other.memory.slice(100, 50), .id = 1}).value();
    std::array<rdmx::WorkRequest, 2> batch{
        rdmx::Write{.local = one.memory.slice(0, 5), .remote = other.memory.remote(), .id = 2},
        rdmx::Send{.local = one.memory.slice(1, 4), .id = 3, .immediate = 42}};
    one.queue_pair.post(batch).value();
    check(one.completion().id() == 2 && one.completion().id() == 3);
    const rdmx::Completion received = other.completion();
    check(received.ok() && received.id() == 1 && received.size() == 4 && received.immediate() == 42U);
    check(begins_with(other.memory.bytes(), "verbs") && begins_with(other.memory.bytes().subspan(100), "erbs"));

    const rdmx::Slice old = one.memory.slice(64, 8);
    const rdmx::RemoteBuffer counter = other.memory.remote(512, 8);
    one.queue_pair.post(rdmx::FetchAdd{.local = old, .remote = counter, .add = 7}).value();
    check(one.completion().kind() == rdmx::CompletionKind::fetch_add);
    one.queue_pair.post(rdmx::Read{.local = old, .remote = counter}).value();
    check(one.completion().kind() == rdmx::CompletionKind::read);
    std::uint64_t value = 0;
    std::memcpy(&value, old.bytes().data(), sizeof value);
    check(value == 7);

    const rdmx::MemoryRegion closed = other.domain.allocate(8).value();
    one.queue_pair.post(rdmx::Read{.local = old, .remote = closed.remote()}).value();
    check(one.completion().status() == rdmx::CompletionStatus::remote_access_error);
    check(fails(one.completions.destroy(), Errc::busy));
}

void typed_callbacks() {
    auto channel = cm::EventChannel::create(rdmx::Context::open().value()).value();
    auto listener = channel.create_id(rdmx::PortSpace::tcp).value();
    auto client = channel.create_id().value();
    cm::Id server;
    std::optional<Queues> near;
    std::optional<Queues> far;
    std::stop_source stop;
    int closed = 0;
    const auto on_closed = [&](const cm::Closed& event) {
        check(event.reason.has_value());
        if (++closed == 2) stop.request_stop();
    };

    listener.on<cm::ConnectRequest>([&](cm::ConnectRequest request) {
        check(begins_with(request.private_data(), "hello"));
        far.emplace(request.device().value());
        far->queue_pair.post(rdmx::Receive{.local = far->memory.slice()}).value();
        server = request.accept(far->queue_pair, {.private_data = bytes_of("welcome")}).value();
        server.on<cm::Closed>(on_closed);
    });
    listener.listen(rdmx::Address::parse("127.0.0.1:0").value()).value();
    client.on<cm::AddressResolved>([&](const auto&) { client.resolve_route().value(); });
    client.on<cm::RouteResolved>([&](const auto&) {
        near.emplace(client.device().value());
        client.connect(near->queue_pair, {.private_data = bytes_of("hello"), .timeout = patience}).value();
    });
    client.on<cm::Established>([&](const cm::Established& event) {
        check(begins_with(event.private_data, "welcome"));
        put(near->memory.bytes(), "typed");
        near->queue_pair.post(rdmx::Send{.local = near->memory.slice(0, 5)}).value();
        check(near->completion().ok());
        client.disconnect().value();
    });
    client.on<cm::Closed>(on_closed);
    client.resolve_address(listener.local_address().value()).value();
    channel.run({patience, stop.get_token()}).value();
    check(closed == 2 && far->completion().size() == 5 && begins_with(far->memory.bytes(), "typed"));
}

// The event numbers are those of RDMA_CM_EVENT_*.
void manual_id() {
    const auto context = rdmx::Context::open().value();
    auto passive = cm::EventChannel::create(context).value();
    auto listener = passive.create_id().value();
    listener.listen(rdmx::Address::parse("127.0.0.1:0").value()).value();
    auto active = cm::EventChannel::create(context).value();
    auto id = active.create_id(rdmx::PortSpace::tcp, {.manual = true}).value();
    id.resolve_address(listener.local_address().value()).value();
    check(next<cm::RawEvent>(active).number == 0);
    id.resolve_route().value();
    check(next<cm::RawEvent>(active).number == 2);

    Queues near(context.open_device().value());
    Queues far(context.open_device().value());
    id.connect(cm::ExternalQueuePair{.number = near.queue_pair.number()}).value();
    const cm::Id accepted = next<cm::ConnectRequest>(passive).accept(far.queue_pair).value();
    const auto response = next<cm::RawEvent>(active);
    check(response.number == 5 && response.status == 0 && response.peer.queue_pair == far.queue_pair.number());
    using State = rdmx::QueuePairState;
    for (const State state : {State::init, State::ready_to_receive, State::ready_to_send}) {
        near.queue_pair.modify(id.queue_pair_attributes(state).value()).value();
    }
    id.establish().value();
    next<cm::Established>(passive);
    put(near.memory.bytes(), "manual");
    near.queue_pair.post(rdmx::Write{.local = near.memory.slice(0, 6), .remote = far.memory.remote()}).value();
    check(near.completion().ok() && begins_with(far.memory.bytes(), "manual"));
}

void blocking_connection() {
    auto loop = rdmx::Loop::create().value();
    auto listener = rdmx::Listener::listen(loop, "127.0.0.1:0").value();
    const rdmx::Address address = listener.local_address();
    auto accepting = listener.accept({}, patience);
    auto client = rdmx::connect(loop, address, {.timeout = patience, .private_data = bytes_of("hi")}).wait().value();
    auto server = accepting.wait().value();
    check(begins_with(server.private_data(), "hi"));
    check(fails(server.receive(1ms).wait(), Errc::timed_out));
    client.send("blocking", patience).wait().value();
    check(server.receive(patience).wait().value().text() == "blocking");
    client.close(patience).wait().value();
    check(fails(server.receive(patience).wait(), Errc::disconnected));

    listener = {};
    auto refused = rdmx::connect(loop, address).wait();
    check(fails(refused, Errc::connection_refused) && refused.error().reject_reason() == 8);
    bool thrown = false;
    try {
        static_cast<void>(refused.value());
    } catch (const std::system_error&) {
        thrown = true;
    }
    check(thrown);
}

rdmx::Task<> offer(rdmx::Listener& listener) {
    auto connection = (co_await listener.accept()).value();
    const auto block = connection.domain().allocate(16, Access::remote_read | Access::remote_write).value();
    put(block.bytes(), "offered");
    const auto where = block.remote().encode();
    (co_await connection.send(std::span<const std::byte>(where))).value();
    (co_await connection.receive()).value();
    (co_await connection.send(block)).value();
    (co_await connection.close()).value();
}

rdmx::Task<std::string> read_and_write(rdmx::Loop& loop, std::string peer) {
    auto connection = (co_await rdmx::connect(loop, peer)).value();
    const rdmx::Message where = (co_await connection.receive(patience)).value();
    const auto remote = rdmx::RemoteBuffer::decode(where.bytes()).value();
    const auto block = connection.domain().allocate(16).value();
    (co_await connection.read(block, remote, patience)).value();
    check(begins_with(block.bytes(), "offered"));
    put(block.bytes(), "written by peer.");
    (co_await connection.write(block, remote, patience)).value();
    (co_await connection.send("done", patience)).value();
    const rdmx::Message answer = (co_await connection.receive(patience)).value();
    co_return std::string(answer.text());
}

void coroutines() {
    auto loop = rdmx::Loop::create().value();
    auto listener = rdmx::Listener::listen(loop, "127.0.0.1:0").value();
    loop.spawn(offer(listener));
    check(loop.run(read_and_write(loop, listener.local_address().to_string())) == "written by peer.");
}

rdmx::Result<> greet(const rdmx::Context& context, std::string_view peer) {
    auto loop = rdmx::Loop::create(context).value();
    auto connection = rdmx::connect(loop, peer).wait();
    if (!connection) return connection.error();
    return connection->send("greeting", patience).wait();
}

void mock() {
    using rdmx::testing::Command;
    rdmx::testing::Mock kernel;
    check(kernel.context().backend() == rdmx::Backend::mock);
    check(greet(kernel.context(), "192.0.2.2:7471").has_value());
    check(kernel.commands(Command::connect).size() == 1 && !kernel.commands(Command::post_send).empty());
    kernel.answer(Command::connect, {.number = rdmx::testing::EventNumber::rejected, .status = 8});
    check(fails(greet(kernel.context(), "192.0.2.2:9"), Errc::connection_refused));
    kernel.fail(Command::create_qp, ENOMEM);
    const rdmx::Result<> full = greet(kernel.context(), "192.0.2.2:7471");
    check(!full && full.error().system_errno() == ENOMEM);
    check(kernel.usage() == rdmx::testing::MockUsage{});
}

void faults() {
    rdmx::testing::Faults faulty({.context = {.fabric = "released-faults"}, .limits = {.max_queue_depth = 512}});
    const auto device = faulty.context().open_device().value();
    check(device.limits().max_queue_depth == 512);
    const auto domain = device.create_protection_domain().value();
    faulty.fail(rdmx::testing::Command::reg_mr, ENOMEM, {.after = 1});
    check(domain.allocate(64).has_value() && !domain.allocate(64) && domain.allocate(64).has_value());
    faulty.reject(rdmx::testing::Step::request);
    check(fails(greet(faulty.context(), "127.0.0.1:7471"), Errc::rejected));
    check(faulty.strikes() == 2);
}

}  // namespace

int main() {
    int failures = 0;
    const auto run = [&failures](const char* name, void (*part)()) {
        try {
            part();
            std::cout << "ok      " << name << '\n';
        } catch (const std::exception& failure) {
            std::cout << "FAILED  " << name << ": " << failure.what() << '\n';
            ++failures;
        }
    };
    run("encodings", encodings);
    run("discovery", discovery);
    run("verbs", verbs);
    run("typed callbacks", typed_callbacks);
    run("manual id", manual_id);
    run("blocking connection", blocking_connection);
    run("coroutines", coroutines);
    run("mock", mock);
    run("faults", faults);
    return failures == 0 ? 0 : 1;
}
