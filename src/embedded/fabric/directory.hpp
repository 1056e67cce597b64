#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "embedded/fabric/fabric.hpp"

namespace rdmx::embedded {

/// Tells the fabric, for as long as it lasts, that this node takes what is sent under a key.
class Listing {
public:
    static Result<Listing> create(Fabric& fabric, std::string_view key);
    Listing(Listing&& other) noexcept : fabric_(other.fabric_), publication_(std::exchange(other.publication_, -1)) {}
    Listing& operator=(Listing&&) = delete;
    ~Listing() { fabric_.withdraw(publication_); }

private:
    Listing(Fabric& fabric, int publication) noexcept : fabric_(fabric), publication_(publication) {}

    Fabric& fabric_;
    int publication_;
};

/// The nodes that are listed under a key, this one included. It asks the kernel each time, so it is never out of date.
Result<std::vector<std::uint32_t>> listed_nodes(const Fabric& fabric, std::string_view key);

}  // namespace rdmx::embedded
