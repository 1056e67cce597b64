#include "embedded/shards.hpp"

#include <algorithm>

namespace rdmx::embedded {
namespace {

std::array<CompletionQueue*, 4> completion_queues_of(const QueuePair& one, const QueuePair& other) noexcept {
    return {&*one.send_completions, &*one.receive_completions, &*other.send_completions, &*other.receive_completions};
}

detail::RawSend* carry_out_each(QueuePair& sender, QueuePair& peer, detail::RawSend* first) {
    while (first != nullptr && sender.requester.carry_out(*first, peer.responder)) first = first->next;
    return first;
}

}  // namespace

std::unique_lock<Lock> Shards::enter(const CompletionQueue& queue) noexcept {
    while (Lock* const shard = queue.shard) {
        std::unique_lock held(*shard);
        if (queue.shard == shard) return held;
    }
    return {};
}

detail::RawSend* Shards::post(QueuePair& queue_pair, detail::RawSend* first) const {
    const auto held = enter(*queue_pair.send_completions);
    QueuePair* const peer = held ? adapter_.find_queue_pair(queue_pair.context.peer) : nullptr;
    const auto is_held = [&held](const CompletionQueue* queue) { return queue->shard == held.mutex(); };
    if (peer == nullptr || !std::ranges::all_of(completion_queues_of(queue_pair, *peer), is_held)) return first;
    return carry_out_each(queue_pair, *peer, first);
}

detail::RawSend* Shards::post_locked(QueuePair& queue_pair, detail::RawSend* first) {
    QueuePair* const peer = adapter_.find_queue_pair(queue_pair.context.peer);
    if (peer == nullptr) return first;
    if (first_sender_ == std::thread::id()) first_sender_ = std::this_thread::get_id();
    if (handed_out_ != 0 || first_sender_ != std::this_thread::get_id()) unite(queue_pair, *peer);
    return carry_out_each(queue_pair, *peer, first);
}

void Shards::unite(const QueuePair& one, const QueuePair& other) noexcept {
    const auto queues = completion_queues_of(one, other);
    // A queue moves only to a lower shard, so pairs that share one soon agree.
    Lock* lowest = nullptr;
    for (const CompletionQueue* queue : queues) {
        if (Lock* const shard = queue->shard; shard != nullptr && (lowest == nullptr || shard < lowest)) lowest = shard;
    }
    if (lowest == nullptr) {
        lowest = &shards_[handed_out_ % shards_.size()];
        if (handed_out_++ < shards_.size()) node_lock_.enclose(*lowest);
    }
    for (CompletionQueue* queue : queues) queue->shard = lowest;
}

}  // namespace rdmx::embedded
