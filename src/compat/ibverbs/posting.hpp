#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

/// Requests go to the device as they are, but for the pointers in them: it takes numbers in their place.
namespace rdmx::compat::ibverbs {

/// For `wr.ud.ah`. Null gives one that the device refuses.
inline ibv_ah* number_of(const ibv_ah* handle) noexcept {
    return reinterpret_cast<ibv_ah*>(handle != nullptr ? std::uintptr_t{handle->handle} + 1 : 0);
}

/// For `bind_mw`.
inline void describe_binding(ibv_send_wr& request, const ibv_mw& window, std::uint32_t new_key,
                             ibv_mw_bind_info part) noexcept {
    part.mr = reinterpret_cast<ibv_mr*>(std::uintptr_t{part.mr != nullptr ? part.mr->lkey : 0});
    request.bind_mw = {reinterpret_cast<ibv_mw*>(std::uintptr_t{window.rkey}), new_key, part};
}

}  // namespace rdmx::compat::ibverbs
