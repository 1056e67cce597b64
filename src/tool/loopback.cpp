#include "loopback.hpp"

#include <algorithm>
#include <array>

#include <rdmx/cm/event_channel.hpp>

namespace rdmx::tool {
namespace {

constexpr std::chrono::seconds step_deadline{10};
constexpr std::string_view transferring = "transfer to itself";

struct LoopbackEnd {
    explicit LoopbackEnd(const Device& device)
        : domain(device.create_protection_domain().value()),
          completions(device.create_completion_queue().value()),
          memory(domain.allocate(loopback_size).value()),
          queue_pair(domain.create_queue_pair(completions).value()) {}

    void complete() {
        std::array<Completion, 1> done{};
        const CompletionStatus status = completions.wait(done, step_deadline).value().front().status();
        if (status != CompletionStatus::success) Error(Errc::work_failed, transferring, to_string(status)).raise();
    }

    ProtectionDomain domain;
    CompletionQueue completions;
    MemoryRegion memory;
    QueuePair queue_pair;
};

// Passes over other events, and raises the error of one that ends the attempt.
template <class Wanted>
Wanted await_event(cm::EventChannel& channel) {
    const Wait wait(step_deadline);
    for (;;) {
        cm::Event event = channel.next(wait).value();
        if (Wanted* wanted = event.get_if<Wanted>()) return std::move(*wanted);
        if (const auto* failure = event.get_if<cm::AddressError>()) failure->error.raise();
        if (const auto* failure = event.get_if<cm::RouteError>()) failure->error.raise();
        if (const auto* closed = event.get_if<cm::Closed>()) closed->reason.value();
    }
}

}  // namespace

std::string transfer_to_self(const Context& context, const Address& address) {
    cm::EventChannel channel = cm::EventChannel::create(context).value();
    cm::Id listener = channel.create_id().value();
    listener.listen(address).value();

    cm::Id client = channel.create_id().value();
    client.bind(address).value();
    client.resolve_address(listener.local_address().value()).value();
    await_event<cm::AddressResolved>(channel);
    client.resolve_route().value();
    await_event<cm::RouteResolved>(channel);
    LoopbackEnd sender(client.device().value());
    // Sooner than the wait for its event, since the id can tell more of why nothing came.
    client.connect(sender.queue_pair, {.timeout = step_deadline - std::chrono::seconds(1)}).value();

    auto request = await_event<cm::ConnectRequest>(channel);
    LoopbackEnd receiver(request.device().value());
    receiver.queue_pair.post(Receive{.local = receiver.memory.slice()}).value();
    const cm::Id server = request.accept(receiver.queue_pair).value();
    await_event<cm::Established>(channel);
    await_event<cm::Established>(channel);

    const std::span<std::byte> sent = sender.memory.bytes();
    std::generate(sent.begin(), sent.end(), [count = 0U]() mutable { return static_cast<std::byte>(++count % 251); });
    sender.queue_pair.post(Send{.local = sender.memory.slice()}).value();
    sender.complete();
    receiver.complete();
    if (!std::equal(sent.begin(), sent.end(), receiver.memory.bytes().begin())) {
        Error(Errc::work_failed, transferring, "the bytes that arrived differ from those sent").raise();
    }
    return client.device_info().value().name;
}

}  // namespace rdmx::tool
