// Moving packets over the links that exist.

#include "embedded/fabric/fabric.hpp"

namespace rdmx::embedded {

bool Fabric::serve(Link& link, Pace pace) {
    constexpr std::uint32_t bytes_worth_a_packet = 4096;
    Arrival& arrival = arrival_;
    arrival.link = &link;
    std::uint32_t spent = 0;
    while (spent < run_length && !link.broken()) {
        if (spent % RingReader::prefetched_together == 0) link.prefetch_stream();
        arrival.payload = link.next(arrival.packet);
        if (arrival.payload == nullptr) break;
        if (!arrival.measure()) [[unlikely]] {
            link.mark_broken();
            break;
        }
        const std::uint64_t carried = arrival.packet.kind == PacketKind::send ? arrival.packet.address() : 0;

        if (carried != 0) client_.deliver(Acknowledgement::from_word(carried, link.node(), node_));
        client_.deliver(arrival);
        spent += 1 + arrival.length / bytes_worth_a_packet;
        // An answer is being waited for, and seldom has a successor to look for.
        if (carried != 0 && spent == 1 && pace == Pace::hurried) break;
    }
    if (spent != 0) {
        link.release();
        if (&link != loop_.get()) link.end_run(spent, arrival.payload == nullptr);
        client_.finish_deliveries();
    }
    return (link.congested() && resume_senders(link)) || spent != 0;
}

void Fabric::serve_self() {
    while (serve(*loop_)) continue;
}

bool Fabric::resume_senders(Link& link) {
    constexpr int most_resumed = 64;
    bool moved = link.flush_backlog();
    for (int i = 0; i < most_resumed; ++i) {
        const auto queue_pair = link.next_to_resume();
        if (!queue_pair) break;
        client_.resume(*queue_pair);
        moved = true;
    }
    return moved;
}

bool Fabric::read_pending_ack(Link& link) {
    const std::uint64_t word = link.broken() ? 0 : link.take_pending_ack();
    if (word != 0) client_.deliver(Acknowledgement::from_word(word, link.node(), node_));
    return word != 0;
}

bool Fabric::read_pending_acks() {
    bool any = false;
    // NOLINTNEXTLINE(modernize-loop-convert): a delivery can add a link.
    for (std::size_t i = 0; i < polled_.size(); ++i) any = read_pending_ack(*polled_[i]) || any;
    return any;
}

bool Fabric::serve_all(Pace pace) {
    bool moved = false;
    // NOLINTNEXTLINE(modernize-loop-convert): a delivery can add a link.
    for (std::size_t i = 0; i < polled_.size(); ++i) {
        Link& link = *polled_[i];
        if (link.withholds()) link.send_withheld();
        if (link.has_news() || link.congested()) moved = serve(link, pace) || moved;
        if (link.broken()) [[unlikely]] {
            drop(link.node());
            return true;
        }
    }
    return moved;
}

bool Fabric::request_doorbells() noexcept {
    bool asked = false;
    for (Link* link : polled_) asked = link->request_doorbell() || asked;
    return asked;
}

void Fabric::nudge_peers() noexcept {
    for (Link* link : polled_) link->nudge();
}

void Fabric::revoke_references() noexcept {
    loop_->revoke_references();
    for (Link* link : polled_) link->revoke_references();
    for (Link* link : resting_lenders_) link->revoke_references();
    resting_lenders_.clear();
}

void Fabric::wake(Link& link) noexcept {
    link.resting = false;
    polled_.push_back(&link);  // add() has made the room.
    crowded_.store(polled_.size() > always_polled, std::memory_order_relaxed);
}

void Fabric::rest_idle_links() {
    constexpr std::chrono::milliseconds interval{2};
    if (!crowded() || Clock::now() < next_rest_) return;
    std::size_t left = polled_.size();
    std::erase_if(polled_, [&](Link* link) {
        if (left <= always_polled || !link->can_rest()) return false;
        if (link->references_unread()) resting_lenders_.insert(link);
        --left;
        return link->resting = true;
    });
    crowded_.store(left > always_polled, std::memory_order_relaxed);
    next_rest_ = Clock::now() + interval;
}

}  // namespace rdmx::embedded
