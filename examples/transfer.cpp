// A transfer engine, as for the pages of a model's key-value cache. The server only offers one pool of memory, in its
// answer to a connect. A client moves any list of the pool's blocks as one batch, and then sends a note that says so.
// Anyone who can connect may read and write the whole pool.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <string>
#include <vector>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t longest_list = 4000;  // So that a note fits a message.

struct Settings {
    std::string command;
    std::string address;
    std::string blocks;
    std::string device;
    std::uint32_t mebibytes = 64;
    std::uint32_t block_size = 4096;
    std::uint32_t timeout = 60;
};

void require(bool condition, const std::string& otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

rdmx::Task<> print_notes(rdmx::Connection client) {
    while (const auto note = co_await client.receive()) {
        example::print_line(client.peer_address().to_string() + ' ' + std::string(note->text()));
    }
}

void serve(const Settings& settings) {
    auto loop = rdmx::Loop::create().value();
    const auto domain = loop.domain(settings.device).value();
    const auto access = rdmx::Access::remote_read | rdmx::Access::remote_write;
    const auto pool = domain.allocate(std::size_t{settings.mebibytes} << 20U, access).value();
    const auto offer = pool.remote_region().encode();
    auto listener = rdmx::Listener::listen(loop, settings.address).value();
    example::print_line("listening on " + listener.local_address().to_string());
    // On siw a probe can end the connection of a client that is writing.
    const auto keepalive = domain.device().info().transport == rdmx::Transport::iwarp ? 0s : 60s;
    for (;;) {
        auto client = listener.accept({.private_data = offer, .keepalive = keepalive, .domain = &domain}).wait();
        require(!domain.device().removed(), "the pool's device has been removed");
        if (client) loop.spawn(print_notes(std::move(*client)));
        if (!client) std::fprintf(stderr, "%s\n", std::string(client.error().message()).c_str());
    }
}

/// Reads a list such as "7,2,10-19", of a pool that has `count` blocks.
std::vector<std::uint64_t> parse_blocks(std::string_view list, std::uint64_t count) {
    const std::string malformed = "the blocks must be a list such as 7,2,10-19";
    std::vector<std::uint64_t> blocks;
    const char* place = list.data();
    const char* const end = place + list.size();
    const auto number = [&] {
        std::uint64_t value = 0;
        const auto [next, error] = std::from_chars(place, end, value);
        require(error == std::errc(), malformed);
        require(value < count, "there is no block " + std::to_string(value) + " in a pool of " + std::to_string(count));
        place = next;
        return value;
    };
    const auto skip = [&](char sign) {
        const bool found = place != end && *place == sign;
        if (found) ++place;
        return found;
    };
    do {
        const std::uint64_t first = number();
        const std::uint64_t last = skip('-') ? number() : first;
        require(first <= last, malformed);
        require(last - first < count - blocks.size(), "the list names more blocks than the pool has");
        for (std::uint64_t block = first; block <= last; ++block) blocks.push_back(block);
    } while (skip(','));
    require(place == end, malformed);
    return blocks;
}

rdmx::RemoteRegion offered_pool(const rdmx::Connection& server) {
    // InfiniBand and RoCE pad private data with zeros.
    const auto offer = server.private_data();
    const auto pool = rdmx::RemoteRegion::decode(offer.first(std::min(offer.size(), rdmx::RemoteRegion::encoded_size)));
    require(pool && pool->size != 0, "the peer is no transfer server");
    return *pool;
}

void read_input(std::span<std::byte> room) {
    const bool exact = std::fread(room.data(), 1, room.size(), stdin) == room.size() && std::getchar() == EOF;
    require(std::ferror(stdin) == 0, "cannot read standard input");
    require(exact, "standard input must have exactly the blocks' " + std::to_string(room.size()) + " bytes");
}

void move_blocks(const Settings& settings, bool putting) {
    require(settings.blocks.size() <= longest_list, "the list of blocks has over 4000 characters");
    auto server = rdmx::connect(settings.address, {.device = settings.device}).value();
    const rdmx::RemoteRegion pool = offered_pool(server);
    const std::size_t size = settings.block_size;
    const std::vector<std::uint64_t> blocks = parse_blocks(settings.blocks, pool.size / size);
    const auto memory = server.domain().allocate(blocks.size() * size, rdmx::Access::read_target).value();
    std::vector<rdmx::Transfer> transfers;
    transfers.reserve(blocks.size());
    for (const std::uint64_t block : blocks) {
        transfers.push_back({memory.slice(transfers.size() * size, size), pool.slice(block * size, size)});
    }
    if (putting) read_input(memory.bytes());

    // All of this is under way before the first wait. The server hears the note only once the blocks have moved: a
    // message never overtakes a write, and the fence keeps it behind the reads.
    const rdmx::Wait deadline(std::chrono::seconds(settings.timeout));
    auto batch = putting ? server.write_batch(transfers, deadline) : server.read_batch(transfers, deadline);
    server.fence();
    const std::string_view verb = putting ? "put " : "got ";
    const std::array note{std::as_bytes(std::span(verb)), std::as_bytes(std::span(settings.blocks))};
    auto noting = server.send_gather(note, deadline);
    auto landing = putting ? server.flush(deadline) : rdmx::Pending<>();
    batch.wait().value();
    noting.wait().value();
    if (putting) landing.wait().value();
    server.close().wait().value();

    if (putting) return example::print_line("put " + std::to_string(server.counters().bytes_written) + " bytes");
    require(std::fwrite(memory.bytes().data(), 1, memory.size(), stdout) == memory.size(),
            "cannot write to standard output");
}

}  // namespace

int main(int argc, char** argv) {
    Settings settings;
    example::parse_command_line(
        argc, argv,
        "Moves scattered blocks to and from a server's memory:\n  rdmx-transfer serve HOST:PORT\n"
        "  rdmx-transfer put HOST:PORT BLOCKS <FILE\n  rdmx-transfer get HOST:PORT BLOCKS >FILE",
        {{"command", &settings.command, "serve, put or get"},
         {"address", &settings.address, "The server's HOST:PORT"},
         {"blocks", &settings.blocks, "Their numbers, such as 7,2,10-19"},
         {"--pool", example::Number{&settings.mebibytes, 1}, "The server's memory, in MiB"},
         {"--block-size", example::Number{&settings.block_size, 1, 1U << 30U}, "The bytes of a client's blocks"},
         {"--device", &settings.device, "The device, which a server must name if there are several"},
         {"--timeout", example::Number{&settings.timeout, 1}, "Give up a transfer after so many seconds"}});
    return example::report_errors([&settings] {
        const bool serving = settings.command == "serve";
        require((serving || settings.command == "put" || settings.command == "get") && !settings.address.empty() &&
                    settings.blocks.empty() == serving,
                "give either serve HOST:PORT, or put or get with HOST:PORT BLOCKS");
        serving ? serve(settings) : move_blocks(settings, settings.command == "put");
    });
}
