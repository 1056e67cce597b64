// A ping over a reliable connection. In each round the client tells the server where a text is, the server reads it,
// the client tells it where to put it, and the server writes it back. Either end can be rdma-core's rping.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <future>
#include <list>
#include <stdexcept>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"
#include "common/options.hpp"

namespace {

struct Settings {
    bool server = false, client = false, persistent = false, own_queue_pair = false;
    bool verbose = false, validate = false, debug = false;
    std::string address, source;
    std::uint32_t port = 7174, count = 0, size = 64, timeout = 30;
};

/// One end of a connection. Every message is one encoded RemoteBuffer; an empty one means "go ahead".
class Link {
public:
    Link(rdmx::cm::EventChannel& events, const rdmx::Device& device, const Settings& settings)
        : events_(events),
          settings_(settings),
          domain_(device.create_protection_domain().value()),
          completions_(device.create_completion_queue().value()),
          outgoing_(domain_.allocate(rdmx::RemoteBuffer::encoded_size).value()),
          incoming_(domain_.allocate(rdmx::RemoteBuffer::encoded_size).value()),
          queue_pair_(domain_.create_queue_pair(completions_).value()) {
        queue_pair_.post(rdmx::Receive{.local = incoming_.slice()}).value();
    }

    void connect(rdmx::cm::Id id) {
        const rdmx::cm::HandshakeOptions options{.responder_resources = 1, .initiator_depth = 1};
        id_ = std::move(id);
        watch(id_);
        if (!settings_.own_queue_pair) {
            id_.connect(queue_pair_, options).value();
        } else {
            id_.connect(rdmx::cm::ExternalQueuePair{queue_pair_.number()}, options).value();
            // On iWARP the kernel moves the queue pair.
            if (id_.device_info().value().transport != rdmx::Transport::iwarp) {
                events_.expect<rdmx::cm::ConnectResponse>().value();
                make_ready(id_);
                id_.establish().value();
            }
        }
        events_.expect<rdmx::cm::Established>().value();
    }

    void accept(rdmx::cm::ConnectRequest request) {
        watch(request);
        if (!settings_.own_queue_pair) {
            id_ = request.accept(queue_pair_).value();
        } else {
            make_ready(request);
            id_ = request.accept(rdmx::cm::ExternalQueuePair{queue_pair_.number()}).value();
        }
        events_.expect<rdmx::cm::Established>().value();
    }

    [[nodiscard]] rdmx::MemoryRegion allocate(rdmx::Access access) const {
        return domain_.allocate(settings_.size, access).value();
    }

    void send(const rdmx::RemoteBuffer& message) {
        std::memcpy(outgoing_.bytes().data(), message.encode().data(), outgoing_.size());
        queue_pair_.post(rdmx::Send{.local = outgoing_.slice()}).value();
    }

    /// The next message, or nothing if the peer has disconnected.
    std::optional<rdmx::RemoteBuffer> receive_or_end() {
        const auto done = await(rdmx::CompletionKind::receive);
        if (!done) return std::nullopt;
        const auto message = rdmx::RemoteBuffer::decode(incoming_.bytes().first(done->size())).value();
        queue_pair_.post(rdmx::Receive{.local = incoming_.slice()}).value();
        return message;
    }

    rdmx::RemoteBuffer receive() { return required(receive_or_end()); }

    /// Reads or writes, and waits until that is done.
    void transfer(const rdmx::WorkRequest& request, rdmx::CompletionKind kind) {
        queue_pair_.post(request).value();
        required(await(kind));
    }

    void disconnect() {
        id_.disconnect().value();
        example::in_time(events_.expect<rdmx::cm::Closed>(timeout()), settings_.timeout).reason.value();
    }

private:
    template <class T>
    static T required(const std::optional<T>& outcome) {
        if (!outcome) throw std::runtime_error("the peer disconnected in the middle of a ping");
        return *outcome;
    }

    [[nodiscard]] std::chrono::seconds timeout() const { return std::chrono::seconds(settings_.timeout); }

    /// What the library does by itself without -q.
    void make_ready(const auto& id_or_request) {
        using enum rdmx::QueuePairState;
        for (const auto state : {init, ready_to_receive, ready_to_send}) {
            queue_pair_.modify(id_or_request.queue_pair_attributes(state).value()).value();
        }
    }

    void watch(auto& id_or_request) {
        id_or_request.template on<rdmx::cm::Disconnected>([this](const rdmx::cm::Disconnected&) {
            std::fprintf(stderr, "%s DISCONNECT EVENT...\n", settings_.server ? "server" : "client");
            if (settings_.own_queue_pair) (void)queue_pair_.modify({.state = rdmx::QueuePairState::error});
        });
    }

    /// The next completion of one kind, or nothing after an orderly disconnect.
    std::optional<rdmx::Completion> await(rdmx::CompletionKind kind) {
        for (;;) {
            auto outcome = events_.expect(completions_, timeout());
            if (!outcome && outcome.error().code() == rdmx::Errc::disconnected) return std::nullopt;
            const rdmx::Completion done = example::in_time(std::move(outcome), settings_.timeout);
            if (done.kind() == kind) return done;
        }
    }

