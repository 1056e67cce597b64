#pragma once

#include <utility>

#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "providers/native/data_path.hpp"

namespace rdmx::provider::siw {

/// 0, or the errno that refuses a request which the driver would leave at the head of the ring, and stop at for good.
inline int check_send(const detail::RawSend& request, const QueuePairCapacity& capacity) noexcept {
    using detail::Opcode;
    using detail::RawSend;
    switch (request.opcode) {
        case Opcode::send:
        case Opcode::write: break;
        case Opcode::send_with_invalidate:
            if (native::is_inline(request)) return EOPNOTSUPP;
            break;
        case Opcode::read:
            if ((request.flags & (RawSend::fence | RawSend::inline_data)) != 0) return EOPNOTSUPP;
            if (request.slice_count > 1) return EINVAL;
            break;
        default: return EOPNOTSUPP;
    }
    return native::check_size(request, capacity.send_slices, capacity.inline_bytes);
}

/// The driver's QUERY_QP reports each read depth in the other's place.
inline void unswap_depths(QueuePairAttributes& attributes) noexcept {
    std::swap(attributes.initiator_depth, attributes.responder_resources);
}

}  // namespace rdmx::provider::siw
