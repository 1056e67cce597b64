#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "base/logger.hpp"
#include "embedded/faults/plan.hpp"
#include "embedded/node.hpp"

namespace rdmx::embedded {

/// Carries out a node's fault rules. Every call needs the node's lock. A node with no faults has no injector, so that
/// it pays one test of a pointer.
class Injector {
public:
    /// What an effect is aimed at. Where that is unset, it goes to every id or every queue.
    struct Subject {
        std::optional<std::uint64_t> id{};  ///< A CmId::name.
        std::optional<std::uint32_t> queue_pair{};
    };

    Injector(Node& node, std::uint64_t seed, const Logger& logger);
    Injector(const Injector&) = delete;
    Injector& operator=(const Injector&) = delete;
    ~Injector();

    /// The rule has passed check_rule().
    void add(const FaultRule& rule);
    /// Sets off the rules that wait for no command or event.
    void start();
    /// Carries out an effect that follows() at once.
    void apply(const Effect& effect, const Subject& subject);
    [[nodiscard]] const CmId* find_id(std::uint64_t uid) const;
    [[nodiscard]] std::size_t strikes() const noexcept { return strikes_; }

    // The device's calls.

    /// 0, or the errno in place of the command. It may let go of the lock for a while.
    int before(CommandName command);
    /// What the running command is about.
    void concerns(const Subject& subject) noexcept { subject_ = subject; }
    void after(CommandName command, int error);
    /// The library is reading this event.
    void on_event(rdma_ucm_event_resp& record);
    /// These return true if the device must do no more with the message or the packet.
    bool intercept_outgoing(std::uint32_t peer, const Handshake& message);
    bool intercept_incoming(std::uint32_t peer, const Handshake& message);
    bool intercept(const Packet& packet);

private:
    struct Armed {
        FaultRule rule;
        std::uint64_t random;  // Its own sequence, so that no other rule or thread changes its choices.
    };

    /// Counts the occasion for each rule of the one sort, and returns the effects that are due, oldest first.
    std::vector<Effect> strike(const Occasion& occasion, bool following);
    void follow(const Occasion& occasion, const Subject& subject);
    void schedule(Clock::duration wait, std::function<void()> action);
    void catch_up();

    bool intercept_step(std::uint32_t peer, const Handshake& message, bool outgoing);
    void pass(std::uint32_t peer, const Handshake& message, bool outgoing, Clock::duration wait = {});
    void deliver_event(CmId& id, const Effect& effect);
    void deliver_async(AsyncEventKind kind, std::optional<std::uint32_t> queue_pair);

    Node& node_;
    Logger logger_;
    std::uint64_t seeds_;
    std::vector<Armed> rules_;
    std::size_t strikes_ = 0;
    std::uint32_t strangers_ = 0;
    Subject subject_;
    // Effects wait here at least until the device has finished the step that set them off.
    std::multimap<Clock::time_point, std::function<void()>> agenda_;
    Alarm alarm_;
};

}  // namespace rdmx::embedded
