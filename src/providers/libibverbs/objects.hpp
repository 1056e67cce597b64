#pragma once

#include "providers/libibverbs/library.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

namespace rdmx::provider::libibverbs {

/// A provider object of kind `Base` over the libibverbs object `Verbs`.
template <class Base, class Verbs>
class Wrapper : public Base {
public:
    Wrapper(const Library& library, Verbs* verbs) noexcept : library_(library), verbs_(verbs) {}

    [[nodiscard]] void* native() const noexcept override { return verbs_; }
    /// The libibverbs object behind an object that this provider made.
    static Verbs* of(const Base& object) noexcept { return static_cast<Verbs*>(object.native()); }

protected:
    [[nodiscard]] const Library& library() const noexcept { return library_; }
    [[nodiscard]] Verbs* verbs() const noexcept { return verbs_; }

private:
    const Library& library_;
    Verbs* verbs_;
};

/// Events name a queue by its address. Its context pointer is no use, since an adopted queue's is the application's.
inline std::uint64_t token_of(const void* queue) noexcept { return reinterpret_cast<std::uintptr_t>(queue); }

class ProtectionDomain final : public Wrapper<provider::ProtectionDomain, ibv_pd> {
public:
    using Wrapper::Wrapper;
    Result<> destroy() override { return check_status("ibv_dealloc_pd", library().dealloc_pd(verbs())); }
};

class MemoryRegion final : public Wrapper<provider::MemoryRegion, ibv_mr> {
public:
    MemoryRegion(const Library& library, ibv_mr* verbs) noexcept;
    Result<> destroy() override { return check_status("ibv_dereg_mr", library().dereg_mr(verbs())); }
    Result<> reregister(provider::ProtectionDomain* domain, std::optional<std::span<std::byte>> memory,
                        std::optional<Access> access) override;
};

class MemoryWindow final : public Wrapper<provider::MemoryWindow, ibv_mw> {
public:
    MemoryWindow(const Library& library, ibv_mw* verbs) noexcept : Wrapper(library, verbs) { key = verbs->rkey; }
    Result<> destroy() override { return check_status("ibv_dealloc_mw", ibv_dealloc_mw(verbs())); }
    int bind(provider::QueuePair& queue_pair, provider::MemoryRegion& region, detail::RawSend& request) override;
};

class XrcDomain final : public Wrapper<provider::XrcDomain, ibv_xrcd> {
public:
    using Wrapper::Wrapper;
    Result<> destroy() override { return check_status("ibv_close_xrcd", ibv_close_xrcd(verbs())); }
};

class SharedReceiveQueue : public Wrapper<provider::SharedReceiveQueue, ibv_srq> {
public:
    SharedReceiveQueue(const Library& library, ibv_srq* verbs, const ibv_srq_attr& granted) noexcept;
    Result<> destroy() override { return check_status("ibv_destroy_srq", library().destroy_srq(verbs())); }
    Result<> arm(std::uint32_t limit) override;
    Result<std::uint32_t> query_limit() override;
    Result<> resize(std::uint32_t wanted) override;
    [[nodiscard]] std::uint64_t token() const noexcept override { return token_of(verbs()); }
};

class AddressHandle final : public Wrapper<provider::AddressHandle, ibv_ah> {
public:
    AddressHandle(const Library& library, ibv_ah* verbs) noexcept : Wrapper(library, verbs) { address = verbs; }
    Result<> destroy() override { return check_status("ibv_destroy_ah", library().destroy_ah(verbs())); }
};

class CompletionChannel final : public Wrapper<provider::CompletionChannel, ibv_comp_channel> {
public:
    using Wrapper::Wrapper;
    Result<> destroy() override {
        return check_status("ibv_destroy_comp_channel", library().destroy_comp_channel(verbs()));
    }
    [[nodiscard]] int fd() const noexcept override { return verbs()->fd; }
    Result<std::optional<std::uint64_t>> read() override;
};

class CompletionQueue : public Wrapper<provider::CompletionQueue, ibv_cq> {
public:
    CompletionQueue(const Library& library, ibv_cq* verbs) noexcept;
    Result<> destroy() override { return check_status("ibv_destroy_cq", library().destroy_cq(verbs())); }
    Result<> arm(NotifyOn what) override;
    Result<> resize(std::uint32_t wanted) override;
    [[nodiscard]] std::uint64_t token() const noexcept override { return token_of(verbs()); }
};

class QueuePair : public Wrapper<provider::QueuePair, ibv_qp> {
public:
    QueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept;
    Result<> destroy() override { return check_status("ibv_destroy_qp", library().destroy_qp(verbs())); }
    Result<> apply(const wire::Change& change) override;
    Result<QueuePairAttributes> query() override;
    Result<> attach(const Gid& group, std::uint16_t lid) override;
    Result<> detach(const Gid& group, std::uint16_t lid) override;
    Result<Ece> query_ece() override;
    Result<Ece> set_ece(const Ece& ece) override;
    [[nodiscard]] std::uint64_t token() const noexcept override { return token_of(verbs()); }
};

}  // namespace rdmx::provider::libibverbs

#endif
