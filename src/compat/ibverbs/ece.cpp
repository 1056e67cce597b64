// Enhanced connection establishment, which the embedded device has only by habit. Its options do nothing.

#include "compat/ibverbs/objects.hpp"
#include "embedded/node.hpp"

namespace rdmx::compat::ibverbs {
namespace {

constexpr std::uint32_t ece_vendor = embedded::device_guid >> 40U;
constexpr std::uint32_t known_options = 0b0111;

enum class EceSupport : std::uint8_t { none, vendor_only, masked_late };

EceSupport support_of(ibv_qp* qp) noexcept {
    if (!own(qp).session->usable()) return EceSupport::none;
    const embedded::Habits& habits = own(qp).session->node().settings.habits;
    if (habits.ece_masked_late && (!habits.ece_absent || qp->qp_num % 2 != 0)) return EceSupport::masked_late;
    return habits.ece_absent ? EceSupport::vendor_only : EceSupport::none;
}

}  // namespace

void apply_ece(QueuePair& queue_pair) noexcept {
    if (queue_pair.ece_wanted) queue_pair.ece_used = *queue_pair.ece_wanted & known_options;
}

extern "C" {

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
    const EceSupport support = support_of(qp);
    if (support == EceSupport::none) return errno = EOPNOTSUPP;
    *ece = {ece_vendor, support == EceSupport::masked_late ? own(qp).ece_used.value_or(known_options) : 0, 0};
    return 0;
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
    if (support_of(qp) != EceSupport::masked_late) return errno = EOPNOTSUPP;
    if (ece->comp_mask != 0 || ece->vendor_id != ece_vendor) return errno = EINVAL;
    own(qp).ece_wanted = ece->options;
    return 0;
}

}  // extern "C"

}  // namespace rdmx::compat::ibverbs
