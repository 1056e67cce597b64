// A key-value store. Requests and answers are small messages, and whoever needs a value fetches it with an RDMA read.
//
//   Request                              Answer
//   'p', where the value is, the key     '+' once the server has read the value
//   'g', the key                         '+' and where the value is, good until the client sends again or leaves
//
// After a failure the answer is '-' and the reason. Anyone who can connect may store any number of values.

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include <rdmx/rdmx.hpp>

namespace {

using namespace std::chrono_literals;
using rdmx::RemoteBuffer;

constexpr std::size_t largest_value = 16 << 20;

/// Registered memory cannot be empty, and a value can.
struct Value {
    Value(const rdmx::Domain& domain, std::size_t bytes, rdmx::Access access) : size(bytes) {
        if (size > largest_value) throw std::runtime_error("a value has at most 16 MiB");
        buffer = domain.allocate(std::max<std::size_t>(size, 1), access).value();
    }
    [[nodiscard]] rdmx::BufferView view() const { return buffer.slice(0, size); }
    [[nodiscard]] std::string location() const {
        const auto encoded = buffer.remote(0, size).encode();
        return {reinterpret_cast<const char*>(encoded.data()), encoded.size()};
    }

    std::size_t size;
    rdmx::Buffer buffer;
};

RemoteBuffer decode_location(std::string_view text) {
    return RemoteBuffer::decode(std::as_bytes(std::span(text.substr(0, RemoteBuffer::encoded_size)))).value();
}

/// Shared, since a client may still be reading a value that another has replaced.
using Store = std::map<std::string, std::shared_ptr<Value>, std::less<>>;

rdmx::Task<> take_value(rdmx::Connection& client, Store& store, std::string_view request) {
    const RemoteBuffer theirs = decode_location(request);
    auto value =
        std::make_shared<Value>(client.domain(), theirs.size, rdmx::Access::read_target | rdmx::Access::remote_read);
    (co_await client.read(value->view(), theirs, 10s)).value();
    store[std::string(request.substr(RemoteBuffer::encoded_size))] = std::move(value);
}

rdmx::Task<> serve_client(rdmx::Connection client, Store& store) {
    std::shared_ptr<Value> offered;
    while (const auto message = co_await client.receive()) {
        const std::string_view request = message->text();
        std::string answer = "+";
        try {
            if (request.starts_with('p')) {
                co_await take_value(client, store, request.substr(1));
            } else if (request.starts_with('g')) {
                const auto found = store.find(request.substr(1));
                if (found == store.end()) throw std::runtime_error("no such key");
                offered = found->second;
                answer += offered->location();
            } else {
                throw std::runtime_error("unknown request");
            }
        } catch (const std::exception& failure) {
            answer = std::string("-") + failure.what();
        }
        if (!co_await client.send(answer)) break;
    }
}

void serve(std::string_view address) {
    Store store;  // Before the loop, whose tasks refer to it.
    auto loop = rdmx::Loop::create().value();
    auto listener = rdmx::Listener::listen(loop, address).value();
    std::cout << "listening on " << listener.local_address().to_string() << '\n' << std::flush;
    if (!std::cout) throw std::runtime_error("cannot write to standard output");
    for (;;) {
        auto client = listener.accept().wait();  // The other clients are served meanwhile.
        if (client) loop.spawn(serve_client(std::move(*client), store));
        if (!client) std::cerr << client.error().message() << '\n';
    }
}

/// Gives what follows the answer's '+'.
std::string ask(rdmx::Connection& server, const std::string& request) {
    server.send(request, 10s).wait().value();
    std::string answer = server.receive(20s).wait().value().text();
    if (answer.starts_with('+')) return answer.substr(1);
    std::ranges::replace_if(answer, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    throw std::runtime_error(answer.starts_with('-') ? answer.substr(1) : "the peer is no key-value server");
}

void put(std::string_view address, const std::string& key) {
    std::string input(largest_value + 1, '\0');
    input.resize(std::fread(input.data(), 1, input.size(), stdin));
    if (std::ferror(stdin) != 0) throw std::runtime_error("cannot read standard input");

    auto server = rdmx::connect(address).value();
    const Value value(server.domain(), input.size(), rdmx::Access::remote_read);
    std::ranges::copy(std::as_bytes(std::span(input)), value.view().bytes().begin());
    ask(server, 'p' + value.location() + key);
    server.close().wait().value();
}

void get(std::string_view address, const std::string& key) {
    auto server = rdmx::connect(address).value();
    const RemoteBuffer theirs = decode_location(ask(server, 'g' + key));
    const Value value(server.domain(), theirs.size, rdmx::Access::read_target);
    server.read(value.view(), theirs, 10s).wait().value();
    server.close().wait().value();

    if (std::fwrite(value.buffer.bytes().data(), 1, value.size, stdout) != value.size || std::fflush(stdout) != 0) {
        throw std::runtime_error("cannot write to standard output");
    }
}

}  // namespace

int main(int argc, char** argv) try {
    const std::string_view command = argc > 1 ? argv[1] : "";
    if (command == "serve" && argc == 3) {
        serve(argv[2]);
    } else if (command == "put" && argc == 4) {
        put(argv[2], argv[3]);
    } else if (command == "get" && argc == 4) {
        get(argv[2], argv[3]);
    } else {
        throw std::runtime_error("usage: rdmx-key-value serve HOST:PORT | put HOST:PORT KEY <FILE | get HOST:PORT KEY");
    }
    return 0;
} catch (const std::exception& failure) {
    std::cerr << "rdmx-key-value: " << failure.what() << '\n';
    return 1;
}
