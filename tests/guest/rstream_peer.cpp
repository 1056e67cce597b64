// One end of `rstream -T v -S SIZE -C COUNT -I ITERATIONS`, on a Stream. Each direction's bytes count up from 0.

#include <iostream>
#include <string>

#include <rdmx/net/stream.hpp>

namespace {

class Peer {
public:
    Peer(rdmx::Stream stream, bool client) : stream_(std::move(stream)), client_(client) {}

    /// The client sends first.
    void round(std::size_t size, std::size_t count) {
        for (const bool sends : {client_, !client_}) {
            for (std::size_t i = 0; i < count; ++i) sends ? send(size) : receive(size);
        }
    }

    /// rstream closes when it has finished, and nothing may come before that.
    void finish() {
        std::byte more{};
        if (stream_.read_some({&more, 1}).wait().value() != 0) throw std::runtime_error("too many bytes arrived");
        stream_.close().wait().value();
        std::cout << "checked " << received_ << " bytes\n";
    }

private:
    void send(std::size_t size) {
        std::vector<std::byte> bytes(size);
        for (std::byte& byte : bytes) byte = static_cast<std::byte>(sent_++);
        stream_.write(bytes).wait().value();
    }

    void receive(std::size_t size) {
        std::vector<std::byte> bytes(size);
        stream_.read(bytes).wait().value();
        for (const std::byte byte : bytes) {
            if (byte != static_cast<std::byte>(received_++)) throw std::runtime_error("a wrong byte arrived");
        }
    }

    rdmx::Stream stream_;
    bool client_;
    std::size_t sent_ = 0;
    std::size_t received_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 6) throw std::runtime_error("usage: rstream-peer client|server HOST:PORT SIZE COUNT ITERATIONS");
    const bool client = argv[1] == std::string_view("client");
    auto loop = rdmx::Loop::create().value();
    auto listener = client ? rdmx::Listener() : rdmx::Listener::listen(loop, argv[2]).value();
    Peer peer((client ? rdmx::Stream::connect(loop, argv[2]) : rdmx::Stream::accept(listener)).wait().value(), client);
    peer.round(16, 1);
    for (auto left = std::stoul(argv[5]); left != 0; --left) peer.round(std::stoul(argv[3]), std::stoul(argv[4]));
    peer.finish();
    return 0;
} catch (const std::exception& error) {
    std::cerr << "rstream-peer: " << error.what() << '\n';
    return 1;
}
