#include <algorithm>

#include "abi/rxe.hpp"
#include "base/try.hpp"
#include "providers/rxe/queues.hpp"

namespace rdmx::provider::rxe {

static_assert(sizeof(ib_uverbs_wc) == sizeof(detail::RawCompletion) &&
                  offsetof(ib_uverbs_wc, byte_len) == offsetof(detail::RawCompletion, size) &&
                  offsetof(ib_uverbs_wc, qp_num) == offsetof(detail::RawCompletion, queue_pair) &&
                  offsetof(ib_uverbs_wc, wc_flags) == offsetof(detail::RawCompletion, flags) &&
                  offsetof(ib_uverbs_wc, dlid_path_bits) == offsetof(detail::RawCompletion, path_bits),
              "a slot is copied out as it is");

CompletionQueue::CompletionQueue(native::Device& device, native::FailureCounts& failures) noexcept
    : native::CompletionQueue(device.file(), device.next_token()), failures_(failures) {
    poll = {&native::Thunk<&CompletionQueue::take>::call, this};
}

Created<provider::CompletionQueue> CompletionQueue::make(native::Device& device, native::FailureCounts& failures,
                                                         std::uint32_t wanted, provider::CompletionChannel* channel,
                                                         std::uint32_t vector) {
    auto queue = std::make_unique<CompletionQueue>(device, failures);
    rxe_create_cq_resp reply{};
    RDMX_TRY(queue->create(wanted, channel, vector, native::DriverData::into(reply)));
    const Result<> mapped = queue->map(reply.mi);
    return native::finish<provider::CompletionQueue>(std::move(queue), mapped);
}

Result<> CompletionQueue::map(const mminfo& where) {
    RDMX_TRY(ring_.map(file(), where, sizeof(ib_uverbs_wc)));
    capacity = std::min(capacity, ring_.capacity());
    return {};
}

Result<> CompletionQueue::resize(std::uint32_t wanted) {
    rxe_resize_cq_resp reply{};
    RDMX_TRY(request_resize(wanted, native::DriverData::into(reply)));
    return map(reply.mi);
}

int CompletionQueue::take(int room, detail::RawCompletion* completions) {
    const std::uint32_t end = ring_.producer();
    std::uint32_t index = ring_.consumer();
    int count = 0;
    for (; count < room && index != end; ++count, index = ring_.next(index)) {
        detail::RawCompletion& completion = completions[count];
        std::memcpy(&completion, ring_.slot(index), sizeof completion);
        if (completion.status != 0) [[unlikely]]
            failures_.count(completion.queue_pair);
    }
    if (count != 0) ring_.consume(index);
    return count;
}

}  // namespace rdmx::provider::rxe
