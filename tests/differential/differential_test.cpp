// The embedded device and rxe, or on iWARP siw, get the same random commands, and must answer alike. What differs on
// purpose is listed in docs/devices.md, and the players steer round it.
//
// RDMX_TEST_SEEDS=FIRST-LAST chooses other seeds. RDMX_TEST_PATIENCE is how many seconds the kernel may take to agree.

#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "differential/player.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

std::string setting(const char* name, const char* fallback) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing changes it.
    return value != nullptr ? value : fallback;
}

/// The embedded device has finished a command's work when that returns, and the kernel some time after.
std::string observe_until(Player& player, const std::string& expected) {
    const auto deadline = Clock::now() + std::chrono::seconds(std::stoi(setting("RDMX_TEST_PATIENCE", "20")));
    std::string seen = player.observe();
    for (auto pause = 100us; seen != expected && Clock::now() < deadline; seen = player.observe()) {
        std::this_thread::sleep_for(pause);
        pause = std::min<std::chrono::microseconds>(2 * pause, 20ms);
    }
    return seen;
}

/// Appends to the transcript, and returns false at the first difference.
bool play(Player& embedded, Player& kernel, int steps, std::string& transcript) {
    const auto agree = [&transcript](const std::string& ours, const std::string& theirs) {
        if (ours != theirs) transcript += concat("embedded: ", ours, "\nkernel:   ", theirs, '\n');
        return ours == theirs;
    };
    std::string seen;
    for (int i = 0; i < steps; ++i) {
        const std::string command = embedded.step();
        if (!agree(command, kernel.step())) return false;
        transcript += concat("  ", command, '\n');
        const std::string before = std::exchange(seen, embedded.observe());
        if (!agree(seen, observe_until(kernel, seen))) return false;
        if (seen != before) transcript += concat("      ", seen, '\n');
    }
    return true;
}

/// `milestones` must appear in some transcript, which shows that the sequences get somewhere.
void compare(MakePlayer make, int steps, std::initializer_list<const char*> milestones,
             Transport transport = Transport::roce) {
    const Context embedded =
        Context::open({.backend = Backend::embedded, .fabric = "differential", .transport = transport}).value();
    const Context kernel = Context::open({.backend = Backend::kernel}).value();
    const auto platform = [](const Context& context) -> discovery::Platform& {
        return detail::Internal::peek<ContextImpl>(context)->platform();
    };
    ASSERT_EQ(platform(kernel).devices().value().at(0).driver,
              transport == Transport::iwarp ? discovery::Driver::siw : discovery::Driver::rxe);

    const std::string usual_seeds = "1-8";
    const std::string seeds = setting("RDMX_TEST_SEEDS", usual_seeds.c_str());
    const std::uint64_t first = std::stoull(seeds);
    const std::uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
    ASSERT_LE(first, last) << "RDMX_TEST_SEEDS is FIRST-LAST, or one seed";
    std::string all;
    for (std::uint64_t seed = first; seed <= last; ++seed) {
        std::string transcript;
        if (!play(*make(platform(embedded), seed), *make(platform(kernel), seed), steps, transcript)) {
            ADD_FAILURE() << "RDMX_TEST_SEEDS=" << seed << " differs at its last step:\n" << transcript;
        }
        if (seeds == usual_seeds) all += transcript;
    }
    for (const char* milestone : milestones) {
        EXPECT_TRUE(seeds != usual_seeds || all.find(milestone) != std::string::npos) << "no seed gave " << milestone;
    }
}

TEST(Differential, ConnectionManager) {
    compare(make_cm_player, 70,
            {"CONNECT_RESPONSE", "ESTABLISHED", "DISCONNECTED", "REJECTED", "UNREACHABLE", "EADDR"});
}

TEST(Differential, Objects) { compare(make_object_player, 70, {"EBUSY", "EINVAL", "=ready_to_send", "=drained"}); }

TEST(Differential, Traffic) {
    compare(make_traffic_player, 50, {"success", "flushed", "remote_access_error", "receiver_not_ready", "notified"});
}

TEST(DifferentialIwarp, Connections) {
    compare(
        make_iwarp_player, 60,
        {"ESTABLISHED", "REJECTED", "closed port", "with no receive", "forbidden", "kind 2", "drain", "DISCONNECTED"},
        Transport::iwarp);
}

}  // namespace

std::string answer_of(int error) {
    const char* name = error == 0 ? "ok" : strerrorname_np(error);
    return name != nullptr ? concat(" -> ", name) : concat(" -> errno ", error);
}

std::string digest_of(std::span<const std::byte> bytes) {
    return hex(std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) & 0xFFFFFFU);
}

}  // namespace rdmx::test
