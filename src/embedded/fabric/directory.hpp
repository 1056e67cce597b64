#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <rdmx/base/result.hpp>

#include "base/closed_on_fork.hpp"
#include "base/unique_fd.hpp"

namespace rdmx::embedded {

/// Which nodes hold a port, are in a group or serve a class, without asking any of them. An entry is a read lock on one
/// byte of the network namespace's own file, at an offset that spells it. So it takes no descriptor, ends with its
/// process, and is found without reading the host's table of sockets.
class Directory {
public:
    struct Key {
        std::uint64_t subject = 0;  ///< From Rendezvous::hash().
        std::uint16_t detail = 0;
    };

    Result<> open(std::uint32_t node);

    /// An entry lasts until it has been removed as often as it was added.
    Result<> add(Key key);
    void remove(Key key) noexcept;
    [[nodiscard]] std::uint32_t own_entries(Key key) const noexcept;

    /// The other nodes that have this entry.
    [[nodiscard]] Result<std::vector<std::uint32_t>> others(Key key) const { return others(key, key); }
    /// The same for all from `first` to `last`, which have one subject.
    [[nodiscard]] Result<std::vector<std::uint32_t>> others(Key first, Key last) const;

private:
    UniqueFd file_;
    std::optional<ClosedOnFork> closed_on_fork_;
    std::uint32_t node_ = 0;
    std::map<std::int64_t, std::uint32_t> counts_;
};

/// An entry for as long as this lasts.
class Listing {
public:
    static Result<Listing> create(Directory& directory, Directory::Key key);
    Listing(Listing&& other) noexcept : directory_(std::exchange(other.directory_, nullptr)), key_(other.key_) {}
    Listing& operator=(Listing&&) = delete;
    ~Listing() {
        if (directory_ != nullptr) directory_->remove(key_);
    }

private:
    Listing(Directory& directory, Directory::Key key) noexcept : directory_(&directory), key_(key) {}

    Directory* directory_;
    Directory::Key key_;
};

}  // namespace rdmx::embedded
