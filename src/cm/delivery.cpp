// Handing queued events to the application.

#include "cm/channel_impl.hpp"
#include "cm/id_impl.hpp"

namespace rdmx::cm {

struct ChannelImpl::Delivery {
    Event event;
    std::shared_ptr<IdImpl> id;
    /// Its own reference, so that a handler can destroy its id or replace itself.
    std::shared_ptr<detail::EventHandler> handler;
};

std::optional<ChannelImpl::Delivery> ChannelImpl::take_next() {
    const Lock lock(shared_from_this());
    if (closed_ || queue_.empty()) return std::nullopt;
    Event event = std::move(queue_.front().event);
    queue_.pop_front();
    auto id = find(event.key());
    --id->queued_events;
    detail::Internal::set_user_data(event, id->user_data.load(std::memory_order_relaxed));
    auto handler = id->handler(event.kind());
    return Delivery{std::move(event), std::move(id), std::move(handler)};
}

void ChannelImpl::expect_wait() {
    if (const Lock lock(shared_from_this()); closed_ || !queue_.empty()) return;
    file->expect_wait();
}

Result<std::optional<Event>> ChannelImpl::deliver(bool pull, std::size_t& count) {
    constexpr std::string_view operation = "take connection events";
    struct Delivering {
        explicit Delivering(ChannelImpl& own) : channel(own) {
            const Lock lock(channel.shared_from_this());
            channel.delivering_ = true;
            waiting = channel.queue_.size();
            closed = channel.closed_;
        }
        Delivering(const Delivering&) = delete;
        Delivering& operator=(const Delivering&) = delete;
        ~Delivering() {
            if (channel.inherited()) return;
            const Lock lock(channel.shared_from_this());
            channel.delivering_ = false;
            channel.pulled_ = pulled;
        }
        ChannelImpl& channel;
        std::size_t waiting = 0;
        bool closed = false;
        bool pulled = false;
    };
    Delivering delivering(*this);
    const auto destroyed = [operation] { return Error(Errc::cancelled, operation, "the channel has been destroyed"); };
    const auto waiting = [&]() -> Result<std::size_t> {
        const Lock lock(shared_from_this());
        if (closed_) return destroyed();
        return queue_.size();
    };

    // What handlers queue meanwhile waits for the next round, so that each call ends.
    const auto hand_over = [&](std::size_t due) -> Result<std::optional<Event>> {
        for (; due != 0; --due) {
            auto next = take_next();
            if (!next) break;
            ++count;
            if (next->handler) {
                next->handler->handle(next->event);
                if (inherited()) return inherited_error(operation);
            } else if (pull) {
                delivering.pulled = true;
                return std::move(next->event);
            } else if (next->event.is<ConnectResponse>()) {
                const Lock lock(*next->id);
                static_cast<void>(next->id->reject({}, RejectReason::by_application));
            }
        }
        return std::nullopt;
    };

    if (delivering.closed) return destroyed();
    if (pull) {
        // The kernel is asked only if nothing that was read earlier can be returned.
        auto earlier = hand_over(delivering.waiting);
        if (!earlier || earlier->has_value()) return earlier;
    }
    RDMX_TRY(gather());
    RDMX_ASSIGN(const std::size_t gathered, waiting());
    return hand_over(gathered);
}

}  // namespace rdmx::cm
