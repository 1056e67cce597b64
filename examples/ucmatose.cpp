// Many reliable connections at once. The server sends on each, the client replies, and the server disconnects. Either
// end can be rdma-core's ucmatose.

#include <cstdio>
#include <list>
#include <stdexcept>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"
#include "common/connecting.hpp"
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

    std::future<rdmx::Result<>> closed;
};

class Test {
public:
    explicit Test(const Settings& settings)
        : settings_(settings),
          context_(example::open_context(settings.debug)),
          events_(rdmx::cm::EventChannel::create(context_).value()) {}

    void run_client() {
        std::puts("cmatose: starting client");
        const rdmx::Address source = settings_.local_address(context_);
        std::puts("cmatose: connecting");
        while (connections_.size() < settings_.connections) {
            auto id = create_id();
            example::resolve(events_, id, settings_.server_address(), settings_.port, source);
            Connection& connection = connections_.emplace_back(id.device().value(), settings_);
            connection.id = std::move(id);
            connection.id.connect(connection.queue_pair).value();
            example::expect<rdmx::cm::Established>(events_);
        }
        watch_connections();

        if (settings_.count != 0) {
            std::puts("receiving data transfers");
            for (Connection& connection : connections_) connection.await_all(connection.received);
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
        example::listen(listener, settings_.local_address(context_), settings_.port);
        for (std::uint32_t n = 0; n < settings_.connections; ++n) {
            example::expect<rdmx::cm::Established>(events_, n == 0 ? rdmx::Wait() : timeout());
        }
        listener = {};
        watch_connections();

        if (settings_.count != 0) {
            std::puts("initiating data transfers");
            for (Connection& connection : connections_) connection.send_all();
            std::puts("completing sends");
            for (Connection& connection : connections_) connection.await_all(connection.sent);
            std::puts("receiving data transfers");
            for (Connection& connection : connections_) connection.await_all(connection.received);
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
        auto id = settings_.create_id(events_, settings_.space == "ib" ? rdmx::PortSpace::ib : rdmx::PortSpace::tcp);
        if (settings_.ack_timeout)
            id.set_ack_timeout(std::chrono::nanoseconds(4096LL << *settings_.ack_timeout)).value();
        return id;
    }

    void watch_connections() {
        for (Connection& connection : connections_) connection.closed = example::when_closed(connection.id);
        background_ = example::run_in_background(events_);
    }

    void migrate() {
        std::puts("migrating to new event channel");
        background_ = {};
        auto other = rdmx::cm::EventChannel::create(context_).value();
        for (Connection& connection : connections_) connection.id.migrate(other).value();
        events_ = std::move(other);
        background_ = example::run_in_background(events_);
    }

    void await_disconnects() {
        for (Connection& connection : connections_) example::await_close(connection.closed, timeout());
    }

    const Settings& settings_;
    rdmx::Context context_;
    rdmx::cm::EventChannel events_;
    std::list<Connection> connections_;
    std::jthread background_;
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
