#pragma once

// The C library's definitions must come before the kernel's, which then stand aside.
#include <netinet/in.h>
// clang-format off
#include <rdma/rdma_user_rxe.h>
// clang-format on

#include <cstddef>

namespace rdmx::provider::rxe {

/// Where the slices of an entry begin. It is not `sizeof`: in C++ the empty union that marks the place takes up room.
template <class Entry>
inline constexpr std::size_t header_size = offsetof(Entry, dma) + offsetof(rxe_dma_info, reserved) + sizeof(__u32);

static_assert(header_size<rxe_send_wqe> == 208 && header_size<rxe_recv_wqe> == 40);

}  // namespace rdmx::provider::rxe
