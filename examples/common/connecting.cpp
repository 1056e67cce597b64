#include "connecting.hpp"

#include <array>
#include <stdexcept>

#include "command_line.hpp"

namespace example {
namespace {

std::runtime_error silent_peer(std::chrono::seconds timeout) {
    return std::runtime_error("nothing came from the peer for " + std::to_string(timeout.count()) +
                              " s; if it is only slow, raise --timeout");
}

}  // namespace

rdmx::Context open_context(bool debug) {
    rdmx::ContextOptions options;
    if (debug) options.log_level = rdmx::LogLevel::info;
    return rdmx::Context::open(options).value();
}

void throw_if_final(const rdmx::cm::Event& event) {
    if (const auto* failed = event.get_if<rdmx::cm::AddressError>()) failed->error.raise();
    if (const auto* failed = event.get_if<rdmx::cm::RouteError>()) failed->error.raise();
    if (const auto* failed = event.get_if<rdmx::cm::MulticastError>()) failed->error.raise();
    if (event.is<rdmx::cm::DeviceRemoved>()) throw std::runtime_error("the RDMA device was removed");
    if (const auto* closed = event.get_if<rdmx::cm::Closed>()) {
        closed->reason.value();
        throw std::runtime_error("the peer disconnected early");
    }
}

rdmx::Address find_address(const rdmx::Context& context, const std::string& host) {
    if (host.empty()) return {};
    const rdmx::Address found = rdmx::cm::NameLookup::start(context, host).value().get().value().front();
    if (found.port() != 0) throw std::runtime_error("give the address '" + host + "' without a port");
    return found;
}

void listen(rdmx::cm::Id& id, const rdmx::Address& local, std::uint32_t port) {
    const bool given = local.family() != rdmx::AddressFamily::none;
    const rdmx::Address address = given ? local : rdmx::Address::any(rdmx::AddressFamily::ipv4);
    id.listen(address.with_port(static_cast<std::uint16_t>(port))).value();
}

void resolve(rdmx::cm::EventChannel& events, rdmx::cm::Id& id, const std::string& host, std::uint32_t port,
             const rdmx::Address& source) {
    const bool needs_brackets = host.find(':') != host.rfind(':') && host.find('[') == std::string::npos;
    const std::string peer = (needs_brackets ? "[" + host + "]" : host) + ":" + std::to_string(port);
    id.resolve_address(peer, {.source = source}).value();
    expect<rdmx::cm::AddressResolved>(events);
    id.resolve_route().value();
    expect<rdmx::cm::RouteResolved>(events);
}

std::jthread run_in_background(rdmx::cm::EventChannel& events) {
    return std::jthread([&events](const std::stop_token& stop) { report_errors([&] { events.run(stop).value(); }); });
}

std::future<rdmx::Result<>> when_closed(rdmx::cm::Id& id) {
    std::promise<rdmx::Result<>> promise;
    auto future = promise.get_future();
    id.on<rdmx::cm::Closed>(
        [end = std::move(promise)](const rdmx::cm::Closed& closed) mutable { end.set_value(closed.reason); });
    return future;
}

void await_close(std::future<rdmx::Result<>>& closed, std::chrono::seconds timeout) {
    if (closed.wait_for(timeout) == std::future_status::timeout) throw silent_peer(timeout);
    closed.get().value();
}

rdmx::Completion next_completion(rdmx::CompletionQueue& completions, std::chrono::seconds timeout) {
    std::array<rdmx::Completion, 1> space;
    const auto done = completions.wait(space, timeout);
    if (!done && done.error().code() == rdmx::Errc::timed_out) throw silent_peer(timeout);
    return done.value().front();
}

}  // namespace example