    rdmx::cm::EventChannel& events_;
    const Settings& settings_;
    rdmx::ProtectionDomain domain_;
    rdmx::CompletionQueue completions_;
    rdmx::MemoryRegion outgoing_, incoming_;
    rdmx::QueuePair queue_pair_;
    rdmx::cm::Id id_;
};

/// "rdma-ping-N: ", then the characters from A to z over and over, starting one later each round, then a zero.
void write_ping(std::span<std::byte> bytes, std::uint64_t round) {
    std::string text = "rdma-ping-" + std::to_string(round) + ": ";
    for (std::uint64_t n = round; text.size() < bytes.size(); ++n) text += static_cast<char>('A' + n % ('z' - 'A' + 1));
    std::memcpy(bytes.data(), text.data(), bytes.size());
    bytes.back() = std::byte{0};
}

/// What comes before the first zero, made safe for a terminal.
std::string text_of(std::span<const std::byte> bytes) {
    const auto* start = reinterpret_cast<const char*>(bytes.data());
    std::string text(start, strnlen(start, bytes.size()));
    std::replace_if(text.begin(), text.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    return text;
}

void run_client(const rdmx::Context& context, const Settings& settings) {
    auto events = rdmx::cm::EventChannel::create(context).value();
    auto id = events.create_id().value();
    const rdmx::Address own = example::find_address(context, settings.source);
    id.resolve_address(example::host_and_port(settings.address, settings.port), {.source = own}).value();
    events.expect<rdmx::cm::AddressResolved>().value();
    id.resolve_route().value();
    events.expect<rdmx::cm::RouteResolved>().value();

    Link link(events, id.device().value(), settings);
    const auto source = link.allocate(rdmx::Access::remote_read);
    const auto sink = link.allocate(rdmx::Access::remote_write);
    link.connect(std::move(id));

    for (std::uint64_t round = 0; settings.count == 0 || round < settings.count; ++round) {
        write_ping(source.bytes(), round);
        link.send(source.remote());
        link.receive();
        link.send(sink.remote());
        link.receive();
        if (settings.validate && std::memcmp(source.bytes().data(), sink.bytes().data(), settings.size) != 0) {
            throw std::runtime_error("data mismatch!");
        }
        if (settings.verbose) example::print_line("ping data: " + text_of(sink.bytes()));
    }
    link.disconnect();
}

void serve(const rdmx::Context& context, const Settings& settings, rdmx::cm::ConnectRequest request) {
    auto events = rdmx::cm::EventChannel::create(context).value();
    request.migrate(events).value();

    Link link(events, request.device().value(), settings);
    // iWARP delivers what is read as a remote write.
    const auto buffer = link.allocate(rdmx::Access::read_target);
    link.accept(std::move(request));

    while (const auto source = link.receive_or_end()) {
        if (source->size > settings.size) {
            throw std::runtime_error("the client's pings are too large; give -S " + std::to_string(source->size));
        }
        const rdmx::Slice ping = buffer.slice(0, source->size);
        link.transfer(rdmx::Read{.local = ping, .remote = *source}, rdmx::CompletionKind::read);
        const std::string text = text_of(ping.bytes());
        if (settings.verbose) example::print_line("server ping data: " + text);
        link.send({});

        const rdmx::Slice reply = ping.slice(0, std::min<std::size_t>(text.size() + 1, ping.size()));
        link.transfer(rdmx::Write{.local = reply, .remote = link.receive()}, rdmx::CompletionKind::write);
        link.send({});
    }
}

void run_server(const rdmx::Context& context, const Settings& settings) {
    auto events = rdmx::cm::EventChannel::create(context).value();
    auto listener = events.create_id().value();
    listener.listen(example::listening_address(example::find_address(context, settings.address), settings.port))
        .value();

    std::list<std::future<int>> clients;
    while (settings.persistent) {
        clients.push_back(
            std::async(std::launch::async, [&, request = events.expect<rdmx::cm::ConnectRequest>().value()]() mutable {
                return example::report_errors([&] { serve(context, settings, std::move(request)); });
            }));
        clients.remove_if([](auto& end) { return end.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    }
    auto request = events.expect<rdmx::cm::ConnectRequest>().value();
    listener = {};
    serve(context, settings, std::move(request));
}

}  // namespace

int main(int argc, char** argv) {
    using example::Number;
    Settings settings;
    example::parse_command_line(
        argc, argv, "Pings over RDMA with sends, reads and writes. The other end can be rdma-core's rping.",
        {
            {"-s", &settings.server, "Be the server"},
            {"-c", &settings.client, "Be the client"},
            {"-a", &settings.address, "The server's address or name; a server's default is every IPv4 address"},
            {"-p", Number{&settings.port, 1, 65535}, "The server's port"},
            {"-I", &settings.source, "The client's own address"},
            {"-C", Number{&settings.count}, "How many pings the client sends; 0 is for ever"},
            {"-S", Number{&settings.size, 23, 65535}, "Bytes in a ping; the server's must be at least the client's"},
            {"-v", &settings.verbose, "Print each ping"},
            {"-V", &settings.validate, "Check that each ping comes back unchanged"},
            {"-P", &settings.persistent, "Serve any number of clients, until killed"},
            {"-q", &settings.own_queue_pair, "Move the queue pair through its states in the program"},
            {"-d", &settings.debug, "Say which device is used"},
            {"--timeout", Number{&settings.timeout, 1}, "Seconds until a silent peer is given up"},
        });
    return example::report_errors([&] {
        if (settings.server == settings.client) throw std::runtime_error("give either -s (server) or -c (client)");
        if (settings.client && settings.address.empty()) throw std::runtime_error("give the server's address with -a");
        (settings.server ? run_server : run_client)(
            rdmx::Context::open(example::context_options(settings.debug)).value(), settings);
    });
}
