#pragma once

#include "providers/libibverbs/open.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <infiniband/verbs.h>
#include "providers/libibverbs/lending.hpp"

namespace rdmx::provider::libibverbs {

/// The exported functions. The library is never unloaded, since its providers are not made to be.
struct Library {
    static Result<Library> load(const char* file = "libibverbs.so.1");

    decltype(&ibv_get_device_list) get_device_list = nullptr;
    decltype(&ibv_free_device_list) free_device_list = nullptr;
    decltype(&ibv_open_device) open_device = nullptr;
    decltype(&ibv_close_device) close_device = nullptr;
    decltype(&ibv_query_device) query_device = nullptr;
    decltype(&ibv_query_port) query_port = nullptr;
    decltype(&_ibv_query_gid_table) query_gid_table = nullptr;  ///< Null before rdma-core 32.
    decltype(&ibv_get_async_event) get_async_event = nullptr;
    decltype(&ibv_ack_async_event) ack_async_event = nullptr;
    decltype(&ibv_alloc_pd) alloc_pd = nullptr;
    decltype(&ibv_dealloc_pd) dealloc_pd = nullptr;
    decltype(&ibv_reg_mr_iova2) reg_mr_iova2 = nullptr;
    decltype(&ibv_dereg_mr) dereg_mr = nullptr;
    decltype(&ibv_create_ah) create_ah = nullptr;
    decltype(&ibv_destroy_ah) destroy_ah = nullptr;
    decltype(&ibv_create_comp_channel) create_comp_channel = nullptr;
    decltype(&ibv_destroy_comp_channel) destroy_comp_channel = nullptr;
    decltype(&ibv_get_cq_event) get_cq_event = nullptr;
    decltype(&ibv_ack_cq_events) ack_cq_events = nullptr;
    decltype(&ibv_create_cq) create_cq = nullptr;
    decltype(&ibv_destroy_cq) destroy_cq = nullptr;
    decltype(&ibv_create_qp) create_qp = nullptr;
    decltype(&ibv_modify_qp) modify_qp = nullptr;
    decltype(&ibv_query_qp) query_qp = nullptr;
    decltype(&ibv_destroy_qp) destroy_qp = nullptr;
    decltype(&ibv_rereg_mr) rereg_mr = nullptr;
    decltype(&ibv_reg_dmabuf_mr) reg_dmabuf_mr = nullptr;  ///< Null before rdma-core 34.
    decltype(&ibv_resize_cq) resize_cq = nullptr;
    decltype(&ibv_create_srq) create_srq = nullptr;
    decltype(&ibv_modify_srq) modify_srq = nullptr;
    decltype(&ibv_query_srq) query_srq = nullptr;
    decltype(&ibv_destroy_srq) destroy_srq = nullptr;
    decltype(&ibv_attach_mcast) attach_mcast = nullptr;
    decltype(&ibv_detach_mcast) detach_mcast = nullptr;
    decltype(&ibv_query_ece) query_ece = nullptr;  ///< Both are null before rdma-core 31.
    decltype(&ibv_set_ece) set_ece = nullptr;
    decltype(&rdmx_open_lent_device) open_lent_device = nullptr;  ///< Null except in rdmx's own library.
};

/// The error of a call that has just returned null.
Error last_error(std::string_view call);
/// The outcome of a call that returns 0 or an errno. Some providers negate it, or return -1 and set `errno`.
Result<> check_status(std::string_view call, int status);
Result<> make_non_blocking(int fd);

}  // namespace rdmx::provider::libibverbs

#endif
