// A connection's whole life, with descriptors, memory or one command failing at each point in turn.

#include <linux/capability.h>
#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"
#include "base/try.hpp"
#include "embedded/peer.hpp"
#include "stress/conversation.hpp"
#include "stress/footprint.hpp"
#include "stress/gatekeeper.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

using Shortage = StressTest;
using testing::Command;

enum class Role : std::uint8_t { client, server };
using Opener = std::function<Result<Context>(Role)>;

Result<Context> open_plainly(Role /*role*/) { return Context::open(stress_options()); }

Task<Result<>> live_fully(Loop& loop, Address server, std::uint64_t number, ConnectionOptions options) {
    Tally tally;
    Conversation conversation(number, tally);
    RDMX_CO_TRY(co_await conversation.open(loop, server, options));
    RDMX_CO_TRY(co_await conversation.exchange(true));
    co_return co_await conversation.finish();
}

/// A client and a server with a context each, driven by this thread. What one attempt has built serves the next.
class Rig {
public:
    explicit Rig(Opener opener = open_plainly) : opener_(std::move(opener)) {}

    /// Every error that either side met in one conversation. A starved peer may be silent, hence the timeout.
    std::vector<Error> attempt(std::chrono::milliseconds timeout = patience) {
        note_progress();
        if (const Result<> built = build(); !built) return {built.error()};
        ConnectionOptions options = lean_options();
        options.timeout = timeout;
        options.receive_mode = ReceiveMode::shared;
        const std::size_t earlier = ledger_.failures().size();
        std::vector<Error> errors;
        Task<Result<>> life = live_fully(client_, listener_.local_address(), attempts_++, options);
        life.start();
        std::array<pollfd, 2> watched{{{client_.fd(), POLLIN, 0}, {server_.fd(), POLLIN, 0}}};
        while (!life.ready() || ledger_.open() != 0) {
            if (poll(watched.data(), watched.size(), std::chrono::milliseconds(patience).count()) <= 0) {
                throw std::runtime_error(concat("the ", life.ready() ? "server" : "client", " waits for nothing"));
            }
            for (Loop* loop : {&client_, &server_}) {
                if (const Result<> stepped = loop->step(); !stepped) errors.push_back(stepped.error());
            }
        }
        if (const Result<> outcome = client_.run(std::move(life)); !outcome) errors.push_back(outcome.error());
        const std::vector<Error> failures = ledger_.failures();
        errors.insert(errors.end(), failures.begin() + static_cast<std::ptrdiff_t>(earlier), failures.end());
        return errors;
    }

    /// For EXPECT_TRUE. The server may first meet the request of a client that has given up, so it gets two tries.
    ::testing::AssertionResult recovers() {
        if (attempt().empty()) return ::testing::AssertionSuccess();
        const std::vector<Error> errors = attempt();
        return errors.empty() ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << errors[0].message();
    }

private:
    Result<> build() {
        for (const auto& [loop, role] : {std::pair(&server_, Role::server), std::pair(&client_, Role::client)}) {
            if (*loop) continue;
            RDMX_ASSIGN(const Context context, opener_(role));
            RDMX_ASSIGN(*loop, Loop::create(context, {.shared_receive_depth = 8}));
        }
        if (listener_) return {};
        RDMX_ASSIGN(listener_, Listener::listen(server_, device_address()));
        server_.spawn(answer_all(listener_, {&server_}, ledger_));
        return {};
    }

    Opener opener_;
    Ledger ledger_;
    Listener listener_;
    Loop server_;
    Loop client_;
    std::uint64_t attempts_ = 0;
};

std::chrono::milliseconds short_timeout() { return std::chrono::milliseconds(on_kernel() ? 3000 : 300); }

std::string messages_of(const std::vector<Error>& errors) {
    std::string all;
    for (const Error& error : errors) all += concat("\n  ", to_string(error.code()), ": ", error.message());
    return all;
}

