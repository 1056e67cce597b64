#pragma once

#include <poll.h>

#include <cstring>
#include <string>
#include <vector>

#include "support/testbed.hpp"

namespace rdmx::test {

using namespace std::chrono_literals;

struct Ends {
    Connection client;
    Connection server;
};

/// Sends back whatever comes, until the connection ends.
inline Task<> echo(Connection connection) {
    while (const auto message = co_await connection.receive()) {
        if (!co_await connection.send(message->bytes())) break;
    }
}

inline Task<> serve_echoes(Loop& loop, Listener& listener, ConnectionOptions options = {}) {
    for (;;) {
        auto connection = co_await listener.accept(options);
        if (connection) loop.spawn(echo(std::move(*connection)));
    }
}

inline std::string text_of(Connection& connection) {
    return std::string(connection.receive(patience).wait().value().text());
}

inline Bytes bytes_of(Connection& connection) {
    const Message message = connection.receive(patience).wait().value();
    return {message.bytes().begin(), message.bytes().end()};
}

inline std::string round_trip(Connection& connection, std::string_view text) {
    connection.send(text, patience).wait().value();
    return text_of(connection);
}

/// Steps the loops whenever their descriptors say so, as an outer event loop would, until the condition holds.
inline bool step_until(const std::vector<Loop*>& loops, const std::function<bool()>& condition) {
    std::vector<pollfd> watched;
    watched.reserve(loops.size());
    for (const Loop* loop : loops) watched.push_back({.fd = loop->fd(), .events = POLLIN, .revents = 0});
    while (!condition()) {
        if (poll(watched.data(), watched.size(), std::chrono::milliseconds(patience).count()) == 0) return false;
        for (std::size_t i = 0; i < loops.size(); ++i) {
            if (watched[i].revents != 0) loops[i]->step().value();
        }
    }
    return true;
}

/// Both ends of a connection to `listener`, which is on `loop`.
inline Ends connect_ends(Loop& loop, Listener& listener, const ConnectionOptions& client = {},
                         const ConnectionOptions& server = {}) {
    auto accepting = listener.accept(server, patience);
    Connection connected = connect(loop, listener.local_address(), client).wait().value();
    return {std::move(connected), accepting.wait().value()};
}

/// A loop with a listener on the device under test.
class NetTest : public DeviceTest {
public:
    Ends ends(const ConnectionOptions& client = {}, const ConnectionOptions& server = {}) {
        return connect_ends(loop, listener, client, server);
    }
    Pending<Connection> dial(const ConnectionOptions& options = {}, const Wait& wait = {}) {
        return rdmx::connect(loop, listener.local_address(), options, wait);
    }
    [[nodiscard]] Loop new_loop(const LoopOptions& options = {}) const {
        return Loop::create(context, options).value();
    }

    /// A connection whose server is on `other`, and so is frozen whenever that loop does not run.
    Ends ends_across(Loop& other, const ConnectionOptions& client = {}, const ConnectionOptions& server = {}) {
        auto connecting = dial(client);
        Connection accepted = listener.next_request(patience).wait().value().accept(other, server).value();
        Connection connected = connecting.wait().value();
        EXPECT_TRUE(step_until({&other}, [&] { return accepted.read_depths() != cm::ReadDepths{}; }));
        return {std::move(connected), std::move(accepted)};
    }

    Loop loop = new_loop();
    Listener listener = Listener::listen(loop, address).value();
};

}  // namespace rdmx::test
