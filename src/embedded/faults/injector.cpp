#include "embedded/faults/injector.hpp"

#include <algorithm>
#include <thread>

#include "base/no_cancel.hpp"

namespace rdmx::embedded {
namespace {

// SplitMix64. The standard's distributions differ between libraries, and a seed must mean the same everywhere.
std::uint64_t next_random(std::uint64_t& state) noexcept {
    std::uint64_t bits = state += 0x9E37'79B9'7F4A'7C15;
    bits = (bits ^ bits >> 30U) * 0xBF58'476D'1CE4'E5B9;
    bits = (bits ^ bits >> 27U) * 0x94D0'49BB'1331'11EB;
    return bits ^ bits >> 31U;
}

double next_fraction(std::uint64_t& state) noexcept { return static_cast<double>(next_random(state) >> 11U) * 0x1p-53; }

Occasion occasion_of(CommandName command) noexcept {
    return {Occasion::Kind::command, command.number + (command.set == CommandSet::verbs ? Occasion::verbs : 0)};
}

Handshake rejection_of(const Handshake& message, std::int32_t reason) noexcept {
    const bool lookup = message.step >= HandshakeStep::lookup_request;
    const std::uint8_t usual = lookup ? lookup_status::rejected : reject_reason::consumer;
    return {.sender = message.sender,
            .receiver = message.receiver,
            .step = lookup ? HandshakeStep::lookup_reply : HandshakeStep::reject,
            .status = reason != 0 ? static_cast<std::uint8_t>(reason) : usual};
}

}  // namespace

Injector::Injector(Node& node, std::uint64_t seed, const Logger& logger)
    : node_(node), logger_(logger), seeds_(seed), alarm_(node.alarms, [this] { catch_up(); }) {
    node_.connections.faults = this;
}

Injector::~Injector() { node_.connections.faults = nullptr; }

void Injector::add(const FaultRule& rule) { rules_.push_back({rule, next_random(seeds_)}); }

void Injector::start() {
    follow({Occasion::Kind::start}, {});
    catch_up();
}

std::vector<Effect> Injector::strike(const Occasion& occasion, bool following) {
    std::vector<Effect> due;
    for (auto& [rule, random] : rules_) {
        if (rule.occasion != occasion || rule.effect.follows() != following || rule.times == 0) continue;
        if (rule.after != 0) {
            --rule.after;
            continue;
        }
        // A delay goes with anything. Of the other changes to an occasion one applies, and the rest wait their turn.
        const auto excludes = [](const Effect& effect) {
            return !effect.follows() && effect.kind != Effect::Kind::delay;
        };
        if ((excludes(rule.effect) && std::ranges::any_of(due, excludes)) || next_fraction(random) >= rule.chance) {
            continue;
        }
        --rule.times;
        ++strikes_;
        due.push_back(rule.effect);
        if (logger_.enabled(LogLevel::info)) logger_.log(LogLevel::info, "rdmx0: injected fault: ", describe(rule));
    }
    return due;
}

void Injector::follow(const Occasion& occasion, const Subject& subject) {
    for (const Effect& effect : strike(occasion, true)) {
        schedule(effect.time, [this, effect, subject] { apply(effect, subject); });
    }
}

void Injector::schedule(Clock::duration wait, std::function<void()> action) {
    const auto entry = agenda_.emplace(Clock::now() + wait, std::move(action));
    if (entry == agenda_.begin()) alarm_.set(wait);
}

void Injector::catch_up() {
    while (!agenda_.empty()) {
        const Clock::duration wait = agenda_.begin()->first - Clock::now();
        if (wait > Clock::duration::zero()) return alarm_.set(wait);
        agenda_.extract(agenda_.begin()).mapped()();
    }
}

int Injector::before(CommandName command) {
    int error = 0;
    for (const Effect& effect : strike(occasion_of(command), false)) {
        if (effect.kind == Effect::Kind::fail) {
            error = effect.status;
        } else {
            const NoCancel no_cancel;
            node_.fabric.settle();
            const Node::Unlocked unlocked(node_);
            std::this_thread::sleep_for(effect.time);
        }
    }
    subject_ = {};
    return error;
}

void Injector::after(CommandName command, int error) {
    const Subject subject = std::exchange(subject_, {});
    if (error == 0) follow(occasion_of(command), subject);
    catch_up();
}

void Injector::on_event(rdma_ucm_event_resp& record) {
    using enum abi::cm::EventNumber;
    const auto* join = concerns_group(record.event) ? node_.connections.joins_.find(record.id) : nullptr;
    CmId* id = join != nullptr ? join->id : node_.connections.find(record.id);
    if (id == nullptr) return;
    subject_ = {.id = id->name};
    for (const Effect& effect : strike({Occasion::Kind::event, record.event}, false)) {
        // An id that is told of a failure to resolve may try again.
        const abi::cm::EventNumber other{effect.event};
        if (other == addr_error && id->state == CmId::State::address_resolved) id->state = CmId::State::bound;
        if (other == route_error && id->state == CmId::State::route_resolved) id->state = CmId::State::address_resolved;
        record.event = effect.event;
        record.status = static_cast<std::uint32_t>(effect.status);
    }
    follow({Occasion::Kind::event, record.event}, subject_);
}

bool Injector::intercept(const Packet& packet) {
    // A response still arrives: its request was carried out before the silence, and must not be sent again.
    if (packet.kind >= PacketKind::acknowledge) return false;
    if (node_.adapter.silent) {
        node_.adapter.drop(packet);
        return true;
    }
    return packet.kind == PacketKind::datagram && !strike({Occasion::Kind::datagram}, false).empty();
}

bool Injector::intercept_outgoing(std::uint32_t peer, const Handshake& message) {
    // What the node sends to itself counts once, as it arrives.
    return node_.adapter.silent || (peer != node_.fabric.node() && intercept_step(peer, message, true));
}

bool Injector::intercept_incoming(std::uint32_t peer, const Handshake& message) {
    if (!node_.adapter.silent && !intercept_step(peer, message, false)) return false;
    catch_up();
    return true;
}

bool Injector::intercept_step(std::uint32_t peer, const Handshake& message, bool outgoing) {
    const auto due = strike({Occasion::Kind::step, static_cast<std::uint32_t>(message.step)}, false);
    if (due.empty()) return false;
    const Effect& effect = due.front();
    if (effect.kind == Effect::Kind::postpone) pass(peer, message, outgoing, effect.time);
    if (effect.kind == Effect::Kind::reject) {
        Handshake rejection = rejection_of(message, effect.status);
        if (message.receiver != 0) pass(peer, rejection, outgoing);
        rejection.receiver = message.sender;
        rejection.sender = message.receiver != 0 ? message.receiver : UINT64_MAX;
        // An id that has answered a look-up expects nothing more.
        if (message.step != HandshakeStep::lookup_reply) pass(peer, rejection, !outgoing);
    }
    return true;
}

// No rule sees the message again.
void Injector::pass(std::uint32_t peer, const Handshake& message, bool outgoing, Clock::duration wait) {
    schedule(wait, [this, peer, message, outgoing] {
        if (node_.adapter.silent || node_.fabric.existing_route(peer) == nullptr) return;
        if (outgoing && peer != node_.fabric.node()) return node_.connections.put_on_link(peer, message);
        node_.adapter.finish_deliveries();
        node_.connections.receive(peer, message);
    });
}

}  // namespace rdmx::embedded
