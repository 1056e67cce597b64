#pragma once

#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <type_traits>

#include "abi/submit.hpp"

namespace rdmx::abi::uverbs {

struct NoReply {};

template <std::uint32_t Number, class RequestType, class ReplyType = NoReply>
struct Command {
    static constexpr std::uint32_t number = Number;
    using Request = RequestType;
    using Reply = ReplyType;
};

using GetContext = Command<IB_USER_VERBS_CMD_GET_CONTEXT, ib_uverbs_get_context, ib_uverbs_get_context_resp>;
using QueryDevice = Command<IB_USER_VERBS_CMD_QUERY_DEVICE, ib_uverbs_query_device, ib_uverbs_query_device_resp>;
using QueryPort = Command<IB_USER_VERBS_CMD_QUERY_PORT, ib_uverbs_query_port, ib_uverbs_query_port_resp>;
using AllocPd = Command<IB_USER_VERBS_CMD_ALLOC_PD, ib_uverbs_alloc_pd, ib_uverbs_alloc_pd_resp>;
using DeallocPd = Command<IB_USER_VERBS_CMD_DEALLOC_PD, ib_uverbs_dealloc_pd>;
using CreateAh = Command<IB_USER_VERBS_CMD_CREATE_AH, ib_uverbs_create_ah, ib_uverbs_create_ah_resp>;
using DestroyAh = Command<IB_USER_VERBS_CMD_DESTROY_AH, ib_uverbs_destroy_ah>;
using RegMr = Command<IB_USER_VERBS_CMD_REG_MR, ib_uverbs_reg_mr, ib_uverbs_reg_mr_resp>;
using ReregMr = Command<IB_USER_VERBS_CMD_REREG_MR, ib_uverbs_rereg_mr, ib_uverbs_rereg_mr_resp>;
using DeregMr = Command<IB_USER_VERBS_CMD_DEREG_MR, ib_uverbs_dereg_mr>;
using AllocMw = Command<IB_USER_VERBS_CMD_ALLOC_MW, ib_uverbs_alloc_mw, ib_uverbs_alloc_mw_resp>;
using DeallocMw = Command<IB_USER_VERBS_CMD_DEALLOC_MW, ib_uverbs_dealloc_mw>;
using CreateCompChannel =
    Command<IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, ib_uverbs_create_comp_channel, ib_uverbs_create_comp_channel_resp>;
using CreateCq = Command<IB_USER_VERBS_CMD_CREATE_CQ, ib_uverbs_create_cq, ib_uverbs_create_cq_resp>;
using ResizeCq = Command<IB_USER_VERBS_CMD_RESIZE_CQ, ib_uverbs_resize_cq, ib_uverbs_resize_cq_resp>;
using DestroyCq = Command<IB_USER_VERBS_CMD_DESTROY_CQ, ib_uverbs_destroy_cq, ib_uverbs_destroy_cq_resp>;
using ReqNotifyCq = Command<IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, ib_uverbs_req_notify_cq>;
using CreateQp = Command<IB_USER_VERBS_CMD_CREATE_QP, ib_uverbs_create_qp, ib_uverbs_create_qp_resp>;
using QueryQp = Command<IB_USER_VERBS_CMD_QUERY_QP, ib_uverbs_query_qp, ib_uverbs_query_qp_resp>;
using ModifyQp = Command<IB_USER_VERBS_CMD_MODIFY_QP, ib_uverbs_modify_qp>;
using DestroyQp = Command<IB_USER_VERBS_CMD_DESTROY_QP, ib_uverbs_destroy_qp, ib_uverbs_destroy_qp_resp>;
/// With no requests in it, this is the doorbell of the software drivers.
using PostSend = Command<IB_USER_VERBS_CMD_POST_SEND, ib_uverbs_post_send, ib_uverbs_post_send_resp>;
using AttachMcast = Command<IB_USER_VERBS_CMD_ATTACH_MCAST, ib_uverbs_attach_mcast>;
using DetachMcast = Command<IB_USER_VERBS_CMD_DETACH_MCAST, ib_uverbs_detach_mcast>;
using CreateSrq = Command<IB_USER_VERBS_CMD_CREATE_SRQ, ib_uverbs_create_srq, ib_uverbs_create_srq_resp>;
using ModifySrq = Command<IB_USER_VERBS_CMD_MODIFY_SRQ, ib_uverbs_modify_srq>;
using QuerySrq = Command<IB_USER_VERBS_CMD_QUERY_SRQ, ib_uverbs_query_srq, ib_uverbs_query_srq_resp>;
using DestroySrq = Command<IB_USER_VERBS_CMD_DESTROY_SRQ, ib_uverbs_destroy_srq, ib_uverbs_destroy_srq_resp>;
using OpenXrcd = Command<IB_USER_VERBS_CMD_OPEN_XRCD, ib_uverbs_open_xrcd, ib_uverbs_open_xrcd_resp>;
using CloseXrcd = Command<IB_USER_VERBS_CMD_CLOSE_XRCD, ib_uverbs_close_xrcd>;
using CreateXsrq = Command<IB_USER_VERBS_CMD_CREATE_XSRQ, ib_uverbs_create_xsrq, ib_uverbs_create_srq_resp>;
using OpenQp = Command<IB_USER_VERBS_CMD_OPEN_QP, ib_uverbs_open_qp, ib_uverbs_create_qp_resp>;

/// As in the kernel's headers, less the prefix; "UNKNOWN" for any other number.
std::string_view command_name(std::uint32_t number) noexcept;

/// What a driver adds to a command and to its reply.
struct DriverData {
    static constexpr std::size_t max_size = 128;

