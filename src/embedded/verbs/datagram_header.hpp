#pragma once

#include <cstdint>

#include <rdmx/base/gid.hpp>

#include "embedded/verbs/objects.hpp"

/// The 40 bytes before a received datagram, which are InfiniBand's global route header; or on RoCE v2 an IPv6
/// header, or an IPv4 header in the last 20.
namespace rdmx::embedded {

DatagramHeader make_datagram_header(const Gid& source, const ib_uverbs_global_route& route, bool infiniband) noexcept;
/// Adds the lengths and the checksum for a datagram of `size` bytes.
void finish_datagram_header(DatagramHeader& header, std::uint32_t size, bool with_immediate) noexcept;

Gid destination_in(const DatagramHeader& header) noexcept;

}  // namespace rdmx::embedded
