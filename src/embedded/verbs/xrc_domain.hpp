#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "embedded/fabric/fabric.hpp"
#include "embedded/verbs/queue_pair.hpp"

namespace rdmx::embedded {

/// All there is to an XRC target. Whichever node a request or a command reaches acts on it through a local QueuePair.
struct TargetRecord {
    std::uint32_t number;  ///< 0 if the place is free.
    QueuePairState state;
    QueuePairContext context;
};

/// One membership of an XRC domain, whose targets lie in memory that all members map. A member holds a target with a
/// read lock on one byte of that file, so a process that dies lets go of its targets.
class XrcDomain : public Owned {
public:
    static constexpr std::uint32_t most_targets = 4096;

    /// Gives access to the targets, unless a member that has been stopped is in the way for too long.
    class Guard {
    public:
        explicit Guard(const XrcDomain& domain) noexcept;
        Guard(const Guard&) = delete;
        Guard& operator=(const Guard&) = delete;
        ~Guard();
        explicit operator bool() const noexcept { return locked_; }

    private:
        const XrcDomain& domain_;
        bool locked_;
    };

    explicit XrcDomain(Fabric& fabric) : fabric_(fabric) {}
    XrcDomain(const XrcDomain&) = delete;
    XrcDomain& operator=(const XrcDomain&) = delete;
    ~XrcDomain();

    /// With the arguments and the errnos of OPEN_XRCD.
    int open(int fd, std::uint32_t flags);

    // These need a Guard, and deal in places.
    [[nodiscard]] TargetRecord& target(std::uint32_t place) const noexcept;
    [[nodiscard]] std::optional<std::uint32_t> find(std::uint32_t number) const;
    /// The target that is connected to the sender of `request`.
    std::optional<std::uint32_t> target_for(const Packet& request);
    std::optional<std::uint32_t> add(std::uint32_t number);

    /// What the queue pair behind a target's handle has in place of parents.
    Domain no_domain;
    CompletionQueue no_completions{1, nullptr};

private:
    friend class TargetHold;
    struct Shared;

    [[nodiscard]] Shared& shared() const noexcept;
    [[nodiscard]] std::uint32_t places_used() const noexcept;
    [[nodiscard]] bool alive(std::uint32_t place) const;
    int create();
    int map(UniqueFd file);
    bool join(const std::string& member);
    int open_shared(int fd, std::uint32_t flags);

    Fabric& fabric_;
    UniqueFd inode_;  // So that its number is not given to another file.
    UniqueFd file_;
    Mapping memory_;
    std::optional<int> publication_;
    std::map<std::uint32_t, std::uint32_t> holds_;        // How many, by place.
    std::map<std::uint32_t, std::uint32_t> last_places_;  // By initiator.
};

/// Keeps a target alive. Make it under a Guard, and destroy it under none.
class TargetHold {
public:
    TargetHold(XrcDomain& parent, std::uint32_t own_place);
    TargetHold(const TargetHold&) = delete;
    TargetHold& operator=(const TargetHold&) = delete;
    ~TargetHold();

    const Use<XrcDomain> domain;
    const std::uint32_t place;
};

}  // namespace rdmx::embedded
