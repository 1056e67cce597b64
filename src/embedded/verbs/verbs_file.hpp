#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "abi/uverbs_commands.hpp"
#include "embedded/command_file.hpp"

namespace rdmx::embedded {

/// The driver data of the embedded device. The replies to GET_CONTEXT, CREATE_CQ and CREATE_QP end with the address of
/// the Node, the CompletionQueue and the QueuePair, which take the place of a kernel driver's rings. REG_MR may end
/// with what Node::claim() returned. A new shared receive queue's reply ends with its address too, and MODIFY_QP with
/// the capacity bit ends with the new depths, that of the send queue in the upper half. REREG_MR keeps the keys
/// if it ends with any word.
using DriverWord = std::uint64_t;

/// An open uverbs node.
class VerbsFile final : public CommandFile {
public:
    VerbsFile(std::shared_ptr<Node> node, Signal never_raised) noexcept
        : CommandFile(std::move(node)), signal_(std::move(never_raised)) {}
    ~VerbsFile() override;

    abi::Transfer write(std::span<const std::byte> command) override;
    Result<std::unique_ptr<abi::DeviceFile>> adopt(int descriptor) override;
    [[nodiscard]] int fd() const noexcept override { return signal_.fd(); }

private:
    /// A command whose framing has been checked.
    struct Call {
        std::uint32_t number = 0;
        std::span<const std::byte> request;
        std::span<std::byte> reply;
    };

    static int unframe(std::span<const std::byte> command, Call& call);
    int dispatch(const Call& call);
    template <class C, class Handler>
    int run(const Call& call, Handler handler);

    /// Null if there is none, or it is another file's.
    template <class T>
    T* owned(const Table<T>& table, std::uint32_t handle) const noexcept {
        T* object = table.find(handle);
        return object != nullptr && object->owner == async_.get() ? object : nullptr;
    }
    /// The capacity for a request within `limit`. Rounded, it is a power of two less the `spare` that a ring keeps.
    [[nodiscard]] std::uint32_t granted(std::uint32_t asked, std::uint32_t limit,
                                        std::uint32_t spare = 0) const noexcept;

    // Each returns 0 or an errno. `driver_word_` holds the driver's part of the request, and then of the reply.
    int get_context(ib_uverbs_get_context_resp& reply);
    int query_device(ib_uverbs_query_device_resp& reply) const;
    int query_port(const ib_uverbs_query_port& request, ib_uverbs_query_port_resp& reply) const;
    int create_domain(ib_uverbs_alloc_pd_resp& reply);
    int destroy_domain(const ib_uverbs_dealloc_pd& request);
    int register_region(const ib_uverbs_reg_mr& request, ib_uverbs_reg_mr_resp& reply);
    int deregister_region(const ib_uverbs_dereg_mr& request);
    int create_address_handle(const ib_uverbs_create_ah& request, ib_uverbs_create_ah_resp& reply);
    int destroy_address_handle(const ib_uverbs_destroy_ah& request);
    int create_channel(ib_uverbs_create_comp_channel_resp& reply);
    int create_completion_queue(const ib_uverbs_create_cq& request, ib_uverbs_create_cq_resp& reply);
    int destroy_completion_queue(const ib_uverbs_destroy_cq& request, ib_uverbs_destroy_cq_resp& reply);
    int arm(const ib_uverbs_req_notify_cq& request);
    int create_queue_pair(const ib_uverbs_create_qp& request, ib_uverbs_create_qp_resp& reply);
    int modify_queue_pair(const ib_uverbs_modify_qp& request);
    int query_queue_pair(const ib_uverbs_query_qp& request, ib_uverbs_query_qp_resp& reply) const;
    int destroy_queue_pair(const ib_uverbs_destroy_qp& request, ib_uverbs_destroy_qp_resp& reply);

    int attach(const ib_uverbs_attach_mcast& request);
    int detach(const ib_uverbs_detach_mcast& request);

    int reregister_region(const ib_uverbs_rereg_mr& request, ib_uverbs_rereg_mr_resp& reply);
    int create_window(const ib_uverbs_alloc_mw& request, ib_uverbs_alloc_mw_resp& reply);
    int destroy_window(const ib_uverbs_dealloc_mw& request);
    int resize_completion_queue(const ib_uverbs_resize_cq& request, ib_uverbs_resize_cq_resp& reply);
    int create_shared_queue(const ib_uverbs_create_srq& request, ib_uverbs_create_srq_resp& reply);
    int create_xrc_queue(const ib_uverbs_create_xsrq& request, ib_uverbs_create_srq_resp& reply);
    int modify_shared_queue(const ib_uverbs_modify_srq& request);
    int query_shared_queue(const ib_uverbs_query_srq& request, ib_uverbs_query_srq_resp& reply) const;
    int destroy_shared_queue(const ib_uverbs_destroy_srq& request, ib_uverbs_destroy_srq_resp& reply);
    int open_xrc_domain(const ib_uverbs_open_xrcd& request, ib_uverbs_open_xrcd_resp& reply);
    int close_xrc_domain(const ib_uverbs_close_xrcd& request);
    int open_target(const ib_uverbs_open_qp& request, ib_uverbs_create_qp_resp& reply);

    /// A handle of the target with that number, or of a new one.
    int hold_target(std::uint32_t domain_handle, std::optional<std::uint32_t> number, std::uint64_t token,
                    ib_uverbs_create_qp_resp& reply);
    /// 0, or the errno that refuses this memory and access. It lets go of the lock meanwhile.
    int check_registration(std::uint64_t start, std::uint64_t length, std::uint64_t address, std::uint32_t access);

    Signal signal_;
    std::shared_ptr<AsyncEvents> async_;
    std::map<int, std::weak_ptr<CompletionEvents>> channels_;
    std::map<int, std::shared_ptr<CompletionEvents>> unadopted_;
    std::optional<DriverWord> driver_word_;
};

}  // namespace rdmx::embedded
