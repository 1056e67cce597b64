#include "verbs/datagram_receives.hpp"

#include <cerrno>

namespace rdmx {
namespace {

std::uint64_t receive_size(const detail::RawReceive& request) noexcept {
    std::uint64_t total = 0;
    for (std::int32_t i = 0; i < request.slice_count; ++i) total += request.slices[i].size;
    return total;
}

}  // namespace

void DatagramReceives::guard(detail::Lane<detail::PostReceive>& lane, CompletionQueueImpl& completions) noexcept {
    unguarded_ = {std::exchange(lane.call, &post), std::exchange(lane.queue, this)};
    least_room_ = &completions.least_datagram_room;
}

Result<> DatagramReceives::check(std::string_view operation, const detail::RawReceive& request) {
    if (receive_size(request) >= datagram_header_size) return {};
    return Error(Errc::invalid_argument, operation,
                 concat("the receive has ", receive_size(request), " bytes, but a datagram needs ",
                        datagram_header_size, " for its header before the message; add datagram_header_size"));
}

int DatagramReceives::post(void* self, detail::RawReceive* first, detail::RawReceive** refused) {
    const auto& own = *static_cast<DatagramReceives*>(self);
    detail::RawReceive** link = &first;
    for (; *link != nullptr; link = &(*link)->next) {
        const std::uint64_t size = receive_size(**link);
        if (size < datagram_header_size) break;
        if (const std::uint64_t room = size - datagram_header_size;
            room < own.least_room_->load(std::memory_order_relaxed)) {
            own.least_room_->store(static_cast<std::uint32_t>(room), std::memory_order_relaxed);
        }
    }
    detail::RawReceive* const unfit = std::exchange(*link, nullptr);
    const int failure = first != nullptr ? own.unguarded_.call(own.unguarded_.queue, first, refused) : 0;
    *link = unfit;
    if (failure != 0 || unfit == nullptr) return failure;
    *refused = unfit;
    return EINVAL;
}

}  // namespace rdmx
