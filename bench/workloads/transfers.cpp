// Moving data with verbs. Both ends poll, and like ucx_perftest each uses the same buffers throughout.

#include <algorithm>
#include <cstring>
#include <optional>

#include "end.hpp"

namespace bench {
namespace {

constexpr std::uint32_t signal_interval = 32;
// iWARP ends a connection whose receiver has been outrun, so the receiver answers this often and the sender counts.
constexpr std::uint32_t credit_interval = receive_depth / 4;

std::byte pattern_at(std::size_t position) { return static_cast<std::byte>(position % 251 + 1); }

void write_pattern(std::span<std::byte> bytes) {
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern_at(i);
}

void require_pattern(std::span<const std::byte> bytes) {
    for (std::size_t i = 0; i < bytes.size(); ++i) require(bytes[i] == pattern_at(i), "wrong data arrived");
}

void report_rate(const Job& job, rdmx::Clock::time_point start) {
    const double rate = job.count / seconds_since(start);
    report(rate / 1e6, "million/s");
    report(rate / 1e3, "thousand/s");
    report(rate * job.size / 1e9, "GB/s");
}

/// An end with a pattern to send and every receive posted.
template <class Calls>
struct Ready {
    Ready(const Job& job, const Partner& partner, End::Role role) : end(job, partner, role), calls(end) {
        write_pattern(end.outbox.bytes());
        for (std::uint32_t posted = 0; posted < receive_depth; posted += batch_size) calls.receive(batch_size);
        partner.meet();
    }

    End end;
    Calls calls;
};

/// Gives each part its end, in a process of its own.
template <class Calls, class Client, class Server>
void play_with(const Job& job, Client client, Server server) {
    const auto part = [&job](End::Role role, auto& work) {
        return [&job, role, &work](const Partner& partner) {
            Ready<Calls> ready(job, partner, role);
            work(ready.end, ready.calls);
            partner.meet();
        };
    };
    play(part(End::Role::client, client), part(End::Role::server, server));
}

/// Gives `work` both ends.
template <class Calls, class Work>
void play_alone(const Job& job, Work work) {
    std::optional<Ready<Calls>> client;
    std::optional<Ready<Calls>> server;
    play_here([&](const Partner& partner) { client.emplace(job, partner, End::Role::client); },
              [&](const Partner& partner) { server.emplace(job, partner, End::Role::server); });
    if (client && server) work(*client, *server);
}

template <class Calls>
void ping_pong(const Job& job) {
    require(job.size >= sizeof(std::uint64_t), "a message must have at least 8 bytes");
    RoundTrips trips(job);
    const auto send = [](End& end, Calls& calls, std::uint64_t round) {
        std::memcpy(end.outbox.bytes().data(), &round, sizeof round);
        calls.send(end.outbox, round, round % signal_interval == 0);
        if (round != 0) calls.receive(1);
    };
    const auto await = [](End& end, Calls& calls, std::uint64_t round) {
        while (calls.poll().received == 0) continue;
        require(std::memcmp(end.inbox.bytes().data(), &round, sizeof round) == 0, "wrong data arrived");
    };
    const auto answer = [&](End& end, Calls& calls, std::uint64_t round) {
        await(end, calls, round);
        send(end, calls, round);
    };
    const auto time = [&](End& end, Calls& calls, auto meanwhile) {
        for (std::uint64_t round = 0; round < trips.total(); ++round) {
            send(end, calls, round);
            meanwhile(round);
            await(end, calls, round);
            trips.end(round);
        }
        trips.report_one_way();
    };
    if (job.one_thread) {
        return play_alone<Calls>(job, [&](Ready<Calls>& client, Ready<Calls>& server) {
            time(client.end, client.calls, [&](std::uint64_t round) { answer(server.end, server.calls, round); });
        });
    }
    play_with<Calls>(
        job, [&](End& end, Calls& calls) { time(end, calls, [](std::uint64_t /*round*/) {}); },
        [&](End& end, Calls& calls) {
            for (std::uint64_t round = 0; round < trips.total(); ++round) answer(end, calls, round);
        });
}

/// Each step() polls once, and is false when the receiver has answered for the last message.
struct Sender {
    template <class Calls>
    bool step(End& end, Calls& calls) {
        for (const auto most = std::min({count, completed + send_depth, taken + receive_depth}); sent < most;) {
            ++sent;
            calls.send(end.outbox, sent, sent % signal_interval == 0 || sent == count);
        }
        const Polled polled = calls.poll();
        completed = std::max(completed, polled.last_sent);
        taken += std::uint64_t{polled.received} * credit_interval;
        if (polled.received != 0) calls.receive(polled.received);
        return taken < count || completed < count;
    }

