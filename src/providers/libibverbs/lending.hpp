#pragma once

#include <string_view>

#include "discovery/platform.hpp"
#include "embedded/node.hpp"

struct ibv_context;

/// How a context lends its embedded device to rdmx's own libibverbs.so.1, which holds another copy of this library.
namespace rdmx::provider::libibverbs {

/// The project's version.
const char* release() noexcept;

/// The two copies work on each other's objects, so they must agree on all of this.
struct Build {
    const char* version = release();
    std::size_t node_size = sizeof(rdmx::embedded::Node);
    std::size_t queue_pair_size = sizeof(rdmx::embedded::QueuePair);

    friend bool operator==(const Build& left, const Build& right) noexcept {
        return std::string_view(left.version) == right.version && left.node_size == right.node_size &&
               left.queue_pair_size == right.queue_pair_size;
    }
};

/// As ibv_open_device(), and fails with ELIBBAD for another build. The platform must outlast ibv_close_device().
extern "C" ibv_context* rdmx_open_lent_device(const Build* build, discovery::Platform* platform,
                                              const discovery::DeviceRecord* record);

}  // namespace rdmx::provider::libibverbs
