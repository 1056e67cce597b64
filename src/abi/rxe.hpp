#pragma once

// The C library's definitions must come before the kernel's, which then stand aside.
#include <netinet/in.h>
// clang-format off
#include <rdma/rdma_user_rxe.h>
// clang-format on

#include <array>
#include <cstdint>

/// The entries of rxe's work queues. Their bytes have stayed in place, but the kernel's header renamed and moved fields
/// until Linux 6.1, so they are declared here. A unit test compares them with the system's header.
namespace rdmx::abi::rxe {

/// The last part of either entry. The scatter list, or the inline data, follows it directly.
struct Transfer {
    std::uint32_t length;
    std::uint32_t remaining;
    std::uint32_t current_slice;
    std::uint32_t slice_count;
    std::uint32_t slice_offset;
    std::uint32_t reserved;
};

struct SendEntry {
    std::uint64_t id;
    std::uint32_t slice_count;  ///< Older kernels read this copy.
    std::uint32_t opcode;
    std::uint32_t flags;
    std::uint32_t immediate_or_key;
    union {
        struct {
            std::uint64_t address;
            std::uint32_t key;
        } memory;
        struct {
            std::uint64_t address, compare_or_add, swap;
            std::uint32_t key;
        } atomic;
        struct {
            std::uint32_t queue_pair, qkey, pkey_index, address_handle;
        } datagram;
        struct {
            std::uint64_t address, size;
            std::uint32_t region_key, window_key, new_key, access;
        } bind;
        std::array<std::uint64_t, 15> room;
    } remote;
    std::uint64_t driver_status;
    std::uint64_t iova;
    std::array<std::uint32_t, 6> driver_state;
    Transfer transfer;
};

struct ReceiveEntry {
    std::uint64_t id;
    std::uint32_t slice_count;  ///< Older kernels read this copy.
    std::uint32_t padding;
    Transfer transfer;
};

/// The driver's part of the reply to CREATE_AH. Linux before 5.16 leaves it unwritten.
struct AddressHandleReply {
    std::uint32_t number;
    std::uint32_t reserved;
};

}  // namespace rdmx::abi::rxe
