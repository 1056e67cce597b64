#include "embedded/survey.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "embedded/node.hpp"
#include "verbs/settings.hpp"

namespace rdmx::embedded {
namespace {

using discovery::IdState;
using discovery::Stall;

/// An id, a queue pair, or with neither number set, nothing. Every answer has one of those, so that it is never empty.
struct SurveyEntry {
    std::uint32_t id = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t peer_queue_pair = 0;
    std::uint16_t space = 0;
    std::uint8_t port = 0;
    IdState id_state = IdState::unknown;
    discovery::QueuePairKind kind = discovery::QueuePairKind::other;
    QueuePairState state{};
    Stall stall = Stall::none;
    Address local{};
    Address peer{};
};

IdState shown_state(CmId::State state) noexcept {
    constexpr std::array states{IdState::idle,           IdState::bound,         IdState::address_resolved,
                                IdState::route_resolved, IdState::listening,     IdState::connected,
                                IdState::disconnected,   IdState::device_removed};
    return states[static_cast<std::size_t>(state)];
}

template <class Number>
std::optional<Number> unless_zero(Number number) noexcept {
    return number != 0 ? std::optional(number) : std::nullopt;
}

/// Sets the name, and returns whether the process is stopped.
bool look_at(discovery::Owner& owner) {
    std::string line;
    std::getline(std::ifstream(concat("/proc/", owner.process.value_or(0), "/stat")), line, '\0');
    const std::size_t start = line.find('(') + 1;
    const std::size_t end = line.rfind(") ");
    if (end == std::string::npos) return false;
    owner.name = line.substr(start, end - start);
    return line[end + 2] == 'T' || line[end + 2] == 't';
}

/// An empty mapping if the node has gone.
Result<Mapping> ask(const Socket& socket) {
    constexpr std::chrono::seconds patience{2};
    Greeting greeting;
    if (!socket.send(std::as_bytes(std::span(&greeting, 1)))) return Mapping();
    const int fd = socket.fd();
    RDMX_TRY(wait_readable({&fd, 1}, patience, "ask a context of the embedded device"));
    std::vector<UniqueFd> files;
    socket.receive(std::as_writable_bytes(std::span(&greeting, 1)), files);
    return files.empty() ? Mapping() : Mapping::shared(files[0].get(), 0, sealed_size(files[0]));
}

void add_entry(Survey& survey, const discovery::Owner& owner, const SurveyEntry& entry) {
    if (entry.id != 0) {
        survey.ids.push_back({entry.id, owner, entry.id_state, PortSpace{entry.space}, entry.local, entry.peer,
                              unless_zero(entry.port), unless_zero(entry.queue_pair)});
    } else if (entry.queue_pair != 0) {
        survey.queue_pairs.push_back({entry.queue_pair, owner, entry.kind, entry.state, unless_zero(entry.port),
                                      unless_zero(entry.peer_queue_pair), std::nullopt, entry.stall});
    }
}

}  // namespace

Result<Survey> take_survey(const Rendezvous& rendezvous) {
    Survey survey;
    for (std::uint32_t node = 1; node <= last_node; ++node) {
        const Result<Socket> socket = rendezvous.connect(node_name(node));
        if (!socket && socket.error().code() == Errc::out_of_resources) return socket.error();
        const auto process = socket ? PeerProcess::of(*socket) : std::nullopt;
        if (!process || process->has_ended()) continue;
        discovery::Owner owner{.process = unless_zero(static_cast<std::uint32_t>(process->id))};
        const bool stopped = look_at(owner);
        const Result<Mapping> answer = stopped ? Mapping() : ask(*socket);
        if (!answer && answer.error().code() != Errc::timed_out) return answer.error();
        const std::span<const std::byte> bytes = answer ? answer->bytes() : std::span<std::byte>();
        if (bytes.empty()) survey.silent.push_back(owner);
        for (std::size_t at = 0; at + sizeof(SurveyEntry) <= bytes.size(); at += sizeof(SurveyEntry)) {
            SurveyEntry entry;
            std::memcpy(static_cast<void*>(&entry), &bytes[at], sizeof entry);
            add_entry(survey, owner, entry);
        }
    }
    return survey;
}

std::vector<std::byte> answer_survey(const Node& node) {
    std::vector<SurveyEntry> entries(1);
    node.connections.ids().for_each([&](std::uint32_t number, const CmId& id) {
        if (id.state == CmId::State::idle) return;
        entries.push_back({.id = node.fabric.node() * Limits().ids + number,
                           .queue_pair = id.own.queue_pair,
                           .space = id.claim.space,
                           .port = id.port(),
                           .id_state = shown_state(id.state),
                           .local = id.local,
                           .peer = id.remote});
    });
    node.adapter.queue_pairs.for_each([&](std::uint32_t /*index*/, const QueuePair& each) {
        entries.push_back({.queue_pair = each.description.number,
                           .peer_queue_pair = each.context.peer,
                           .port = each.context.port,
                           .kind = static_cast<discovery::QueuePairKind>(each.description.type),
                           .state = each.state(),
                           .stall = each.responder.lacks_receives()    ? Stall::no_receive
                                    : each.requester.awaits_receives() ? Stall::no_receive_at_peer
                                                                       : Stall::none});
    });
    const auto bytes = std::as_bytes(std::span(entries));
    return {bytes.begin(), bytes.end()};
}

}  // namespace rdmx::embedded

rdmx::Result<rdmx::discovery::EmbeddedResources> rdmx::discovery::list_embedded_resources() {
    RDMX_ASSIGN(const ContextSettings settings, resolve_settings({}));
    RDMX_ASSIGN(const std::string fabric, resolve_fabric({}));
    return embedded::take_survey(embedded::Rendezvous(fabric, settings.transport));
}
