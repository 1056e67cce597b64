// Scattered writes in batches, by verbs and by a Connection. One batch is in flight at a time.

#include <algorithm>

#include <rdmx/net/listener.hpp>

#include "end.hpp"

namespace bench {
namespace {

/// The blocks lie in every second place, and each side has them in another order.
std::size_t source_of(const Job& job, std::size_t block) { return 2 * block * job.size; }
std::size_t target_of(const Job& job, std::size_t block) { return source_of(job, block * 13 % batch_size); }

std::uint32_t memory_for(const Job& job) {
    require(job.size <= 1U << 20U, "a batch's writes have at most 1 MiB each");
    return 2 * batch_size * job.size;
}

void fill_blocks(const Job& job, std::span<std::byte> memory) {
    for (std::size_t block = 0; block < batch_size; ++block) {
        std::ranges::fill(memory.subspan(source_of(job, block), job.size), static_cast<std::byte>(block + 1));
    }
}

void require_blocks(const Job& job, std::span<const std::byte> memory) {
    for (std::size_t block = 0; block < batch_size; ++block) {
        const auto bytes = memory.subspan(target_of(job, block), job.size);
        require(std::ranges::count(bytes, static_cast<std::byte>(block + 1)) == job.size, "wrong data arrived");
    }
}

template <class Run>
void time_batches(const Job& job, Run run) {
    run(job.warm_up());
    const auto start = rdmx::Clock::now();
    run(job.count);
    report(seconds_since(start) * 1e6 / job.count, "µs");
}

rdmx::Task<> write_batches(rdmx::Connection& connection, std::span<const rdmx::Transfer> batch, std::uint32_t count) {
    for (std::uint32_t done = 0; done < count; ++done) (co_await connection.write_batch(batch)).value();
}

}  // namespace

void verbs_batches(const Job& job) {
    Job whole = job;
    whole.size = memory_for(job);
    play(
        [&](const Partner& server) {
            End end(whole, server, End::Role::client);
            OwnCalls calls(end);
            fill_blocks(job, end.outbox.bytes());
            std::array<rdmx::WorkRequest, batch_size> batch;
            for (std::size_t block = 0; block < batch_size; ++block) {
                batch[block] = rdmx::Write{.local = end.outbox.slice(source_of(job, block), job.size),
                                           .remote = end.their_inbox.slice(target_of(job, block), job.size),
                                           .id = 1,
                                           .signalled = block + 1 == batch_size};
            }
            server.meet();
            time_batches(job, [&](std::uint32_t count) {
                for (; count != 0; --count) {
                    end.queue_pair.post(batch).value();
                    while (calls.poll().last_sent == 0) continue;
                }
            });
            calls.send({}, 0, true);
            server.meet();
        },
        [&](const Partner& client) {
            End end(whole, client, End::Role::server);
            OwnCalls calls(end);
            calls.receive(1);
            client.meet();
            while (calls.poll().received == 0) continue;
            require_blocks(job, end.inbox.bytes());
            client.meet();
        });
}

void batches(const Job& job) {
    const std::uint32_t size = memory_for(job);
    play(
        [&](const Partner& server) {
            auto loop = rdmx::Loop::create(always_polling).value();
            auto connection = rdmx::connect(loop, server.hear<rdmx::Address>()).wait().value();
            const auto theirs = server.hear<rdmx::RemoteBuffer>();
            const auto memory = connection.domain().allocate(size).value();
            fill_blocks(job, memory.bytes());
            std::array<rdmx::Transfer, batch_size> batch;
            for (std::size_t block = 0; block < batch_size; ++block) {
                batch[block] = {memory.slice(source_of(job, block), job.size),
                                theirs.slice(target_of(job, block), job.size)};
            }
            time_batches(job, [&](std::uint32_t count) { loop.run(write_batches(connection, batch, count)); });
            connection.send("").wait().value();
            server.meet();
        },
        [&](const Partner& client) {
            auto loop = rdmx::Loop::create(always_polling).value();
            auto listener = rdmx::Listener::listen(loop, job.address).value();
            client.tell(listener.local_address());
            auto connection = listener.accept().wait().value();
            const auto memory = connection.domain().allocate(size, rdmx::Access::remote_write).value();
            client.tell(memory.remote());
            connection.receive().wait().value();
            require_blocks(job, memory.bytes());
            client.meet();
        });
}

}  // namespace bench
