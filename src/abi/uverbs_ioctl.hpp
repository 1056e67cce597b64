#pragma once

#include <rdma/ib_user_ioctl_verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "abi/device_file.hpp"

namespace rdmx::abi::uverbs {

/// One call of the uverbs ioctl, for what has no write() command. What its attributes point to must outlive run().
class MethodCall {
public:
    static constexpr std::size_t max_attributes = 16;
    static constexpr std::size_t max_attribute_size = UINT16_MAX;

    /// `driver_id` is the device's RDMA_DRIVER_*; the kernel refuses any other.
    MethodCall(std::uint32_t driver_id, std::uint16_t object, std::uint16_t method) noexcept
        : driver_id_(driver_id), object_(object), method_(method) {}

    MethodCall& input(std::uint16_t id, std::span<const std::byte> bytes) noexcept;
    /// A number, whose type must have the size that the method declares for it.
    template <class T>
    MethodCall& value(std::uint16_t id, const T& number) noexcept {
        static_assert(sizeof number <= sizeof(std::uint64_t));
        return input(id, std::as_bytes(std::span(&number, 1)));
    }
    MethodCall& output(std::uint16_t id, std::span<std::byte> bytes) noexcept;
    /// An object that exists, by its handle or descriptor.
    MethodCall& object(std::uint16_t id, std::uint32_t handle) noexcept;

    /// Returns 0 or an errno, which is E2BIG past either limit above. Repeats after EINTR.
    [[nodiscard]] int run(DeviceFile& file) const;

private:
    struct Attribute {
        std::uint16_t id = 0;
        std::uint16_t size = 0;
        std::uint64_t data = 0;
    };

    MethodCall& add(std::uint16_t id, std::size_t size, std::uint64_t data) noexcept;

    std::uint32_t driver_id_;
    std::uint16_t object_;
    std::uint16_t method_;
    std::array<Attribute, max_attributes> attributes_{};
    std::size_t count_ = 0;
    bool too_big_ = false;
};

/// The used GID slots of all ports. Errc::not_supported if the kernel predates the method or the table is too large
/// for it, and must be read from sysfs.
Result<std::vector<ib_uverbs_gid_entry>> query_gid_table(DeviceFile& file, std::uint32_t driver_id);

}  // namespace rdmx::abi::uverbs
