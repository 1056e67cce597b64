#include "providers/libibverbs/library.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <dlfcn.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace rdmx::provider::libibverbs {

Result<Library> Library::load(const char* file) {
    constexpr std::string_view operation = "load libibverbs";
    void* const loaded = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) {
        const char* const why = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
        return Error(Errc::not_supported, operation,
                     concat(printable(why != nullptr ? why : file),
                            "; install rdma-core (on Debian and Ubuntu: apt install libibverbs1 ibverbs-providers)"));
    }

    // Most of these names also have a version 1.0, which takes other structs.
    std::string missing;
    const auto find = [loaded]<class Function>(Function& function, const char* name, const char* version) {
        function = reinterpret_cast<Function>(dlvsym(loaded, name, version));
    };
    const auto need = [&](auto& function, const char* name, const char* version = "IBVERBS_1.1") {
        find(function, name, version);
        if (function == nullptr && missing.empty()) missing = concat(name, '@', version);
    };
    Library library;
    need(library.get_device_list, "ibv_get_device_list");
    need(library.free_device_list, "ibv_free_device_list");
    need(library.open_device, "ibv_open_device");
    need(library.close_device, "ibv_close_device");
    need(library.query_device, "ibv_query_device");
    need(library.query_port, "ibv_query_port");
    find(library.query_gid_table, "_ibv_query_gid_table", "IBVERBS_1.11");
    need(library.get_async_event, "ibv_get_async_event");
    need(library.ack_async_event, "ibv_ack_async_event");
    need(library.alloc_pd, "ibv_alloc_pd");
    need(library.dealloc_pd, "ibv_dealloc_pd");
    need(library.reg_mr_iova2, "ibv_reg_mr_iova2", "IBVERBS_1.8");
    need(library.dereg_mr, "ibv_dereg_mr");
    need(library.create_ah, "ibv_create_ah");
    need(library.destroy_ah, "ibv_destroy_ah");
    need(library.create_comp_channel, "ibv_create_comp_channel", "IBVERBS_1.0");
    need(library.destroy_comp_channel, "ibv_destroy_comp_channel", "IBVERBS_1.0");
    need(library.get_cq_event, "ibv_get_cq_event");
    need(library.ack_cq_events, "ibv_ack_cq_events");
    need(library.create_cq, "ibv_create_cq");
    need(library.destroy_cq, "ibv_destroy_cq");
    need(library.create_qp, "ibv_create_qp");
    need(library.modify_qp, "ibv_modify_qp");
    need(library.query_qp, "ibv_query_qp");
    need(library.destroy_qp, "ibv_destroy_qp");
    need(library.rereg_mr, "ibv_rereg_mr");
    need(library.resize_cq, "ibv_resize_cq");
    need(library.create_srq, "ibv_create_srq");
    need(library.modify_srq, "ibv_modify_srq");
    need(library.query_srq, "ibv_query_srq");
    need(library.destroy_srq, "ibv_destroy_srq");
    need(library.attach_mcast, "ibv_attach_mcast");
    need(library.detach_mcast, "ibv_detach_mcast");
    find(library.reg_dmabuf_mr, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
    find(library.query_ece, "ibv_query_ece", "IBVERBS_1.10");
    find(library.set_ece, "ibv_set_ece", "IBVERBS_1.10");
    find(library.open_lent_device, "rdmx_open_lent_device", "RDMX_PRIVATE");
    if (missing.empty()) return library;
    dlclose(loaded);
    return Error(Errc::not_supported, operation,
                 concat(printable(file), " has no ", missing, "; install rdma-core 28 or later"));
}

// A provider may return null and leave `errno` alone, so callers clear it first.
Error last_error(std::string_view call) {
    const int number = errno;
    if (number == 0) return {Errc::system_error, call, "the device's provider failed and gave no reason"};
    return errno_error(call, std::abs(number));
}

Result<> check_status(std::string_view call, int status) {
    if (status == 0) return {};
    return status == -1 ? last_error(call) : errno_error(call, std::abs(status));
}

Result<> make_non_blocking(int fd) {
    const int flags = fcntl(fd, F_GETFL);
    return check_status("make an event descriptor non-blocking",
                        flags < 0 ? flags : fcntl(fd, F_SETFL, flags | O_NONBLOCK));
}

}  // namespace rdmx::provider::libibverbs

#endif
