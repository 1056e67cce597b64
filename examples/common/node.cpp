#include "node.hpp"

#include <algorithm>

namespace example {

Node::Node(const rdmx::Device& device, rdmx::QueuePairType type, const Exchange& exchange)
    : settings(exchange), domain(device.create_protection_domain().value()) {
    const std::uint32_t depth = std::max(settings.count, 1U);
    const std::size_t size = std::max(settings.size, 1U);
    sent = device.create_completion_queue({.capacity = depth}).value();
    received = device.create_completion_queue({.capacity = depth}).value();
    outgoing = domain.allocate(size).value();
    incoming = domain.allocate(size + (type == rdmx::QueuePairType::datagram ? rdmx::datagram_header_size : 0)).value();
    const rdmx::QueuePairOptions options{.type = type, .capacity = {.send_depth = depth, .receive_depth = depth}};
    queue_pair = domain.create_queue_pair(sent, received, options).value();
    // The stock programs give their messages no content, so all may land in one place.
    for (std::uint32_t n = 0; n < settings.count; ++n)
        queue_pair.post(rdmx::Receive{.local = incoming.slice()}).value();
}

void Node::await_all(rdmx::cm::EventChannel& events, rdmx::CompletionQueue& queue) const {
    for (std::uint32_t n = 0; n < settings.count; ++n) {
        in_time(events.expect(queue, std::chrono::seconds(settings.timeout)), settings.timeout);
    }
}

}  // namespace example
