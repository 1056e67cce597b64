// Exports that have nothing to do with a device: reading sysfs, and converting the kernel's structs.

#include <fcntl.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>

#include "base/unique_fd.hpp"
#include "compat/common/c_call.hpp"
#include "providers/attributes.hpp"

namespace rdmx::compat::ibverbs {
namespace {

template <class To, class From>
void copy_path(To& to, const From& from) noexcept {
    using provider::assign;
    std::memcpy(&to.dgid, &from.dgid, sizeof to.dgid);
    std::memcpy(&to.sgid, &from.sgid, sizeof to.sgid);
    to.dlid = from.dlid;
    to.slid = from.slid;
    assign(to.raw_traffic, from.raw_traffic);
    to.flow_label = from.flow_label;
    assign(to.reversible, from.reversible);
    assign(to.mtu, from.mtu);
    to.pkey = from.pkey;
    to.hop_limit = from.hop_limit;
    to.traffic_class = from.traffic_class;
    to.numb_path = from.numb_path;
    to.sl = from.sl;
    to.mtu_selector = from.mtu_selector;
    to.rate_selector = from.rate_selector;
    to.rate = from.rate;
    to.packet_life_time_selector = from.packet_life_time_selector;
    to.packet_life_time = from.packet_life_time;
    to.preference = from.preference;
}

}  // namespace

extern "C" {

const char* ibv_get_sysfs_path() { return "/sys"; }

/// Returns the length of the text, which ends in a NUL and has no final newline; or -1.
int ibv_read_sysfs_file(const char* dir, const char* file, char* buf, std::size_t size) {
    int length = -1;
    errno_call(__func__, [&]() -> Result<> {
        if (*dir == '\0') return refusal(ENOENT, "the folder has no name");
        const UniqueFd opened(open(concat(dir, '/', file).c_str(), O_RDONLY | O_CLOEXEC));
        const std::ptrdiff_t count = opened ? opened.read(std::as_writable_bytes(std::span(buf, size))) : -1;
        if (count < 0) return errno_error("read a file", errno);
        auto end = static_cast<std::size_t>(count);
        if (end != 0 && buf[end - 1] == '\n') --end;
        if (end == size) return refusal(EOVERFLOW, "the text does not fit");
        buf[end] = '\0';
        length = static_cast<int>(end);
        return {};
    });
    return length;
}

void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* dst, ib_user_path_rec* src) { copy_path(*dst, *src); }

void ibv_copy_path_rec_to_kern(ib_user_path_rec* dst, ibv_sa_path_rec* src) { copy_path(*dst, *src); }

void ibv_copy_ah_attr_from_kern(ibv_ah_attr* dst, ib_uverbs_ah_attr* src) { provider::copy_route(*dst, *src); }

void ibv_copy_qp_attr_from_kern(ibv_qp_attr* dst, ib_uverbs_qp_attr* src) {
    provider::copy_attributes(*dst, *src);
    provider::copy_route(dst->ah_attr, src->ah_attr);
    provider::copy_route(dst->alt_ah_attr, src->alt_ah_attr);
    provider::encode_capacity(dst->cap, provider::decode_capacity(*src));
    dst->sq_draining = src->sq_draining;
}

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
