#include "verbs/channel_poller.hpp"

#include "verbs/context_impl.hpp"

namespace rdmx {
namespace {

constexpr std::uint32_t signal_bit = 1U << 0U;
constexpr std::uint32_t watch_bit = 1U << 1U;
constexpr std::uint32_t async_bit = 1U << 2U;
constexpr std::size_t most_monitored_events = 4096;

}  // namespace

Result<std::shared_ptr<ChannelPoller>> ChannelPoller::create(ContextImpl& context, Interest interest) {
    RDMX_ASSIGN(Epoll epoll, Epoll::create());
    RDMX_TRY(epoll.add(context.always_ready()->fd(), signal_bit));
    epoll.enable(context.always_ready()->fd(), signal_bit, false);
    for (const int fd : context.platform().watch_fds()) RDMX_TRY(epoll.add(fd, watch_bit));
    return std::make_shared<ChannelPoller>(std::move(epoll), context.always_ready(), interest);
}

ChannelPoller::ChannelPoller(Epoll epoll, std::shared_ptr<const Signal> always_ready, Interest interest) noexcept
    : epoll_(std::move(epoll)), always_ready_(std::move(always_ready)), interest_(interest) {}

Result<> ChannelPoller::add_async_source(int fd) const { return epoll_.add(fd, async_bit); }

void ChannelPoller::service(ContextImpl& context, std::uint32_t ready) {
    if ((ready & watch_bit) != 0) context.check_devices();
    if ((ready & async_bit) != 0) context.route_async_events();
}

void ChannelPoller::post(const Notice& notice) {
    const bool wanted =
        interest_ == Interest::everything || (interest_ == Interest::owned_queue_pairs && notice.owner != 0);
    if (notice.event && !wanted) return;
    const std::lock_guard lock(mutex_);
    if (interest_ == Interest::everything && notices_.size() == most_monitored_events) notices_.pop_front();
    notices_.push_back(notice);
    update_signal();
}

void ChannelPoller::post_failure(std::uint64_t incarnation) {
    if (interest_ == Interest::owned_queue_pairs) post({.incarnation = incarnation, .failed = true});
}

std::optional<Notice> ChannelPoller::take() {
    const std::lock_guard lock(mutex_);
    if (notices_.empty()) return std::nullopt;
    const Notice notice = notices_.front();
    notices_.pop_front();
    update_signal();
    return notice;
}

void ChannelPoller::set_pending(bool pending) {
    const std::lock_guard lock(mutex_);
    pending_ = pending;
    update_signal();
}

void ChannelPoller::update_signal() {
    const bool wanted = pending_ || !notices_.empty();
    if (std::exchange(raised_, wanted) == wanted) return;
    epoll_.enable(always_ready_->fd(), signal_bit, wanted);
    // A disabled member stays on the set's ready list until somebody looks, and enabling it there would wake nobody.
    if (!wanted) static_cast<void>(epoll_.ready());
}

}  // namespace rdmx
