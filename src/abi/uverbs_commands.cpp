#include "abi/uverbs_commands.hpp"

#include <algorithm>

namespace rdmx::abi::uverbs {
namespace {

constexpr std::uint16_t words(std::size_t bytes, std::size_t word_size) noexcept {
    return static_cast<std::uint16_t>((bytes + word_size - 1) / word_size);
}

template <class T>
void put(std::span<std::byte> wire, std::size_t offset, const T& value) noexcept {
    std::memcpy(&wire[offset], &value, sizeof value);
}

}  // namespace

std::string_view command_name(std::uint32_t number) noexcept {
    static constexpr auto names = std::to_array<std::string_view>(
        {"GET_CONTEXT",   "QUERY_DEVICE", "QUERY_PORT", "ALLOC_PD",    "DEALLOC_PD", "CREATE_AH",
         "MODIFY_AH",     "QUERY_AH",     "DESTROY_AH", "REG_MR",      "REG_SMR",    "REREG_MR",
         "QUERY_MR",      "DEREG_MR",     "ALLOC_MW",   "BIND_MW",     "DEALLOC_MW", "CREATE_COMP_CHANNEL",
         "CREATE_CQ",     "RESIZE_CQ",    "DESTROY_CQ", "POLL_CQ",     "PEEK_CQ",    "REQ_NOTIFY_CQ",
         "CREATE_QP",     "QUERY_QP",     "MODIFY_QP",  "DESTROY_QP",  "POST_SEND",  "POST_RECV",
         "ATTACH_MCAST",  "DETACH_MCAST", "CREATE_SRQ", "MODIFY_SRQ",  "QUERY_SRQ",  "DESTROY_SRQ",
         "POST_SRQ_RECV", "OPEN_XRCD",    "CLOSE_XRCD", "CREATE_XSRQ", "OPEN_QP"});
    number &= ~extended;
    return number < names.size() ? names[number] : "UNKNOWN";
}

std::size_t lay_out(const Parts& parts, std::span<std::byte> wire) noexcept {
    const bool is_extended = (parts.number & extended) != 0;
    const std::size_t start = sizeof(ib_uverbs_cmd_hdr) + (is_extended ? sizeof(ib_uverbs_ex_cmd_hdr) : 0);
    const std::size_t end = start + parts.request.size() + parts.driver.request.size();
    std::copy(parts.driver.request.begin(), parts.driver.request.end(),
              std::copy(parts.request.begin(), parts.request.end(), wire.subspan(start).begin()));
    const std::uint64_t response = parts.reply_size == 0 ? 0 : reinterpret_cast<std::uintptr_t>(parts.response);

    // Extended commands count 8-byte words and leave the headers out; classic ones count all their 4-byte words.
    const std::size_t word = is_extended ? 8 : 4;
    if (is_extended) {
        put(wire, 0, ib_uverbs_cmd_hdr{parts.number, words(parts.request.size(), word), words(parts.reply_size, word)});
        put(wire, sizeof(ib_uverbs_cmd_hdr),
            ib_uverbs_ex_cmd_hdr{response, words(parts.driver.request.size(), word),
                                 words(parts.driver.reply.size(), word), 0});
    } else {
        const std::size_t out = parts.reply_size == 0 ? 0 : parts.reply_size + parts.driver.reply.size();
        put(wire, 0, ib_uverbs_cmd_hdr{parts.number, words(end, word), words(out, word)});
        if (response != 0) put(wire, start, response);
    }
    return words(end, word) * word;
}

}  // namespace rdmx::abi::uverbs
