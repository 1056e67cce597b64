#include "stress/conversation.hpp"

#include <zlib.h>

#include <cstring>

#include "base/text.hpp"

namespace rdmx::test {

enum Ending : std::uint8_t { not_yet, client_closes, server_closes, both_close, client_goes };

/// Starts each request. The answer is the request with the rest inverted.
struct Heading {
    std::uint64_t conversation = 0;
    std::uint32_t sequence = 0;
    std::uint32_t ending = not_yet;
    std::uint32_t crc = 0;  ///< Of the rest.
    std::uint32_t block_crc = 0;
    std::array<std::byte, 16> block{};  ///< A RemoteBuffer, or zeros.
};

namespace {

constexpr std::uint32_t largest_request = 1024;
constexpr std::uint32_t longest_burst = 4;
/// For what may take a lossy network several resends, or wait behind thousands of other connections.
constexpr std::chrono::seconds long_patience{100};

std::uint32_t crc_of(std::span<const std::byte> bytes) {
    return static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

// These two work a word at a time, since tests are compiled without optimization.
void scramble(std::span<std::byte> bytes, std::uint64_t state) {
    std::byte* const data = bytes.data();
    for (std::size_t at = 0, size = bytes.size(); at < size; at += sizeof state) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        std::memcpy(data + at, &state, size - at < sizeof state ? size - at : sizeof state);
    }
}

void invert(std::span<std::byte> bytes) {
    auto* data = reinterpret_cast<unsigned char*>(bytes.data());
    const unsigned char* const end = data + bytes.size();
    for (std::uint64_t word = 0; end - data >= 8; data += 8) {
        std::memcpy(&word, data, 8);
        word = ~word;
        std::memcpy(data, &word, 8);
    }
    for (; data != end; ++data) *data ^= 0xFFU;
}

template <class T>
T leading(std::span<const std::byte> bytes) {
    T value{};
    if (!bytes.empty()) std::memcpy(static_cast<void*>(&value), bytes.data(), std::min(sizeof value, bytes.size()));
    return value;
}

Error damage(std::uint64_t conversation, std::uint32_t sequence, std::string_view what) {
    Error error(Errc::protocol_error, concat("check request ", sequence, " of conversation ", conversation), what);
    ADD_FAILURE() << error.message();
    return error;
}

Result<Heading> check_request(std::span<const std::byte> request, std::uint64_t conversation, std::uint32_t sequence,
                              Tally& tally) {
    if (request.size() < sizeof(Heading)) return damage(conversation, sequence, "it is too short");
    const auto heading = leading<Heading>(request);
    if (heading.conversation != conversation || heading.sequence != sequence) {
        return damage(conversation, sequence, concat("it is ", heading.sequence, " of ", heading.conversation));
    }
    if (heading.crc != crc_of(request.subspan(sizeof heading))) return damage(conversation, sequence, "bad checksum");
    tally += {heading.ending != not_yet ? 1U : 0U, 1, request.size(), heading.crc};
    return heading;
}

Task<Result<>> see_peer_close(Connection& connection) {
    const Result<Message> more = co_await connection.receive(long_patience);
    EXPECT_FALSE(more) << "a message came after the last";
    if (!more && more.error().code() != Errc::disconnected) co_return more.error();
    co_return Result<>();
}

Task<Result<>> invert_block(Connection& connection, Heading heading, Tally& tally) {
    const RemoteBuffer remote = RemoteBuffer::decode(heading.block).value();
    const Result<Buffer> copy = connection.domain().allocate(remote.size);
    RDMX_CO_TRY(copy);
    RDMX_CO_TRY(co_await connection.read(*copy, remote, long_patience));
    if (crc_of(copy->bytes()) != heading.block_crc) {
        co_return damage(heading.conversation, heading.sequence, "the block that was read has a bad checksum");
    }
    tally += {.bytes = copy->size(), .checksum = heading.block_crc};
    invert(copy->bytes());
    co_return co_await connection.write(*copy, remote, long_patience);
}

Task<Result<>> answer_requests(Connection& connection, std::uint64_t number, Tally& tally) {
    for (std::uint32_t sequence = 0;; ++sequence) {
        const Result<Message> request = co_await connection.receive();
        RDMX_CO_TRY(request);
        const Result<Heading> heading = check_request(request->bytes(), number, sequence, tally);
        RDMX_CO_TRY(heading);
        if (heading->block != Heading().block) RDMX_CO_TRY(co_await invert_block(connection, *heading, tally));
        invert(request->bytes().subspan(sizeof(Heading)));
        const Result<> sent = co_await connection.send(request->view(), long_patience);
        // A client that has its last answer need not stay to acknowledge it.
        if (!sent && (heading->ending == not_yet || sent.error().code() != Errc::disconnected)) co_return sent;
        if (heading->ending == server_closes || heading->ending == both_close) {
            co_return co_await connection.close(long_patience);
        }
        if (heading->ending != not_yet) co_return co_await see_peer_close(connection);
    }
}

Task<> take_turns(std::uint32_t& next, std::uint32_t count, const std::function<Task<Result<>>(std::uint32_t)>& step,
                  Result<>& outcome) {
    while (outcome && next < count) {
        const Result<> stepped = co_await step(next++);
        if (outcome) outcome = stepped;
        note_progress();
    }
}

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
    conversations += other.conversations;
    requests += other.requests;
    bytes += other.bytes;
    checksum += other.checksum;
    return *this;
}

std::string to_string(const Tally& tally) {
    return concat(tally.conversations, " connections, ", tally.requests, " requests, ", tally.bytes,
                  " bytes, checksum ", hex(tally.checksum));
}

ConnectionOptions lean_options() {
    return {.timeout = long_patience,
            .max_message_size = largest_request,
            .send_depth = longest_burst - 1,
            .receive_depth = longest_burst};
}

Task<Result<>> Conversation::open(Loop& loop, Address server, ConnectionOptions options) {
    options.private_data = std::as_bytes(std::span(&number_, 1));
    Result<Connection> connection = co_await connect(loop, server, options);
    RDMX_CO_TRY(connection);
    connection_ = std::move(*connection);
    if (leading<std::uint64_t>(connection_.private_data()) != number_) co_return damage(number_, 0, "wrong acceptance");
    co_return Result<>();
}

Task<Result<>> Conversation::ask(std::uint32_t count, const Buffer* block, std::uint8_t ending) {
    const std::uint32_t block_crc = block != nullptr ? crc_of(block->bytes()) : 0;
    std::vector<Pending<>> sends;
    for (std::uint32_t i = 0; i < count; ++i) {
        Bytes request(std::min<std::size_t>(sizeof(Heading) - 1 + dice_.magnitude(10), largest_request));
        const std::span<std::byte> rest = std::span(request).subspan(sizeof(Heading));
        scramble(rest, dice_.next());
        Heading heading{number_, asked_ + i, ending, crc_of(rest), block_crc};
        if (block != nullptr && i == 0) heading.block = block->remote().encode();
        std::memcpy(request.data(), &heading, sizeof heading);
        sends.push_back(connection_.send(request, long_patience));
    }
    for (Pending<>& send : sends) {
        // The answer proves that it arrived, and a server that has answered the last may close before it acknowledges.
        const Result<> sent = co_await send;
        if (!sent && (ending == not_yet || sent.error().code() != Errc::disconnected)) co_return sent;
    }
    for (std::uint32_t i = 0; i < count; ++i) {
        const Result<Message> reply = co_await connection_.receive(long_patience);
        RDMX_CO_TRY(reply);
        invert(reply->bytes().subspan(std::min(sizeof(Heading), reply->bytes().size())));
        RDMX_CO_TRY(check_request(reply->bytes(), number_, asked_++, *tally_));
    }
    if (block == nullptr) co_return Result<>();
    invert(block->bytes());
    if (crc_of(block->bytes()) != block_crc) co_return damage(number_, asked_, "the block was not written back");
    *tally_ += {.bytes = block->size(), .checksum = block_crc};
    co_return Result<>();
}

Task<Result<>> Conversation::exchange(bool with_block) {
    const std::uint32_t count = 1 + dice_.below(longest_burst);
    if (!with_block) co_return co_await ask(count, nullptr, not_yet);
    const Result<Buffer> block =
        connection_.domain().allocate(dice_.magnitude(17), Access::remote_read | Access::remote_write);
    RDMX_CO_TRY(block);
    scramble(block->bytes(), dice_.next());
    co_return co_await ask(count, &*block, not_yet);
}

Task<Result<>> Conversation::finish(Parting parting) {
    const auto ending =
        static_cast<Ending>(client_closes + dice_.below(parting == Parting::any_way ? client_goes : both_close));
    RDMX_CO_TRY(co_await ask(1, nullptr, ending));
    if (ending == server_closes) RDMX_CO_TRY(co_await see_peer_close(connection_));
    if (ending != client_goes) RDMX_CO_TRY(co_await connection_.close(long_patience));
    connection_ = {};
    co_return Result<>();
}

Task<Result<>> Conversation::hold(Loop& loop, Address server, ConnectionOptions options, Parting parting) {
    if (dice_.below(8) == 0) options.receive_mode = ReceiveMode::shared;
    RDMX_CO_TRY(co_await open(loop, server, options));
    for (std::uint32_t left = dice_.below(3); left != 0; --left) RDMX_CO_TRY(co_await exchange(dice_.below(4) == 0));
    co_return co_await finish(parting);
}

Task<Result<>> converse(Loop& loop, Address server, std::uint64_t number, Tally& tally, ConnectionOptions options,
                        Parting parting) {
    Conversation conversation(number, tally);
    co_return co_await conversation.hold(loop, server, options, parting);
}

void Ledger::begin(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    std::uint64_t& bits = begun_[number / 64];
    const std::uint64_t bit = std::uint64_t{1} << (number % 64);
    EXPECT_EQ(bits & bit, 0U) << "conversation " << number << " was requested twice";
    bits |= bit;
    ++open_;
}

void Ledger::end(const Tally& tally, const Result<>& outcome) {
    const std::lock_guard lock(mutex_);
    total_ += tally;
    if (!outcome) failures_.push_back(outcome.error());
    --open_;
}

Tally Ledger::total() const {
    const std::lock_guard lock(mutex_);
    return total_;
}

std::vector<Error> Ledger::failures() const {
    const std::lock_guard lock(mutex_);
    return failures_;
}

Task<> answer(Loop& loop, IncomingConnection request, Ledger& ledger, ConnectionOptions options) {
    const auto number = leading<std::uint64_t>(request.private_data());
    ledger.begin(number);
    options.private_data = std::as_bytes(std::span(&number, 1));
    if (number % 8 == 7) options.receive_mode = ReceiveMode::shared;
    Tally tally;
    Result<> outcome;
    if (Result<Connection> connection = request.accept(loop, options)) {
        outcome = co_await answer_requests(*connection, number, tally);
    } else {
        outcome = connection.error();
    }
    request = {};
    ledger.end(tally, outcome);
}

Task<> answer_all(Listener& listener, std::vector<Loop*> loops, Ledger& ledger, ConnectionOptions options) {
    for (std::size_t turn = 0;; ++turn) {
        Loop& loop = *loops[turn % loops.size()];
        loop.spawn(answer(loop, (co_await listener.next_request()).value(), ledger, options));
    }
}

Server::Server(std::size_t thread_count, const Address& local, const ConnectionOptions& options)
    : loops_(thread_count) {
    const Context context = open_context();
    std::vector<Loop*> all;
    all.reserve(loops_.size());
    for (Loop& loop : loops_) all.push_back(&(loop = Loop::create(context).value()));
    listener_ = Listener::listen(loops_[0], local).value();
    address_ = listener_.local_address();
    loops_[0].spawn(answer_all(listener_, all, ledger, options));
    for (Loop& loop : loops_) {
        threads_.emplace_back([&loop](const std::stop_token& stop) { EXPECT_TRUE(succeeds(loop.run(stop))); });
    }
}

::testing::AssertionResult Server::saw(const Tally& sent) const {
    for (auto waited = patience; !eventually([this] { return ledger.open() == 0; }); waited += patience) {
        if (waited >= long_patience) return ::testing::AssertionFailure() << ledger.open() << " are still open";
    }
    if (const std::vector<Error> failures = ledger.failures(); !failures.empty()) {
        return ::testing::AssertionFailure() << failures.size() << " failed, the first with " << failures[0].message();
    }
    if (ledger.total() == sent) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "it saw " << to_string(ledger.total()) << ", not " << to_string(sent);
}

Result<> run_each(Loop& loop, std::uint32_t count, std::uint32_t at_once,
                  const std::function<Task<Result<>>(std::uint32_t)>& step) {
    std::uint32_t next = 0;
    Result<> outcome;
    std::vector<Task<>> workers(at_once);
    for (Task<>& worker : workers) worker = take_turns(next, count, step, outcome);
    loop.run(when_all(std::move(workers)));
    return outcome;
}

}  // namespace rdmx::test
