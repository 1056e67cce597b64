#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "stress/run.hpp"

/// Ends a coroutine with the error of a result that failed.
#define RDMX_CO_TRY(expression) \
    if (const Result<> tried = status_of(expression); !tried) co_return tried

/// The workload. A client sends numbered, checksummed requests and the server answers each; some have the server read a
/// block of the client's and write it back changed. A wrong byte or number fails the test. A lost connection is only an
/// error, which the test judges.
namespace rdmx::test {

template <class T>
Result<> status_of(const Result<T>& result) {
    return result ? Result<>() : result.error();
}

/// What one side has received and checked.
struct Tally {
    std::uint64_t conversations = 0;
    std::uint64_t requests = 0;
    std::uint64_t bytes = 0;
    std::uint64_t checksum = 0;  ///< The sum of the requests' CRCs.

    Tally& operator+=(const Tally& other);
    friend bool operator==(const Tally&, const Tally&) = default;
};

[[nodiscard]] std::string to_string(const Tally& tally);

/// Small queues, so that thousands of connections fit an emulated machine.
[[nodiscard]] ConnectionOptions lean_options();

/// A client that goes without close() tells its server only once, which a lossy network may not deliver.
enum class Parting : bool { any_way, always_closes };

/// The client's end. Its number, which the run must not use again, decides all that it does.
class Conversation {
public:
    Conversation(std::uint64_t number, Tally& tally) : number_(number), dice_(number), tally_(&tally) {}

    Task<Result<>> open(Loop& loop, Address server, ConnectionOptions options = lean_options());
    /// A few requests in flight together, and their answers.
    Task<Result<>> exchange(bool with_block);
    /// A last request, after which the client closes, the server does, both do, or the client just goes.
    Task<Result<>> finish(Parting parting = Parting::any_way);
    /// All of these.
    Task<Result<>> hold(Loop& loop, Address server, ConnectionOptions options, Parting parting);

private:
    Task<Result<>> ask(std::uint32_t count, const Buffer* block, std::uint8_t ending);

    std::uint64_t number_;
    Dice dice_;
    Tally* tally_;
    Connection connection_;
    std::uint32_t asked_ = 0;
};

/// What servers have seen. Thread-safe.
class Ledger {
public:
    /// Fails the test if that conversation has begun before.
    void begin(std::uint64_t number);
    void end(const Tally& tally, const Result<>& outcome);

    [[nodiscard]] std::size_t open() const { return open_; }
    /// Of the conversations that have ended.
    [[nodiscard]] Tally total() const;
    [[nodiscard]] std::vector<Error> failures() const;

private:
    std::atomic<std::size_t> open_{0};
    mutable std::mutex mutex_;
    std::map<std::uint64_t, std::uint64_t>
        begun_;  // A bit for each number, so that a long run does not look like a leak.
    Tally total_;
    std::vector<Error> failures_;
};

/// The server's end of one conversation.
Task<> answer(Loop& loop, IncomingConnection request, Ledger& ledger, ConnectionOptions options = lean_options());
/// Answers every request, each on the next of `loops`.
Task<> answer_all(Listener& listener, std::vector<Loop*> loops, Ledger& ledger,
                  ConnectionOptions options = lean_options());

/// Answers on threads of its own, which share one context.
class Server {
public:
    explicit Server(std::size_t thread_count = 1, const Address& local = device_address(),
                    const ConnectionOptions& options = lean_options());

    [[nodiscard]] Address address() const { return address_; }
    /// For EXPECT_TRUE: every conversation has ended well, and between them they brought exactly this.
    ::testing::AssertionResult saw(const Tally& sent) const;

    Ledger ledger;

private:
    Listener listener_;
    std::vector<Loop> loops_;
    Address address_;
    std::vector<std::jthread> threads_;
};

/// Runs `step` for 0 to `count` - 1, `at_once` at a time. The first error ends the run and is returned.
Result<> run_each(Loop& loop, std::uint32_t count, std::uint32_t at_once,
                  const std::function<Task<Result<>>(std::uint32_t)>& step);

/// One whole conversation.
Task<Result<>> converse(Loop& loop, Address server, std::uint64_t number, Tally& tally,
                        ConnectionOptions options = lean_options(), Parting parting = Parting::any_way);

}  // namespace rdmx::test
