// Many reliable connections at once. The server sends on each, the client replies, and the server disconnects. Either
// end can be rdma-core's ucmatose.

#include <cstdio>
#include <list>
#include <stdexcept>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"
#include "common/node.hpp"

namespace {

struct Settings : example::Exchange {
    std::string space = "tcp";
    std::uint32_t port = 7471;
    std::optional<std::uint32_t> ack_timeout;
    bool migrate = false;
};

struct Connection : example::Node {
    Connection(const rdmx::Device& device, const Settings& exchange)
        : Node(device, rdmx::QueuePairType::reliable, exchange) {}

    void send_all() {
        const rdmx::Send message{.local = outgoing.slice()};
        for (std::uint32_t n = 0; n < settings.count; ++n) queue_pair.post(message).value();
    }
};

class Test {
public:
    explicit Test(const Settings& settings)
        : settings_(settings),
          context_(rdmx::Context::open(example::context_options(settings.debug)).value()),
          events_(rdmx::cm::EventChannel::create(context_).value()) {}

    void run_client() {
        std::puts("cmatose: starting client");
        const rdmx::Address source = settings_.local_address(context_);
        std::puts("cmatose: connecting");
        while (connections_.size() < settings_.connections) {
            auto id = create_id();
            id.resolve_address(settings_.server_address(settings_.port), {.source = source}).value();
            events_.expect<rdmx::cm::AddressResolved>().value();
            id.resolve_route().value();
            events_.expect<rdmx::cm::RouteResolved>().value();
            Connection& connection = connections_.emplace_back(id.device().value(), settings_);
            connection.id = std::move(id);
            connection.id.connect(connection.queue_pair).value();
            events_.expect<rdmx::cm::Established>().value();
        }

        if (settings_.count != 0) {
            std::puts("receiving data transfers");
            for (Connection& connection : connections_) connection.await_all(events_, connection.received);
            std::puts("sending replies");
            for (Connection& connection : connections_) connection.send_all();
            std::puts("data transfers complete");
        }
        if (settings_.migrate) migrate();
        await_disconnects();
    }

    void run_server() {
        std::puts("cmatose: starting server");
        auto listener = create_id();
        listener.on<rdmx::cm::ConnectRequest>([this](rdmx::cm::ConnectRequest request) {
            if (connections_.size() == settings_.connections) return;  // A request that is dropped is rejected.
            Connection& connection = connections_.emplace_back(request.device().value(), settings_);
            connection.id = request.accept(connection.queue_pair).value();
        });
        listener.listen(example::listening_address(settings_.local_address(context_), settings_.port)).value();
        for (std::uint32_t n = 0; n < settings_.connections; ++n) {
            events_.expect<rdmx::cm::Established>(n == 0 ? rdmx::Wait() : timeout()).value();
        }
        listener = {};

        if (settings_.count != 0) {
            std::puts("initiating data transfers");
            for (Connection& connection : connections_) connection.send_all();
            std::puts("completing sends");
            for (Connection& connection : connections_) connection.await_all(events_, connection.sent);
            std::puts("receiving data transfers");
            for (Connection& connection : connections_) connection.await_all(events_, connection.received);
            std::puts("data transfers complete");
        }
        if (settings_.migrate) migrate();
        std::puts("cmatose: disconnecting");
        for (Connection& connection : connections_) connection.id.disconnect().value();
        await_disconnects();
        std::puts("disconnected");
    }

private:
    [[nodiscard]] std::chrono::seconds timeout() const { return std::chrono::seconds(settings_.timeout); }

    [[nodiscard]] rdmx::cm::Id create_id() const {
        auto id = events_.create_id(settings_.space == "ib" ? rdmx::PortSpace::ib : rdmx::PortSpace::tcp).value();
        if (const auto type = settings_.type_of_service)
            id.set_type_of_service(static_cast<std::uint8_t>(*type)).value();
        if (settings_.ack_timeout)
            id.set_ack_timeout(std::chrono::nanoseconds(4096LL << *settings_.ack_timeout)).value();
        return id;
    }

    void migrate() {
        std::puts("migrating to new event channel");
        auto other = rdmx::cm::EventChannel::create(context_).value();
        for (Connection& connection : connections_) connection.id.migrate(other).value();
        events_ = std::move(other);
    }

    void await_disconnects() {
        for (std::size_t n = 0; n < connections_.size(); ++n) {
            example::in_time(events_.expect<rdmx::cm::Closed>(timeout()), settings_.timeout).reason.value();
        }
    }

    const Settings& settings_;
    rdmx::Context context_;
    rdmx::cm::EventChannel events_;
    std::list<Connection> connections_;
};

}  // namespace

int main(int argc, char** argv) {
    using example::Number;
    Settings settings;
    example::parse_command_line(
        argc, argv, "Exchanges messages over many RDMA connections. The other end can be rdma-core's ucmatose.",
        {
            {"-s", &settings.server, "Be the client of this server; without it, be the server"},
            {"-b", &settings.bind_address, "This end's own address"},
            {"-f", &settings.address_format, "What the addresses are: name, ip, ipv6 or gid"},
            {"-P", &settings.space, "The port space: tcp or ib"},
            {"-p", Number{&settings.port, 1, 65535}, "The server's port"},
            {"-c", Number{&settings.connections, 1}, "How many connections"},
            {"-C", Number{&settings.count}, "Messages each way on each of them"},
            {"-S", Number{&settings.size}, "Bytes in a message"},
            {"-t", Number{&settings.type_of_service, 0, 255}, "The IP type of service"},
            {"-a", Number{&settings.ack_timeout, 1, 31}, "Wait 4.096 us times 2 to this power for an acknowledgement"},
            {"-m", &settings.migrate, "Move the ids to a new event channel before disconnecting"},
            {"-d", &settings.debug, "Say which device is used"},
            {"--timeout", Number{&settings.timeout, 1}, "Seconds until a silent peer is given up"},
        });
    return example::print_status(example::report_errors([&] {
        if (settings.space != "tcp" && settings.space != "ib")
            throw std::runtime_error("-P takes tcp or ib, not '" + settings.space + "'");
        if (settings.size == 0) settings.count = 0;
        Test test(settings);
        settings.server.empty() ? test.run_server() : test.run_client();
    }));
}