/// For EXPECT_TRUE: one of the errors says what ran out. The others may be its consequences.
::testing::AssertionResult one_names(const std::vector<Error>& errors, std::string_view phrase) {
    for (const Error& error : errors) {
        if (fails(error, Errc::out_of_resources, {phrase})) return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "none is out_of_resources with \"" << phrase << '"' << messages_of(errors);
}

class SoftLimit {
public:
    SoftLimit(int resource, rlim_t most) : resource_(resource) {
        getrlimit(resource, &usual_);
        const rlimit lowered{most, usual_.rlim_max};
        if (setrlimit(resource, &lowered) != 0) throw std::runtime_error("cannot lower a limit");
    }
    SoftLimit(const SoftLimit&) = delete;
    SoftLimit& operator=(const SoftLimit&) = delete;
    ~SoftLimit() { setrlimit(resource_, &usual_); }

private:
    int resource_;
    rlimit usual_{};
};

/// Raises a limit from `in_use` by `step` at a time, until a conversation fits.
void sweep(int resource, const std::function<rlim_t()>& in_use, rlim_t step, std::string_view phrase) {
    const Footprint before = footprint();
    std::uint32_t refusals = 0;
    for (rlim_t room = 0; !::testing::Test::HasFailure(); room += step, ++refusals) {
        SCOPED_TRACE(concat("with room for ", room));
        Rig rig;
        std::vector<Error> errors;
        {
            const SoftLimit limit(resource, in_use() + room);
            errors = rig.attempt(short_timeout());
        }
        if (errors.empty()) break;
        // An embedded device with no room for a new peer keeps it waiting, and has no caller to tell.
        if (on_kernel() || !fails(errors[0], Errc::timed_out, {"no answer"})) {
            EXPECT_TRUE(one_names(errors, phrase));
        }
        EXPECT_TRUE(rig.recovers());
    }
    EXPECT_GT(refusals, 1U);
    EXPECT_TRUE(returns_to(before));
    report(concat(refusals, " limits were too low"));
}

TEST_F(Shortage, OfDescriptorsIsNamedAndPasses) {
    // The listing counts itself, `.` and `..`.
    sweep(RLIMIT_NOFILE, [] { return open_descriptors() - 3; }, on_kernel() ? amount({0, 0, 5, 1}) : 1, "ulimit -n");
}

#ifndef RDMX_TEST_SANITIZED  // A sanitizer cannot live within a limit on its address space.
TEST_F(Shortage, OfAddressSpaceIsNamedAndPasses) {
    // Only mappings are to fail, so the heap grows beforehand and is kept from shrinking.
    auto reserve = std::make_unique_for_overwrite<std::byte[]>(64U << 20U);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
    reserve.reset();
    const auto in_use = [] {
        rlim_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        return pages * static_cast<rlim_t>(sysconf(_SC_PAGESIZE));
    };
    sweep(RLIMIT_AS, in_use, amount({256, 16, 64, 4}) << 10U, "ulimit -v");
}

TEST_F(Shortage, OfRoomForAThreadIsNamedOrWorkedAround) {
    EXPECT_TRUE(passes_in_child([] {
        Loop loop = Loop::create(open_context()).value();
        pthread_attr_t impossible{};
        pthread_attr_init(&impossible);
        pthread_attr_setstacksize(&impossible, std::size_t{1} << 60U);
        pthread_setattr_default_np(&impossible);
        pthread_attr_destroy(&impossible);
        EXPECT_TRUE(succeeds(cm::NameLookup::start(loop.context(), "localhost:1")->get(patience)));
        EXPECT_TRUE(fails(Context::open({.backend = Backend::embedded, .fabric = stress_options().fabric}),
                          Errc::out_of_resources, {"ulimit -u"}));
    }));
}
#endif

using GuestShortage = StressTest;

TEST_F(GuestShortage, OfLockedMemoryIsNamedAndPasses) {
    Peer unprivileged([](const Wire& wire) {
        __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
        std::array<__user_cap_data_struct, 2> none{};
        ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
        sweep(RLIMIT_MEMLOCK, [] { return rlim_t{0}; }, amount({0, 0, 12, 4}) << 10U, "ulimit -l");
        wire.tell();
    });
    unprivileged.hear();
    EXPECT_TRUE(unprivileged.passes());
}

/// A command of one side, and how many of its kind came before it.
using Occurrence = std::tuple<Role, Command, std::uint32_t>;

class CommandWatch {
public:
    /// It must outlive the rig.
    Opener opener() {
        return [this](Role role) -> Result<Context> {
            RDMX_ASSIGN(Context real, open_plainly(role));
            return behind([this, role](Command command, auto /*bytes*/) { return pass(role, command); },
                          std::move(real));
        };
    }

    std::optional<Occurrence> doomed;  ///< Until it has failed.
    std::vector<Occurrence> seen;

private:
    int pass(Role role, Command command) {
        seen.emplace_back(role, command, counts_[{role, command}]++);
        if (seen.back() != doomed) return 0;
        doomed.reset();
        return ENOMEM;
    }

    std::map<std::pair<Role, Command>, std::uint32_t> counts_;
};

TEST_F(Shortage, EachCommandOfALifeFailsInTurn) {
    const Footprint before = footprint();
    CommandWatch undisturbed;
    ASSERT_EQ(messages_of(Rig(undisturbed.opener()).attempt()), "");
    std::vector<Occurrence> chosen = undisturbed.seen;
    // Memory that the device would not let go of is kept for good, as FailingDevice in the unit tests shows.
    std::erase_if(chosen, [](const Occurrence& one) { return std::get<Command>(one) == Command::dereg_mr; });
    Dice dice(0);
    for (std::size_t i = chosen.size(); i > 1; --i) std::swap(chosen[i - 1], chosen[dice.below(i)]);
    chosen.resize(std::min<std::size_t>(chosen.size(), amount({1000, 1000, 10, 1000})));

    std::uint32_t failed = 0;
    std::uint32_t reported = 0;
    for (const Occurrence& occurrence : chosen) {
        const auto& [role, command, earlier] = occurrence;
        SCOPED_TRACE(concat(role == Role::client ? "the client's " : "the server's ", to_string(command), " (",
                            static_cast<unsigned>(command), "), after ", earlier));
        CommandWatch watch;
        watch.doomed = occurrence;
        {
            Rig rig(watch.opener());
            // Some failures can be worked around, or leave nobody to tell.
            if (const std::vector<Error> errors = rig.attempt(short_timeout()); !errors.empty()) {
                ++reported;
                EXPECT_TRUE(one_names(errors, "errno 12"));
                EXPECT_TRUE(rig.recovers());
            }
        }
        // How often events are asked for depends on timing.
        if (!watch.doomed) ++failed;
        ASSERT_TRUE(returns_to(before));
    }
    EXPECT_GT(failed, chosen.size() / 2);
    EXPECT_GT(reported, 0U);
    report(concat(failed, " of a life's ", undisturbed.seen.size(), " commands were failed, and ", reported,
                  " of those gave an error"));
}

}  // namespace
}  // namespace rdmx::test
