// A server and a client of remote calls. Many calls share one Stream, and their replies come back in any order.
//
// A request is a message of a Header and a payload. The server waits as long as the header asks, which stands for its
// work, and replies with the same header and the payload reversed.
//
// The server has a task for each call, and the client a Promise. One Wait covers a call's connecting, request and
// reply, and a late reply is dropped. A Semaphore stops the server reading while a client's calls hold 256 MiB. To shut
// down, it stops listening and reading, and answers what it has read. Calls on a lost stream fail, and the next one
// reconnects.

#pragma once

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <map>

#include <rdmx/rdmx.hpp>

#include "command_line.hpp"

namespace example::rpc {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using Bytes = std::vector<std::byte>;

/// Both are big-endian.
struct Header {
    std::uint64_t id = 0;
    std::uint64_t delay_ms = 0;
};

inline constexpr std::size_t largest_payload = 64 << 20;
inline constexpr std::uint32_t longest_delay_ms = 3'600'000;

inline rdmx::Task<rdmx::Result<Bytes>> read_message(rdmx::Stream& stream, Header& header, rdmx::Wait wait = {}) {
    rdmx::Result<Bytes> message = co_await stream.read_message(sizeof header + largest_payload, wait);
    if (message && message->size() < sizeof header) {
        co_return rdmx::Error(rdmx::Errc::protocol_error, "read a message", "it is shorter than its header");
    }
    if (message) std::memcpy(&header, message->data(), sizeof header);
    co_return message;
}

// The server.

inline rdmx::Task<> answer(rdmx::Loop& loop, rdmx::Stream& stream, Bytes message, milliseconds delay,
                           rdmx::Permit /*room*/) {
    (co_await loop.sleep(delay)).value();
    std::reverse(message.begin() + sizeof(Header), message.end());
    static_cast<void>(co_await stream.write_message(message));  // The reader reports a stream that has failed.
}

inline rdmx::Task<> serve_client(rdmx::Loop& loop, rdmx::Stream stream, std::stop_token stopping) {
    rdmx::Semaphore memory(loop, 4 * largest_payload);  // While a client's calls hold all of it, no more are read.
    rdmx::TaskGroup calls(loop);
    for (Header header; !stopping.stop_requested();) {
        rdmx::Result<Bytes> request = co_await read_message(stream, header, stopping);
        if (!request) {
            const rdmx::Errc code = request.error().code();
            if (code != rdmx::Errc::disconnected && code != rdmx::Errc::cancelled) std::cerr << request.error() << '\n';
            break;
        }
        auto room = memory.acquire(request->size() + 4096);
        while (!room.ready() && stream.status()) static_cast<void>(co_await room.when_ready(1s));
        if (!room.ready()) break;
        rdmx::Permit permit = (co_await room).value();
        const milliseconds delay(std::min<std::uint64_t>(be64toh(header.delay_ms), longest_delay_ms));
        calls.spawn(answer(loop, stream, std::move(*request), delay, std::move(permit)));
    }
    if (!stream.status()) co_return;  // Nobody is left to answer, so the calls go with their group.
    (co_await calls.join()).value();
    static_cast<void>(co_await stream.close());
}

inline rdmx::Task<> admit(rdmx::Loop& loop, rdmx::Listener listener, rdmx::TaskGroup& clients,
                          std::stop_token stopping) {
    print_line("listening on " + listener.local_address().to_string());
    for (;;) {
        auto stream = co_await rdmx::Stream::accept(listener);
        if (stream) clients.spawn(serve_client(loop, std::move(*stream), stopping));
        if (!stream) std::cerr << stream.error() << '\n';
    }
}

inline rdmx::Task<> serve(rdmx::Loop& loop, const std::string& address, int signals, milliseconds grace) {
    std::stop_source stopping;
    rdmx::TaskGroup clients(loop);
    auto admitting = admit(loop, rdmx::Listener::listen(loop, address).value(), clients, stopping.get_token());
    std::get<1>(co_await rdmx::when_any(std::move(admitting), loop.readable(signals))).value();
    stopping.request_stop();
    (co_await clients.join(grace)).value();
}

// The client.

class Client {
public:
    Client(rdmx::Loop& loop, std::string server) : loop_(loop), server_(std::move(server)) {}

    /// Connects first if need be. A call that fails is not repeated, since the server may have carried it out.
    rdmx::Task<rdmx::Result<Bytes>> call(const Bytes& payload, std::uint32_t delay_ms, rdmx::Wait wait) {
        const rdmx::Result<> connected = co_await connect(wait);
        if (!connected) co_return connected.error();
        const Header header{htobe64(++last_id_), htobe64(delay_ms)};
        auto reply = waiting_.try_emplace(header.id, loop_).first->second.get(wait);
        const std::array<std::span<const std::byte>, 2> parts{std::as_bytes(std::span(&header, 1)), payload};
        const rdmx::Result<> sent = co_await stream_.write_message(parts, wait);
        if (!sent) settle(header.id, sent.error());
        rdmx::Result<Bytes> result = co_await reply;
        waiting_.erase(header.id);
        co_return result;
    }

    rdmx::Pending<> close() { return stream_.close(); }

private:
    rdmx::Task<rdmx::Result<>> connect(rdmx::Wait wait) {
        const auto turn = co_await connecting_.acquire(1, wait);
        if (!turn) co_return turn.error();
        if (stream_) co_return {};
        auto made = co_await rdmx::Stream::connect(loop_, server_, {.retries = 1000, .retry_delay = 20ms}, wait);
        if (!made) co_return made.error();
        stream_ = std::move(*made);
        reader_.spawn(read_replies());
        co_return {};
    }

    rdmx::Task<> read_replies() {
        for (Header header; stream_;) {
            rdmx::Result<Bytes> reply = co_await read_message(stream_, header);
            if (reply) {
                reply->erase(reply->begin(), reply->begin() + sizeof header);
                settle(header.id, std::move(reply));
            } else {
                for (const auto& [id, promise] : waiting_) promise.set(reply.error());
                stream_ = {};
            }
        }
    }

    /// A reply that comes after its call has timed out finds nobody.
    void settle(std::uint64_t id, rdmx::Result<Bytes> result) {
        if (const auto found = waiting_.find(id); found != waiting_.end()) found->second.set(std::move(result));
    }

    rdmx::Loop& loop_;
    std::string server_;
    std::uint64_t last_id_ = 0;
    std::map<std::uint64_t, rdmx::Promise<Bytes>> waiting_;
    rdmx::Stream stream_;
    rdmx::Semaphore connecting_{loop_, 1};
    rdmx::TaskGroup reader_{loop_};
};

}  // namespace example::rpc
