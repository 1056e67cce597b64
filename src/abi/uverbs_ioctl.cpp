#include "abi/uverbs_ioctl.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <cerrno>
#include <cstring>

#include "abi/submit.hpp"

namespace rdmx::abi::uverbs {

MethodCall& MethodCall::add(std::uint16_t id, std::size_t size, std::uint64_t data) noexcept {
    if (count_ == max_attributes || size > max_attribute_size) {
        too_big_ = true;
    } else {
        attributes_[count_++] = {id, static_cast<std::uint16_t>(size), data};
    }
    return *this;
}

MethodCall& MethodCall::input(std::uint16_t id, std::span<const std::byte> bytes) noexcept {
    // What fits travels in the attribute itself.
    std::uint64_t data = 0;
    if (bytes.size() > sizeof data) {
        data = reinterpret_cast<std::uintptr_t>(bytes.data());
    } else if (!bytes.empty()) {
        std::memcpy(&data, bytes.data(), bytes.size());
    }
    return add(id, bytes.size(), data);
}

MethodCall& MethodCall::output(std::uint16_t id, std::span<std::byte> bytes) noexcept {
    return add(id, bytes.size(), reinterpret_cast<std::uintptr_t>(bytes.data()));
}

MethodCall& MethodCall::object(std::uint16_t id, std::uint32_t handle) noexcept { return add(id, 0, handle); }

int MethodCall::run(DeviceFile& file) const {
    if (too_big_) return E2BIG;
    constexpr auto offset_of = [](std::size_t index) {
        return sizeof(ib_uverbs_ioctl_hdr) + (index * sizeof(ib_uverbs_attr));
    };
    alignas(8) std::array<std::byte, offset_of(max_attributes)> wire{};

    ib_uverbs_ioctl_hdr header{};
    header.length = static_cast<std::uint16_t>(offset_of(count_));
    header.object_id = object_;
    header.method_id = method_;
    header.num_attrs = static_cast<std::uint16_t>(count_);
    header.driver_id = driver_id_;
    std::memcpy(wire.data(), &header, sizeof header);
    for (std::size_t i = 0; i < count_; ++i) {
        ib_uverbs_attr attribute{};
        attribute.attr_id = attributes_[i].id;
        attribute.len = attributes_[i].size;
        attribute.flags = UVERBS_ATTR_F_MANDATORY;
        attribute.data = attributes_[i].data;
        std::memcpy(&wire[offset_of(i)], &attribute, sizeof attribute);
    }

    int error = EINTR;
    while (error == EINTR) error = file.ioctl(RDMA_VERBS_IOCTL, wire.data());
    return error;
}

Result<std::vector<ib_uverbs_gid_entry>> query_gid_table(DeviceFile& file, std::uint32_t driver_id) {
    constexpr std::string_view operation = "QUERY_GID_TABLE";
    constexpr std::size_t usual = 64;
    constexpr std::size_t most = MethodCall::max_attribute_size / sizeof(ib_uverbs_gid_entry);
    for (const std::size_t room : {usual, most}) {
        std::vector<ib_uverbs_gid_entry> entries(room);
        std::uint64_t count = 0;
        const int error =
            MethodCall(driver_id, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE)
                .value(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE, std::uint64_t{sizeof(ib_uverbs_gid_entry)})
                .output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, std::as_writable_bytes(std::span(entries)))
                .output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, std::as_writable_bytes(std::span(&count, 1)))
                .run(file);
        if (error == EINVAL) continue;  // The kernel's answer to too little room.
        if (error != 0) return command_error(operation, error);
        if (count > room) return Error(Errc::protocol_error, operation, "the device reported more entries than fit");
        entries.resize(static_cast<std::size_t>(count));
        return entries;
    }
    return Error(Errc::not_supported, operation, "the table does not fit in one reply", {.system_errno = EINVAL});
}

}  // namespace rdmx::abi::uverbs
