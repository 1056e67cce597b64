// What the embedded device does not have. Programs bind every import as they load, so each must exist.

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>

#include "private_versions.hpp"

namespace rdmx::compat::ibverbs {
namespace {

int not_supported() noexcept { return errno = EOPNOTSUPP; }

std::nullptr_t nothing() noexcept {
    not_supported();
    return nullptr;
}

}  // namespace

extern "C" {

// Its objects live in one process, so another cannot import them.
ibv_context* ibv_import_device(int /*cmd_fd*/) { return nothing(); }
ibv_pd* ibv_import_pd(ibv_context* /*context*/, std::uint32_t /*pd_handle*/) { return nothing(); }
ibv_mr* ibv_import_mr(ibv_pd* /*pd*/, std::uint32_t /*mr_handle*/) { return nothing(); }
ibv_dm* ibv_import_dm(ibv_context* /*context*/, std::uint32_t /*dm_handle*/) { return nothing(); }
void ibv_unimport_pd(ibv_pd* /*pd*/) {}
void ibv_unimport_mr(ibv_mr* /*mr*/) {}
void ibv_unimport_dm(ibv_dm* /*dm*/) {}

int ibv_resolve_eth_l2_from_gid(ibv_context* /*context*/, ibv_ah_attr* /*attr*/, std::uint8_t /*eth_mac*/[6],
                                std::uint16_t* /*vid*/) {
    return -not_supported();
}

// Private to rdma-core, whose tools read `board_id` with it. The device has none.
RDMX_EXPORT_PRIVATELY(ibv_read_ibdev_sysfs_file)
int rdmx_ibv_read_ibdev_sysfs_file() {
    errno = ENOENT;
    return -1;
}

// DMA handles, device memory and completion counters, which only newer headers declare.
// NOLINTBEGIN(bugprone-macro-parentheses): these are definitions.
#define RDMX_LACKS(name, result)                \
    std::intptr_t lacks##name() __asm__(#name); \
    std::intptr_t lacks##name() { return not_supported(), result; }
// NOLINTEND(bugprone-macro-parentheses)
RDMX_LACKS(ibv_alloc_dmah, 0)
RDMX_LACKS(ibv_dealloc_dmah, EOPNOTSUPP)
RDMX_LACKS(ibv_dm_export_dmabuf_fd, -1)
RDMX_LACKS(ibv_create_comp_cntr, 0)
RDMX_LACKS(_ibv_query_comp_cntr_caps, EOPNOTSUPP)
RDMX_LACKS(ibv_destroy_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_inc_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_inc_err_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_qp_attach_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_read_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_read_err_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_set_comp_cntr, EOPNOTSUPP)
RDMX_LACKS(ibv_set_err_comp_cntr, EOPNOTSUPP)

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