    std::uint64_t count = 0;
    std::uint64_t sent = 0;
    std::uint64_t completed = 0;
    std::uint64_t taken = 0;
};

struct Receiver {
    template <class Calls>
    bool step(End& end, Calls& calls) {
        const std::uint32_t more = calls.poll().received;
        if (more != 0) calls.receive(more);
        received += more;
        for (; answered + credit_interval <= received || (received == count && answered < count);
             answered += credit_interval) {
            calls.send(end.outbox.slice(0, 1), 0, true);
        }
        return received < count;
    }

    std::uint64_t count = 0;
    std::uint64_t received = 0;
    std::uint64_t answered = 0;
};

template <class Calls>
void stream(const Job& job) {
    const auto time = [&job](auto transfer) {
        transfer(job.warm_up());
        const auto start = rdmx::Clock::now();
        transfer(job.count);
        report_rate(job, start);
    };
    if (job.one_thread) {
        return play_alone<Calls>(job, [&](Ready<Calls>& client, Ready<Calls>& server) {
            time([&](std::uint64_t count) {
                Receiver receiver{count};
                for (Sender sender{count}; sender.step(client.end, client.calls);)
                    receiver.step(server.end, server.calls);
            });
            require_pattern(server.end.inbox.bytes());
        });
    }
    play_with<Calls>(
        job,
        [&](End& end, Calls& calls) {
            time([&](std::uint64_t count) {
                for (Sender sender{count}; sender.step(end, calls);) continue;
            });
        },
        [&](End& end, Calls& calls) {
            for (const std::uint64_t count : {job.warm_up(), job.count}) {
                for (Receiver receiver{count}; receiver.step(end, calls);) continue;
            }
            require_pattern(end.inbox.bytes());
        });
}

template <class Operation>
void one_sided(const Job& job) {
    constexpr bool reading = std::is_same_v<Operation, rdmx::Read>;
    constexpr std::uint64_t in_flight = 16;
    const auto transfer = [](End& end, OwnCalls& calls, std::uint64_t count) {
        Operation operation{.local = reading ? end.inbox : end.outbox,
                            .remote = reading ? end.their_outbox : end.their_inbox};
        for (std::uint64_t completed = 0; completed < count; completed = std::max(completed, calls.poll().last_sent)) {
            while (operation.id < std::min(count, completed + in_flight)) {
                ++operation.id;
                end.queue_pair.post(operation).value();
            }
        }
    };
    play_with<OwnCalls>(
        job,
        [&](End& end, OwnCalls& calls) {
            transfer(end, calls, job.warm_up());
            const auto start = rdmx::Clock::now();
            transfer(end, calls, job.count);
            report_rate(job, start);
            calls.send({}, 0, true);
            if (reading) require_pattern(end.inbox.bytes());
        },
        [&](End& end, OwnCalls& calls) {
            while (calls.poll().received == 0) continue;
            if (!reading) require_pattern(end.inbox.bytes());
        });
}

}  // namespace

void latency(const Job& job) { (job.direct ? ping_pong<DirectCalls> : ping_pong<OwnCalls>)(job); }
void sends(const Job& job) { (job.direct ? stream<DirectCalls> : stream<OwnCalls>)(job); }
void writes(const Job& job) { one_sided<rdmx::Write>(job); }
void reads(const Job& job) { one_sided<rdmx::Read>(job); }

void copies(const Job& job) {
    // Aligned and spaced as an End's buffers are.
    std::vector<std::byte> heap(2 * End::spacing(job) + 4096);
    const auto memory = std::span(heap).subspan(-reinterpret_cast<std::uintptr_t>(heap.data()) % 4096);
    const auto from = memory.first(job.size);
    const auto to = memory.subspan(End::spacing(job), job.size);
    write_pattern(from);
    void* (*const volatile copy)(void*, const void*, std::size_t) = std::memcpy;
    for (std::uint32_t i = 0; i < job.warm_up(); ++i) copy(to.data(), from.data(), job.size);
    const auto start = rdmx::Clock::now();
    for (std::uint32_t i = 0; i < job.count; ++i) copy(to.data(), from.data(), job.size);
    report_rate(job, start);
    require_pattern(to);
}

}  // namespace bench
