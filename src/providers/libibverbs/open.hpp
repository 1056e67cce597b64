#pragma once

#include "verbs/provider_chooser.hpp"

#if __has_include(<infiniband/verbs.h>) && !defined(RDMX_WITHOUT_LIBIBVERBS)
#define RDMX_WITH_LIBIBVERBS
#endif

/// Drives any device that rdma-core has a provider for. In a build without its headers, each call says so.
namespace rdmx::provider::libibverbs {

/// `file` is what the dynamic loader is asked for.
Result<Opened> open(const discovery::DeviceRecord& device, const char* file = "libibverbs.so.1");
/// Through rdmx's own libibverbs.so.1, which drives the platform's device as a vendor's provider would.
Result<Opened> open_embedded(discovery::Platform& platform, const discovery::DeviceRecord& device);

/// The context is never closed, and its asynchronous events are left for the application to read.
Result<Opened> borrow(ibv_context* context);

}  // namespace rdmx::provider::libibverbs
