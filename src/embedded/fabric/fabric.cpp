// Moving packets over the links that exist.

#include "embedded/fabric/fabric.hpp"

namespace rdmx::embedded {

bool Fabric::serve(Link& link) {
    constexpr std::uint32_t bytes_worth_a_packet = 4096;
    Arrival arrival{.link = &link};
    std::uint32_t spent = 0;
    while (spent < run_length && !link.broken()) {
        arrival.payload = link.next(arrival.packet);
        if (arrival.payload == nullptr) break;
        if (!arrival.measure()) {
            link.mark_broken();
            break;
        }
        client_.deliver(arrival);
        spent += 1 + arrival.length / bytes_worth_a_packet;
    }
    if (spent != 0) {
        link.release();
        client_.finish_deliveries();
    }
    return (link.congested() && resume_senders(link)) || spent != 0;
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

bool Fabric::progress() {
    bool moved = false;
    // NOLINTNEXTLINE(modernize-loop-convert): a delivery can add a link.
    for (std::size_t i = 0; i < links_.size(); ++i) {
        Link& link = *links_[i];
        if (link.has_news() || link.congested()) moved = serve(link) || moved;
        if (link.broken() && &link != loop_) [[unlikely]] {
            drop(link.node());
            return true;
        }
    }
    return moved;
}

bool Fabric::request_doorbells() noexcept {
    bool asked = false;
    for (const auto& link : links_) asked = link->request_doorbell() || asked;
    return asked;
}

void Fabric::nudge_peers() noexcept {
    for (const auto& link : links_) {
        if (link.get() != loop_) link->nudge();
    }
}

void Fabric::revoke_references() noexcept {
    for (const auto& link : links_) link->revoke_references();
}

}  // namespace rdmx::embedded
