#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <random>
#include <span>
#include <string>

#include "base/text.hpp"
#include "discovery/platform.hpp"

namespace rdmx::test {

/// Gives one device the commands that a seed chooses. It works below the library's own checks, and words the answers
/// without the numbers that two devices need not share, such as handles and keys. Two players with one seed choose
/// alike for as long as their devices answer alike.
class Player {
public:
    explicit Player(std::uint64_t seed) : random_(seed) {}
    Player(const Player&) = delete;
    Player& operator=(const Player&) = delete;
    virtual ~Player() = default;

    /// Gives the next command, and returns it with its answer.
    virtual std::string step() = 0;
    /// The events and completions since the step, and the present state. It changes nothing in the device.
    virtual std::string observe() = 0;

protected:
    std::uint32_t below(std::size_t bound) { return static_cast<std::uint32_t>(random_() % bound); }
    bool one_in(std::size_t odds) { return below(odds) == 0; }
    template <class T>
    T any_of(std::initializer_list<T> values) {
        return values.begin()[below(values.size())];
    }

private:
    std::mt19937_64 random_;
};

/// " -> ok", or " -> " and the errno's name.
std::string answer_of(int error);
template <class T>
std::string answer_of(const Result<T>& result) {
    return answer_of(result ? 0 : result.error().system_errno());
}
std::string digest_of(std::span<const std::byte> bytes);

using MakePlayer = std::unique_ptr<Player>(discovery::Platform& platform, std::uint64_t seed);
MakePlayer make_cm_player, make_object_player, make_traffic_player, make_iwarp_player;

}  // namespace rdmx::test
