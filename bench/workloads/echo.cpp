// The ping-pong of latency(), by coroutines on a Connection.

#include <algorithm>

#include <rdmx/net/listener.hpp>

#include "partner.hpp"

namespace bench {
namespace {

rdmx::Task<> call_out(rdmx::Connection& connection, RoundTrips& trips) {
    for (std::uint64_t round = 0; round < trips.total(); ++round) {
        const auto bytes = std::as_bytes(std::span(&round, 1));
        (co_await connection.send(bytes)).value();
        const rdmx::Message answer = (co_await connection.receive()).value();
        require(std::ranges::equal(answer.bytes(), bytes), "wrong data arrived");
        trips.end(round);
    }
}

rdmx::Task<> call_back(rdmx::Connection& connection, std::uint64_t rounds) {
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const rdmx::Message message = (co_await connection.receive()).value();
        (co_await connection.send(message.bytes())).value();
    }
}

}  // namespace

void echo(const Job& job) {
    RoundTrips trips(job);
    if (job.one_thread) {
        alarm(120);
        auto loop = rdmx::Loop::create(always_polling).value();
        auto listener = rdmx::Listener::listen(loop, job.address).value();
        auto accepting = listener.accept();
        auto client = rdmx::connect(loop, listener.local_address()).wait().value();
        auto server = accepting.wait().value();
        loop.spawn(call_back(server, trips.total()));
        loop.run(call_out(client, trips));
        return trips.report_one_way();
    }
    play(
        [&](const Partner& server) {
            auto loop = rdmx::Loop::create(always_polling).value();
            auto connection = rdmx::connect(loop, server.hear<rdmx::Address>()).wait().value();
            loop.run(call_out(connection, trips));
            server.meet();
            trips.report_one_way();
        },
        [&](const Partner& client) {
            auto loop = rdmx::Loop::create(always_polling).value();
            auto listener = rdmx::Listener::listen(loop, job.address).value();
            client.tell(listener.local_address());
            auto connection = listener.accept().wait().value();
            loop.run(call_back(connection, trips.total()));
            client.meet();
        });
}

}  // namespace bench
