#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <span>
#include <string>
#include <string_view>

struct ib_uverbs_ah_attr;

namespace rdmx::abi {

/// Builds "NAME key=value key=value -> key=value". Keys are the field names of the kernel's headers.
class TraceLine {
public:
    explicit TraceLine(std::string_view name) : text_(name) {}

    TraceLine& word(std::string_view text);
    TraceLine& text(std::string_view key, std::string_view value);
    TraceLine& number(std::string_view key, std::int64_t value);
    TraceLine& hex(std::string_view key, std::uint64_t value);
    /// By its name, or as a number if it has none.
    TraceLine& named(std::string_view key, std::uint32_t value, std::initializer_list<std::string_view> names);
    /// The length, and the first bytes in hexadecimal; nothing if it is empty.
    TraceLine& data(std::string_view key, std::span<const std::uint8_t> bytes);
    TraceLine& gid(std::string_view key, std::span<const std::uint8_t, 16> bytes);
    TraceLine& guid(std::string_view key, std::uint64_t big_endian);
    TraceLine& address(std::string_view key, std::span<const std::byte> socket_address);
    TraceLine& queue_pair_type(std::uint32_t type);
    TraceLine& queue_pair_state(std::uint32_t state);
    TraceLine& route(const ib_uverbs_ah_attr& attributes);

    /// The attributes that `mask` selects, from any of the kernel's structs that name them alike.
    template <class T>
    TraceLine& queue_pair_attributes(std::uint32_t mask, const T& from) {
        if ((mask & 1U) != 0) queue_pair_state(from.qp_state);
        const auto field = [&](unsigned bit, std::string_view key, std::uint32_t value) {
            if ((mask >> bit & 1U) != 0) number(key, value);
        };
        field(3, "qp_access_flags", from.qp_access_flags);
        field(4, "pkey_index", from.pkey_index);
        field(5, "port_num", from.port_num);
        field(6, "qkey", from.qkey);
        field(8, "path_mtu", from.path_mtu);
        field(9, "timeout", from.timeout);
        field(10, "retry_cnt", from.retry_cnt);
        field(11, "rnr_retry", from.rnr_retry);
        field(12, "rq_psn", from.rq_psn);
        field(13, "max_rd_atomic", from.max_rd_atomic);
        field(15, "min_rnr_timer", from.min_rnr_timer);
        field(16, "sq_psn", from.sq_psn);
        field(17, "max_dest_rd_atomic", from.max_dest_rd_atomic);
        field(18, "path_mig_state", from.path_mig_state);
        field(20, "dest_qp_num", from.dest_qp_num);
        return *this;
    }
    static constexpr std::uint32_t route_in_mask = 1U << 7U;

    [[nodiscard]] const std::string& str() const noexcept { return text_; }

private:
    std::string text_;
};

/// A copy of `bytes` as one of the kernel's structs, with zeros for what they lack.
template <class T>
class Padded {
public:
    explicit Padded(std::span<const std::byte> bytes) noexcept {
        std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof(T)), bytes_.begin());
    }
    const T& operator*() const noexcept { return *std::launder(reinterpret_cast<const T*>(bytes_.data())); }
    const T* operator->() const noexcept { return &**this; }

private:
    alignas(T) std::array<std::byte, sizeof(T)> bytes_{};
};

/// The memory that a command points to, once the device has shown by its success that the address is good.
inline std::span<const std::byte> pointed_to(std::uint64_t address, std::size_t size) noexcept {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how commands carry addresses.
    return {reinterpret_cast<const std::byte*>(static_cast<std::uintptr_t>(address)), address == 0 ? 0 : size};
}

}  // namespace rdmx::abi
