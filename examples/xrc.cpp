// One XRC connection carries a message to each of several shared receive queues. Each queue could as well be in a
// process of its own, which would reach the domain with Device::open_xrc_domain().

#include <array>
#include <chrono>
#include <cstdio>
#include <vector>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"

namespace {

rdmx::Completion next_success(rdmx::CompletionQueue& queue) {
    std::array<rdmx::Completion, 1> one{};
    queue.wait(one, std::chrono::seconds(30)).value().front().result().value();
    return one.front();
}

void send_to_each(const rdmx::Device& device, std::uint32_t count) {
    const auto domain = device.create_protection_domain().value();

    // The receiving side: a domain with one target and any number of queues.
    const auto xrc = device.create_xrc_domain().value();
    auto target = xrc.create_target().value();
    auto arrivals = device.create_completion_queue().value();
    std::vector<rdmx::SharedReceiveQueue> queues(count);
    for (auto& queue : queues) {
        queue = domain.create_shared_receive_queue({.depth = 1, .xrc_domain = &xrc, .completions = &arrivals}).value();
        queue.post(rdmx::Receive{.id = queue.number().value()}).value();
    }

    // The sending side needs only the target's endpoint and the queues' numbers.
    auto sent = device.create_completion_queue().value();
    auto initiator = domain.create_queue_pair(sent, {.type = rdmx::QueuePairType::xrc_initiator}).value();
    const rdmx::Endpoint own = initiator.endpoint().value();
    initiator.connect(target.endpoint().value()).value();
    target.connect(own).value();

    for (std::uint32_t i = 0; i < count; ++i) {
        initiator.post(rdmx::WorkRequest(rdmx::Send{.immediate = i}).via(queues[i].number().value())).value();
        next_success(sent);
        const rdmx::Completion arrived = next_success(arrivals);
        std::printf("message %u reached queue %u through target %u\n", arrived.immediate().value(),
                    static_cast<unsigned>(arrived.id()), arrived.queue_pair());
    }
}

}  // namespace

int main(int argc, char** argv) {
    std::string device;
    std::uint32_t count = 3;
    example::parse_command_line(
        argc, argv, "Sends to several shared receive queues over one XRC connection.",
        {{"-D", &device, "The device's name"}, {"-c", example::Number{&count, 1, 1000}, "How many queues"}});
    return example::report_errors(
        [&] { send_to_each(rdmx::Context::open().value().open_device(device).value(), count); });
}
