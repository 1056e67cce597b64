#include "cm/kernel_id.hpp"

#include "verbs/queue_pair_impl.hpp"

namespace rdmx::cm {

Result<std::shared_ptr<KernelId>> KernelId::create(std::shared_ptr<abi::DeviceFile> file, IdKind kind,
                                                   std::uint64_t uid) {
    rdma_ucm_create_id request{};
    request.uid = uid;
    request.ps = static_cast<std::uint16_t>(kind.space);
    request.qp_type = static_cast<std::uint8_t>(kind.type);
    RDMX_ASSIGN(const auto reply, abi::cm::execute<abi::cm::CreateId>(*file, request));
    return std::make_shared<KernelId>(std::move(file), reply.id);
}

KernelId::KernelId(std::shared_ptr<abi::DeviceFile> file, std::uint32_t number) noexcept
    : file_(std::move(file)), number_(number) {}

KernelId::~KernelId() {
    // Uids are never reused, so the count of reported events in the reply is of no interest.
    static_cast<void>(run<abi::cm::DestroyId>());
    unpin();
}

Result<> KernelId::migrate(std::shared_ptr<abi::DeviceFile> to) {
    RDMX_TRY(abi::cm::execute<abi::cm::MigrateId>(
        *to, {.response = 0, .id = number_, .fd = static_cast<std::uint32_t>(file_->fd())}));
    file_ = std::move(to);
    return {};
}

void KernelId::pin(std::shared_ptr<QueuePairImpl> queue_pair) noexcept {
    ++queue_pair->handshakes;
    pinned_ = std::move(queue_pair);
}

std::shared_ptr<QueuePairImpl> KernelId::unpin() noexcept {
    if (pinned_) --pinned_->handshakes;
    return std::move(pinned_);
}

}  // namespace rdmx::cm
