#pragma once

#include "net/fixture.hpp"

namespace rdmx::test {

/// The smallest, so that little data wraps and fills them.
inline constexpr std::size_t small_buffer = 4096;
inline constexpr StreamOptions small_buffers{.send_buffer_size = small_buffer, .receive_buffer_size = small_buffer};

struct StreamEnds {
    Stream client;
    Stream server;
};

class StreamTest : public NetTest {
public:
    StreamEnds streams(const StreamOptions& client = small_buffers, const StreamOptions& server = small_buffers) {
        auto accepting = Stream::accept(listener, server, patience);
        Stream connected = Stream::connect(loop, listener.local_address(), client).wait().value();
        return {std::move(connected), accepting.wait().value()};
    }
    bool runs_until(const std::function<bool()>& condition) { return step_until({&loop}, condition); }
};

inline Bytes read_exactly(Stream& stream, std::size_t size) {
    Bytes bytes(size);
    stream.read(bytes, patience).wait().value();
    return bytes;
}

inline std::string read_text(Stream& stream, std::size_t size) {
    const Bytes bytes = read_exactly(stream, size);
    return {reinterpret_cast<const char*>(bytes.data()), size};
}

inline Result<std::size_t> read_one(Stream& stream, const Wait& wait = patience) {
    std::byte byte{};
    return stream.read_some({&byte, 1}, wait).wait();
}

inline Bytes next_message(Stream& stream) { return stream.read_message(SIZE_MAX, patience).wait().value(); }

}  // namespace rdmx::test
