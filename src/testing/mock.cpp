#include <rdmx/testing/mock.hpp>

#include <rdmx/net/datagram.hpp>

#include "base/text.hpp"
#include "cm/id_impl.hpp"
#include "discovery/tracing.hpp"
#include "net/message_queue_pair.hpp"
#include "providers/choose_provider.hpp"
#include "testing/mock/kernel.hpp"
#include "verbs/context_impl.hpp"
#include "verbs/device_impl.hpp"
#include "verbs/queue_pair_impl.hpp"

namespace rdmx::testing {
namespace {

using detail::Internal;

/// The library gives the kernel an id's key as its uid.
mock::KernelId& kernel_id(mock::Kernel& kernel, const cm::Id& id) {
    const auto* state = Internal::peek<cm::IdImpl>(id);
    if (state != nullptr && &state->context == kernel.context) {
        for (auto& [number, own] : kernel.ids) {
            if (own.uid == static_cast<std::uint64_t>(state->key)) return own;
        }
    }
    mock::misuse("deliver an event", "the id is empty, abandoned, not accepted yet, or from another context");
}

mock::KernelId& kernel_id_in(mock::Kernel& kernel, const cm::Id& id, mock::IdPhase phase, std::string_view operation,
                             std::string_view cause) {
    mock::KernelId& own = kernel_id(kernel, id);
    if (own.phase != phase) mock::misuse(operation, cause);
    return own;
}

mock::KernelId& connecting_id(mock::Kernel& kernel, const cm::Id& id) {
    return kernel_id_in(kernel, id, mock::IdPhase::connect_sent, "answer a connect",
                        "the id is not waiting for an answer; withhold Command::connect first");
}

std::pair<mock::Session&, mock::KernelQueuePair&> kernel_queue_pair(mock::Kernel& kernel, const QueuePair& queue_pair) {
    const auto [session, own] = kernel.find_queue_pair(queue_pair.number());
    const auto* core = Internal::peek<QueuePairImpl>(queue_pair);
    if (own == nullptr || core == nullptr || &core->device().context() != kernel.context)
        mock::misuse("find a queue pair", "it is empty, belongs to another context, or lost its device");
    return {*session, *own};
}

/// That of a Connection or of a DatagramSocket.
const QueuePair& queue_pair_of(const Handle& handle) {
    const auto* state = Internal::peek<net::MessageQueuePair>(handle);
    if (state == nullptr) mock::misuse("find a queue pair", "the handle is empty");
    return state->queue_pair;
}

void raise_checked(mock::Kernel& kernel, mock::KernelId& id, const MockEvent& event) {
    mock::check_event(event);
    mock::raise_event(kernel, id, event);
}

}  // namespace

Mock::Mock(const MockOptions& options)
    : kernel_(std::make_shared<mock::Kernel>(options)),
      context_(ContextImpl::create(
                   discovery::with_tracing(mock::make_platform(kernel_), {options.log_level, options.log_sink}),
                   provider::default_chooser(),
                   {.backend = Backend::mock,
                    .verbs = VerbsProvider::native,
                    .logger = {options.log_level, options.log_sink},
                    .worker_threads = options.worker_threads})
                   .value()) {
    kernel_->context = Internal::peek<ContextImpl>(context_);
}

Mock::~Mock() {
    // Scripts may refer to the test's variables, which are going too.
    mock::Script old;
    const std::lock_guard lock(kernel_->mutex);
    std::swap(old, kernel_->script);
}

void Mock::add_device(const MockDevice& device) {
    const std::lock_guard lock(kernel_->mutex);
    kernel_->plug(device);
}

void Mock::remove_device(std::string_view name, Removal removal) {
    const std::lock_guard lock(kernel_->mutex);
    kernel_->unplug(name, removal);
}

void Mock::fail(Command command, int error, When when) {
    if (error <= 0) mock::misuse(concat("fail ", to_string(command)), "an errno is a positive number");
    const std::lock_guard lock(kernel_->mutex);
    kernel_->script.failures.add(command, when, error);
}

void Mock::withhold(Command command, When when) {
    const std::lock_guard lock(kernel_->mutex);
    kernel_->script.sequels.add(command, when, std::nullopt);
}

void Mock::answer(Command command, const MockEvent& event, When when) {
    constexpr std::array answerable{Command::resolve_addr, Command::resolve_ip, Command::resolve_route,
                                    Command::listen,       Command::connect,    Command::accept,
                                    Command::disconnect,   Command::notify,     Command::join_mcast,
                                    Command::join_ip_mcast};
    if (std::find(answerable.begin(), answerable.end(), command) == answerable.end()) {
        mock::misuse(concat("answer ", to_string(command)), "no event follows that command; use deliver()");
    }
    mock::check_event(event);
    const std::lock_guard lock(kernel_->mutex);
    kernel_->script.sequels.add(command, when, mock::KeptEvent(event));
}

void Mock::edit_reply(Command command, std::function<void(std::vector<std::byte>&)> edit, When when) {
    if (!edit) mock::misuse(concat("edit the reply to ", to_string(command)), "the function is empty");
    const std::lock_guard lock(kernel_->mutex);
    kernel_->script.edits.add(command, when, std::move(edit));
}

void Mock::misreport_length(Command command, std::size_t length, When when) {
    const std::lock_guard lock(kernel_->mutex);
    kernel_->script.lengths.add(command, when, length);
}

void Mock::before(Command command, std::function<void()> action, When when) {
    if (!action) mock::misuse(concat("act before ", to_string(command)), "the function is empty");
    const std::lock_guard lock(kernel_->mutex);
    kernel_->script.actions.add(command, when, std::move(action));
}

void Mock::peer_connects(const cm::Id& listener, const MockPeer& peer) {
    const std::lock_guard lock(kernel_->mutex);
    raise_checked(*kernel_,
                  kernel_id_in(*kernel_, listener, mock::IdPhase::listening, "connect", "the id is not listening"),
                  {.number = EventNumber::connect_request, .peer = peer});
}

void Mock::peer_accepts(const cm::Id& id, const MockPeer& peer) {
    const std::lock_guard lock(kernel_->mutex);
    mock::KernelId& own = connecting_id(*kernel_, id);
    raise_checked(*kernel_, own, mock::acceptance(own, peer));
}

void Mock::peer_rejects(const cm::Id& id, std::span<const std::byte> private_data) {
    const std::lock_guard lock(kernel_->mutex);
    mock::KernelId& own = connecting_id(*kernel_, id);
    raise_checked(*kernel_, own, mock::rejection(own, private_data));
}

void Mock::peer_disconnects(const cm::Id& id) {
    const std::lock_guard lock(kernel_->mutex);
    raise_checked(*kernel_,
                  kernel_id_in(*kernel_, id, mock::IdPhase::established, "disconnect", "the id is not connected"),
                  {.number = EventNumber::disconnected});
}

void Mock::deliver(const cm::Id& id, const MockEvent& event) {
    const std::lock_guard lock(kernel_->mutex);
    raise_checked(*kernel_, kernel_id(*kernel_, id), event);
}

void Mock::deliver(const Address& address, const MockEvent& event) {
    mock::check_event(event);
    const std::lock_guard lock(kernel_->mutex);
    bool found = false;
    for (auto& [number, id] : kernel_->ids) {
        if (id.phase != mock::IdPhase::listening || id.local != address) continue;
        mock::raise_event(*kernel_, id, event);
        found = true;
    }
    for (const auto& [number, group] : kernel_->groups) {
        if (group.address != address) continue;
        mock::raise_event(*kernel_, kernel_->ids.at(group.id), event, number);
        found = true;
    }
    if (!found) mock::misuse("deliver an event", concat("no id listens on ", address.to_string(), " or has joined it"));
}

std::vector<PostedRequest> Mock::sent(const QueuePair& queue_pair) const {
    const std::lock_guard lock(kernel_->mutex);
    return kernel_queue_pair(*kernel_, queue_pair).second.sent;
}

std::vector<PostedRequest> Mock::sent(const Connection& connection) const { return sent(queue_pair_of(connection)); }

std::vector<PostedRequest> Mock::sent(const DatagramSocket& socket) const { return sent(queue_pair_of(socket)); }

std::vector<PostedRequest> Mock::receives(const QueuePair& queue_pair) const {
    const std::lock_guard lock(kernel_->mutex);
    const mock::KernelQueuePair& own = kernel_queue_pair(*kernel_, queue_pair).second;
    std::vector<PostedRequest> waiting(own.receives().count());
    for (std::uint32_t i = 0; i < waiting.size(); ++i) waiting[i] = mock::posted_receive(own, i);
    return waiting;
}

void Mock::complete_send(const QueuePair& queue_pair, const MockOutcome& outcome) {
    const std::lock_guard lock(kernel_->mutex);
    const auto [session, own] = kernel_queue_pair(*kernel_, queue_pair);
    if (own.completed == own.sent.size()) {
        mock::misuse("complete a send", "none is outstanding; withhold Command::post_send first");
    }
    session.finish_send(own, outcome);
}

void Mock::complete_receive(const QueuePair& queue_pair, const MockOutcome& outcome) {
    const std::lock_guard lock(kernel_->mutex);
    const auto [session, own] = kernel_queue_pair(*kernel_, queue_pair);
    if (own.receives().count() == 0) mock::misuse("complete a receive", "none is posted");
    session.finish_receive(own, outcome);
}

void Mock::deliver(const QueuePair& queue_pair, const MockCompletion& completion) {
    const std::lock_guard lock(kernel_->mutex);
    const auto [session, own] = kernel_queue_pair(*kernel_, queue_pair);
    session.add_completion(own, completion);
}

void Mock::deliver(const QueuePair& queue_pair, AsyncEventKind kind) {
    const std::lock_guard lock(kernel_->mutex);
    const auto [session, own] = kernel_queue_pair(*kernel_, queue_pair);
    if (kind == AsyncEventKind::completion_queue_error) {
        const mock::KernelCompletionQueue& queue = session.completion_queues.at(own.send_completions);
        session.raise(kind, queue.user_handle, &queue);
    } else if (own.shared != nullptr && (kind == AsyncEventKind::shared_receive_queue_error ||
                                         kind == AsyncEventKind::shared_receive_limit_reached)) {
        session.raise(kind, own.shared->user_handle, own.shared);
    } else {
        session.raise(kind, own.user_handle, &own);
    }
}

void Mock::deliver(const Device& device, AsyncEventKind kind, std::uint8_t port) {
    const std::lock_guard lock(kernel_->mutex);
    const auto* state = Internal::peek<DeviceImpl>(device);
    const auto found = std::find_if(kernel_->sessions.begin(), kernel_->sessions.end(), [&](const auto* own) {
        return state != nullptr && &state->context() == kernel_->context &&
               own->adapter->record.incarnation == state->record().incarnation;
    });
    if (found == kernel_->sessions.end()) {
        mock::misuse("deliver an asynchronous event", "the device is empty, removed, or from another context");
    }
    (*found)->raise(kind, kind == AsyncEventKind::device_fatal ? 0 : port);
}

std::vector<RecordedCommand> Mock::commands() const {
    const std::lock_guard lock(kernel_->mutex);
    return kernel_->record;
}

std::vector<RecordedCommand> Mock::commands(Command command) const {
    std::vector<RecordedCommand> chosen = commands();
    std::erase_if(chosen, [command](const RecordedCommand& recorded) { return recorded.command != command; });
    return chosen;
}

void Mock::forget_commands() {
    const std::lock_guard lock(kernel_->mutex);
    kernel_->record.clear();
}

MockUsage Mock::usage() const {
    const std::lock_guard lock(kernel_->mutex);
    MockUsage usage{
        .channels = kernel_->channels.size(), .ids = kernel_->ids.size(), .open_devices = kernel_->sessions.size()};
    for (const mock::Session* session : kernel_->sessions) usage.verbs_objects += session->object_count();
    return usage;
}

}  // namespace rdmx::testing
