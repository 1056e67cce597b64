#include "embedded/verbs/objects.hpp"
#include "embedded/verbs/usable_memory.hpp"

namespace rdmx::embedded {

void Region::cover(std::uint64_t start, std::uint64_t length, std::uint64_t first_address,
                   std::uint32_t allowed) noexcept {
    if (length == whole_address_space) {
        // The first byte is left out, since an Extent at null is none.
        start = first_address = 1;
        length = INT64_MAX - 1;
    }
    memory = {reinterpret_cast<std::byte*>(start), length};
    address = (allowed & permit::zero_based) != 0 ? 0 : first_address;
    access = allowed;
}

bool Region::admits(std::span<std::byte> bytes, Touched touched, std::uint32_t wanted,
                    std::uint32_t queue_pair) const noexcept {
    constexpr std::uint32_t writes = permit::local_write | permit::remote_write | permit::remote_atomic;
    if (window != WindowType::none &&
        ((wanted & permit::any_remote) == 0 || (connection != 0 && connection != queue_pair))) {
        return false;
    }
    if ((access & permit::on_demand) == 0 || (wanted & permit::windows) != 0) return true;
    const std::span rest = bytes.subspan(std::min<std::size_t>(touched.offset, bytes.size()));
    return make_present(reinterpret_cast<std::uintptr_t>(rest.data()), std::min<std::size_t>(touched.size, rest.size()),
                        (wanted & writes) != 0);
}

}  // namespace rdmx::embedded
