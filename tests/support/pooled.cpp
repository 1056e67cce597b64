#include "support/pooled.hpp"

#include <array>
#include <stdexcept>

namespace rdmx::test {

Pooled::Pooled(const Device& device, const QueuePairPoolOptions& options)
    : domain(device.create_protection_domain().value()),
      completions(device.create_completion_queue().value()),
      pool(domain.create_queue_pair_pool(completions, options).value()),
      memory(domain.allocate(4096).value()) {}

Pair Pooled::connect(const Testbed& bed, Side client, Service& service) const {
    client.id.connect(client.queue_pair).value();
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server;
    server.channel = bed.new_channel();
    server.queue_pair = pool.take().value();
    request.migrate(server.channel).value();
    server.id = request.accept(server.queue_pair).value();
    next<cm::Established>(client.channel);
    next<cm::Established>(server.channel);
    return {std::move(client), std::move(server)};
}

QueuePair Pooled::take_reused() {
    QueuePair taken;
    const std::uint64_t before = pool.counts().value().reused;
    const bool reused = eventually([&] {
        std::array<Completion, 4> space;
        for (const Completion& old : completions.poll(space).value())
            EXPECT_EQ(old.status(), CompletionStatus::flushed);
        taken = pool.take().value();
        return pool.counts().value().reused != before;
    });
    if (!reused) throw std::runtime_error("no queue pair was reused");
    return taken;
}

void close_in_order(Pair& pair) {
    pair.client.id.disconnect().value();
    close_reason(pair.server.channel).value();
    close_reason(pair.client.channel).value();
}

}  // namespace rdmx::test
