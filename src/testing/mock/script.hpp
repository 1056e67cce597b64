#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <rdmx/testing/mock_command.hpp>
#include <rdmx/testing/mock_traffic.hpp>

namespace rdmx::testing::mock {

/// Throws for a fault in the test.
[[noreturn]] void misuse(std::string_view operation, std::string_view cause);

/// The record at `offset`; what lies beyond the bytes reads as zero.
template <class T>
T load(std::span<const std::byte> bytes, std::size_t offset = 0) noexcept {
    T value{};
    if (offset < bytes.size()) std::memcpy(&value, &bytes[offset], std::min(sizeof(T), bytes.size() - offset));
    return value;
}

template <class T>
std::vector<std::byte> bytes_of(const T& value) {
    std::vector<std::byte> bytes(sizeof value);
    std::memcpy(bytes.data(), &value, sizeof value);
    return bytes;
}

/// One command on its way through the mock.
struct Call : RecordedCommand {
    /// Of both the connection manager's and the verbs' commands.
    static constexpr std::size_t header_size = 8;

    template <class Request>
    [[nodiscard]] Request request() const noexcept {
        return load<Request>(bytes, header_size);
    }

    /// Appends to the reply, without padding; returns 0, for a handler to return.
    template <class Reply>
    int respond(const Reply& part) {
        const std::vector<std::byte> more = bytes_of(part);
        reply.insert(reply.end(), more.begin(), more.end());
        return 0;
    }

    std::uint64_t response = 0;  ///< The caller's address for the reply.
    std::size_t room = 0;
};

/// A MockEvent that owns its private data.
class KeptEvent {
public:
    explicit KeptEvent(const MockEvent& event)
        : event_(event), data_(event.peer.private_data.begin(), event.peer.private_data.end()) {}

    /// A view of this object.
    [[nodiscard]] MockEvent get() const {
        MockEvent event = event_;
        event.peer.private_data = data_;
        return event;
    }

private:
    MockEvent event_;
    std::vector<std::byte> data_;
};

/// The scripts of one sort.
template <class Action>
class Rules {
public:
    void add(Command command, When when, Action action) {
        if (when.times != 0) rules_.push_back({command, when, std::move(action)});
    }

    /// Counts one occurrence of the command, and gives the oldest script that is due.
    std::optional<Action> take(Command command) {
        std::optional<Action> due;
        for (Rule& rule : rules_) {
            if (rule.command != command) continue;
            if (rule.when.after > 0) {
                --rule.when.after;
            } else if (!due) {
                --rule.when.times;
                due.emplace(rule.action);
            }
        }
        std::erase_if(rules_, [](const Rule& rule) { return rule.when.times == 0; });
        return due;
    }

private:
    struct Rule {
        Command command;
        When when;
        Action action;
    };

    std::vector<Rule> rules_;
};

struct Script {
    Rules<std::function<void()>> actions;
    Rules<int> failures;
    Rules<std::optional<KeptEvent>> sequels;  ///< No event: withheld.
    Rules<std::function<void(std::vector<std::byte>&)>> edits;
    Rules<std::size_t> lengths;
};

}  // namespace rdmx::testing::mock