    std::span<const std::byte> request{};
    std::span<std::byte> reply{};

    template <class Reply>
    static DriverData into(Reply& reply) noexcept {
        static_assert(sizeof reply <= max_size);
        return {.reply = std::as_writable_bytes(std::span(&reply, 1))};
    }
    template <class Request, class Reply>
    static DriverData both(const Request& request, Reply& reply) noexcept {
        static_assert(sizeof request <= max_size);
        return {.request = std::as_bytes(std::span(&request, 1)), .reply = into(reply).reply};
    }
};

/// Holds a reply. The kernel's structs end in flexible arrays, so they cannot themselves be members.
template <class T>
class Stored {
public:
    explicit Stored(std::span<const std::byte, sizeof(T)> bytes) noexcept {
        std::memcpy(bytes_.data(), bytes.data(), sizeof(T));
    }
    const T& operator*() const noexcept { return *std::launder(reinterpret_cast<const T*>(bytes_.data())); }
    const T* operator->() const noexcept { return &**this; }

private:
    alignas(T) std::array<std::byte, sizeof(T)> bytes_;
};

/// Left in a reply's descriptor field by a device that did not fill it, since 0 is a valid descriptor.
inline constexpr std::uint32_t no_descriptor = UINT32_MAX;

/// One command with the room for its reply. It holds its own address, so it stays where it is made.
template <class C>
class Frame {
public:
    using Request = typename C::Request;
    using Reply = typename C::Reply;

    Frame() noexcept {}  // NOLINT(*-member-init, *-equals-default): set() writes all that is used.
    explicit Frame(const Request& request, const DriverData& driver = {}) noexcept { set(request, driver); }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() = default;

    /// Lays the command out, and returns bytes(). Driver data over DriverData::max_size gives none, which every device
    /// refuses. The driver's reply is due directly after the core reply.
    std::span<const std::byte> set(const Request& request, const DriverData& driver = {}) noexcept {
        if (driver.request.size() > DriverData::max_size || driver.reply.size() > DriverData::max_size) return {};
        constexpr std::size_t word = 4;
        const auto words = [](std::size_t size) { return static_cast<std::uint16_t>((size + word - 1) / word); };
        const std::size_t end = sizeof(ib_uverbs_cmd_hdr) + sizeof request + driver.request.size();
        const std::size_t out = reply_size == 0 ? 0 : reply_size + driver.reply.size();
        const ib_uverbs_cmd_hdr header{C::number, words(end), words(out)};
        size_ = header.in_words * word;
        std::memset(&wire_[size_ - word], 0, word);
        std::memcpy(wire_.data(), &header, sizeof header);
        std::memcpy(&wire_[sizeof header], &request, sizeof request);
        std::ranges::copy(driver.request, wire_.begin() + sizeof header + sizeof request);
        if constexpr (reply_size != 0) {
            const std::uint64_t response = reinterpret_cast<std::uintptr_t>(reply_.data());
            std::memcpy(&wire_[sizeof header], &response, sizeof response);
        }
        driver_reply_ = driver.reply;
        std::memset(reply_.data(), 0, reply_size + driver.reply.size());
        if constexpr (std::is_same_v<C, GetContext> || std::is_same_v<C, CreateCompChannel>) {
            std::memcpy(reply_.data(), &no_descriptor, sizeof no_descriptor);
        }
        return bytes();
    }
    /// For a command with no reply and no driver data: lays out a request of zeros, for the caller to fill in.
    Request& start() noexcept
        requires std::is_same_v<Reply, NoReply>
    {
        size_ = sizeof(ib_uverbs_cmd_hdr) + sizeof(Request);
        new (wire_.data()) ib_uverbs_cmd_hdr{C::number, static_cast<std::uint16_t>(size_ / 4), 0};
        return *new (&wire_[sizeof(ib_uverbs_cmd_hdr)]) Request{};
    }
    /// Not const: writing these bytes changes the reply.
    [[nodiscard]] std::span<const std::byte> bytes() noexcept { return std::span(wire_).first(size_); }

    /// Returns the core reply, and copies out the driver's. What the device did not fill is zero.
    Stored<Reply> reply() const noexcept {  // NOLINT(modernize-use-nodiscard): the copy may be all that is wanted.
        if (!driver_reply_.empty()) std::memcpy(driver_reply_.data(), &reply_[reply_size], driver_reply_.size());
        return Stored<Reply>(std::span(reply_).template first<sizeof(Reply)>());
    }

private:
    static constexpr std::size_t reply_size = std::is_same_v<Reply, NoReply> ? 0 : sizeof(Reply);

    alignas(8) std::array<std::byte, sizeof(ib_uverbs_cmd_hdr) + sizeof(Request) + DriverData::max_size> wire_;
    alignas(8) std::array<std::byte, reply_size + DriverData::max_size> reply_;
    std::span<std::byte> driver_reply_;
    std::size_t size_ = 0;
};

/// Runs one command; `response` is filled in here.
template <class C>
Result<Stored<typename C::Reply>> execute(DeviceFile& file, const typename C::Request& request,
                                          const DriverData& driver = {}) {
    Frame<C> frame(request, driver);
    if (const int error = submit(file, frame.bytes()); error != 0) return command_error(command_name(C::number), error);
    return frame.reply();
}

}  // namespace rdmx::abi::uverbs
