#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <rdmx/base/result.hpp>
#include <rdmx/mad/message.hpp>

/// A management datagram as it is on the wire, before segmentation and after reassembly.
namespace rdmx::mad {

inline constexpr std::size_t datagram_size = 256;
inline constexpr std::size_t common_header_size = 24;

bool has_oui(Class management_class) noexcept;
bool has_segments(Class management_class) noexcept;
bool is_response(Method method) noexcept;

/// Appends the datagram to `bytes`.
Result<> encode_datagram(std::vector<std::byte>& bytes, const Header& header, std::span<const std::byte> data,
                         bool segmented);
/// Only the common header.
Result<Header> decode_header(std::span<const std::byte> bytes);
/// Fills in `header` and `data`.
Result<Message> decode_datagram(std::span<const std::byte> bytes);

}  // namespace rdmx::mad
