// The data path's entries, with their short ways for a conversation of tiny messages. Those make the same checks as the
// general ways, and leave anything unusual to them untouched. None sends to its own node, so none has to settle.
//
// Each is flattened: what it calls is compiled into it, less the cases that it has ruled out.

#include "embedded/node.hpp"

namespace rdmx::embedded {

[[gnu::flatten]] int Node::post(QueuePair& queue_pair, detail::RawSend* first, detail::RawSend** refused) {
    if (first == nullptr || first->next != nullptr || faults_ ||
        queue_pair.has_local_peer.load(std::memory_order_relaxed) || !lock_.lock_if_plain()) [[unlikely]] {
        return post_any(queue_pair, first, refused);
    }
    if (first->opcode == detail::Opcode::send && first->slice_count == 1 && first->slices->size <= tiny_size &&
        queue_pair.state() == QueuePairState::ready_to_send && queue_pair.requester.send_at_once(*first)) [[likely]] {
        lock_.unlock();
        return 0;
    }
    return finish_post(queue_pair, first, refused);
}

int Node::finish_post(QueuePair& queue_pair, detail::RawSend* first, detail::RawSend** refused) {
    const Locked locked(*this, std::adopt_lock);
    count_post();
    return queue_pair.post(first, refused);
}

[[gnu::flatten]] int Node::post(QueuePair& queue_pair, detail::RawReceive* first, detail::RawReceive** refused) {
    if (first != nullptr && first->next == nullptr && !faults_ && lock_.lock_if_plain()) [[likely]] {
        const bool taken = first->slice_count == 1 && queue_pair.state() == QueuePairState::ready_to_send &&
                           queue_pair.description.shared == nullptr &&
                           queue_pair.responder.receives().push(*first) == 0;
        lock_.unlock();
        if (taken) [[likely]] {
            return 0;
        }
    }
    return post_any(queue_pair, first, refused);
}

// An answer is a send that carries the acknowledgement of its queue pair's only request.
Node::Taken Node::take_answer(Link& link, const CompletionQueue& queue, detail::RawCompletion& completion) {
    Packet packet;
    if (!link.peek(packet) || packet.size > tiny_size || !Acknowledgement::goes_with(packet.address(), packet))
        [[unlikely]] {
        return Taken::nothing;
    }
    QueuePair* const target = adapter.find_queue_pair(packet.destination);
    if (target == nullptr || &*target->receive_completions != &queue || !queue.takes_two_quietly()) [[unlikely]] {
        return Taken::nothing;
    }
    std::byte* const room = target->responder.room_at_once(packet, link.node());
    if (room == nullptr || !link.converses() ||
        !target->requester.complete_at_once(Acknowledgement::from_word(packet.address(), link.node(), fabric.node())))
        [[unlikely]] {
        return Taken::nothing;
    }
    copy_bytes(room, link.skip(packet), packet.size);
    link.withhold(Acknowledgement::of(packet).as_word(), fabric.node());
    link.release();
    if (queue.size() != 0) [[unlikely]] {
        target->responder.finish_at_once(
            packet, target->receive_completions->push(CompletionStatus::success, false).completion);
        return Taken::into_queue;
    }
    target->responder.finish_at_once(packet, completion = {});
    return Taken::for_caller;
}

[[gnu::flatten, gnu::hot]] int Node::poll(CompletionQueue& queue, int capacity, detail::RawCompletion* completions) {
    if (faults_ || capacity <= 0 || !lock_.lock_if_plain()) [[unlikely]] {
        return poll_any(queue, capacity, completions);
    }
    Link* const link = queue.size() == 0 ? fabric.only_news() : nullptr;
    const Taken taken = link != nullptr ? take_answer(*link, queue, *completions) : Taken::nothing;
    if (taken != Taken::nothing) count_poll();
    if (taken != Taken::for_caller) [[unlikely]] {
        return finish_poll(queue, capacity, completions);
    }
    empty_polls_ = 0;
    lock_.unlock();
    return 1;
}

}  // namespace rdmx::embedded
