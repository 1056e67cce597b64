// The calls of rdma-core 59 and later that the device has. Older headers lack their types, so they have their own
// here, and get their symbols by labels.

#include "compat/ibverbs/objects.hpp"

namespace rdmx::compat::ibverbs {

/// ibv_buf
struct Buffer {
    ibv_pd* domain;
    Mapping memory;
};

/// ibv_mr_init_attr
struct Registration {
    enum Given : std::uint64_t { has_iova = 1, has_address = 2, has_fd = 4, has_fd_offset = 8, has_buffer = 32 };

    std::size_t length;
    int access;
    std::uint64_t given;
    std::uint64_t iova;
    void* address;
    int fd;
    std::uint64_t fd_offset;
    void* dma_handle;
    Buffer* buffer;
};

ibv_mr* register_extended(ibv_pd* pd, const Registration* wanted) __asm__("ibv_reg_mr_ex");
void* allocate_buffer(ibv_pd* pd, std::size_t size, Buffer** buffer) __asm__("ibv_alloc_buf");
void free_buffer(Buffer* buffer) __asm__("ibv_free_buf");
ibv_mr* register_buffer(ibv_pd* pd, Buffer* buffer, void* address, std::size_t length,
                        int access) __asm__("ibv_reg_buf_mr");
int export_buffer(Buffer* buffer) __asm__("ibv_export_buf_dmabuf_fd");
int query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) __asm__("ibv_query_port_speed");

namespace {

Result<> check_registration(const ibv_pd* pd, const Registration& wanted) {
    using enum Registration::Given;
    const auto has = [&wanted](std::uint64_t bits) { return (wanted.given & bits) != 0; };
    if (has(~(has_iova | has_address | has_fd | has_fd_offset | has_buffer))) {
        return refusal(EOPNOTSUPP, "rdmx0 has no DMA handles, or comp_mask has unknown bits");
    }
    if (has(has_address) == has(has_fd) || (has(has_fd) && has(has_buffer)) || (has(has_fd_offset) && !has(has_fd))) {
        return refusal(EINVAL, "comp_mask must name either addr, with or without buf, or fd");
    }
    if (!has(has_buffer)) return {};
    if (wanted.buffer == nullptr || wanted.buffer->domain != pd) return refusal(EINVAL, "buf is not of this domain");
    const std::span bytes = wanted.buffer->memory.bytes();
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(wanted.address) - reinterpret_cast<std::uintptr_t>(bytes.data());
    if (offset > bytes.size() || wanted.length > bytes.size() - offset)
        return refusal(EINVAL, "the range is not within buf");
    return {};
}

}  // namespace

ibv_mr* register_extended(ibv_pd* pd, const Registration* wanted) {
    if (errno_call("ibv_reg_mr_ex", [&] { return check_registration(pd, *wanted); }) != 0) return nullptr;
    const auto has = [wanted](std::uint64_t bit) { return (wanted->given & bit) != 0; };
    const bool of_file = has(Registration::has_fd);
    const std::uint64_t offset = has(Registration::has_fd_offset) ? wanted->fd_offset : 0;
    const std::uint64_t own_place = of_file ? offset : reinterpret_cast<std::uintptr_t>(wanted->address);
    const std::uint64_t iova = has(Registration::has_iova) ? wanted->iova : own_place;
    return of_file ? ibv_reg_dmabuf_mr(pd, offset, wanted->length, iova, wanted->fd, wanted->access)
                   : ibv_reg_mr_iova(pd, wanted->address, wanted->length, iova, wanted->access);
}

void* allocate_buffer(ibv_pd* pd, std::size_t size, Buffer** buffer) {
    return pointer_call("ibv_alloc_buf", [&]() -> Result<void*> {
        if (pd == nullptr || buffer == nullptr) return refusal(EINVAL, "it needs a domain and a place for the handle");
        RDMX_ASSIGN(Mapping memory, Mapping::anonymous(size));
        *buffer = new Buffer{pd, std::move(memory)};
        return (*buffer)->memory.bytes().data();
    });
}

void free_buffer(Buffer* buffer) { delete buffer; }

ibv_mr* register_buffer(ibv_pd* pd, Buffer* buffer, void* address, std::size_t length, int access) {
    const Registration wanted{length,  access, Registration::has_address | Registration::has_buffer, 0, address, -1, 0,
                              nullptr, buffer};
    return register_extended(pd, &wanted);
}

int export_buffer(Buffer* /*buffer*/) {
    return status_call("ibv_export_buf_dmabuf_fd", [] { return refusal(ENODATA, "the buffer is ordinary memory"); });
}

int query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) {
    constexpr std::uint64_t one_slowest_lane = 25;  // As ibv_query_port() has it, in 100 Mb/s.
    return errno_call("ibv_query_port_speed", [&]() -> Result<> {
        RDMX_ASSIGN(const auto session, session_of(context));
        if (port == 0 || port > session->device().port_count) return refusal(EINVAL, "there is no such port");
        *speed = one_slowest_lane;
        return {};
    });
}

}  // namespace rdmx::compat::ibverbs
