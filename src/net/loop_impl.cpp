#include "net/loop_impl.hpp"

#include <algorithm>

#include "net/loop_domain.hpp"
#include "net/message_queue_pair.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::net {

Result<std::shared_ptr<LoopImpl>> LoopImpl::create(const Context& context, const LoopOptions& options) {
    if (options.poll_time.count() < 0 || options.shared_receive_depth == 0) {
        return Error(Errc::invalid_argument, "create a loop",
                     "poll_time cannot be negative, and shared_receive_depth must be at least 1");
    }
    RDMX_ASSIGN(cm::EventChannel channel, cm::EventChannel::create(context));
    RDMX_ASSIGN(GatePage page, GatePage::create());
    RDMX_ASSIGN(Epoll epoll, Epoll::create());
    RDMX_ASSIGN(Signal signal, Signal::create());
    RDMX_ASSIGN(Timer timer, Timer::create());
    RDMX_TRY(epoll.add(signal.fd(), signalled));
    RDMX_TRY(epoll.add(timer.fd(), timed));
    RDMX_TRY(epoll.add(channel.fd(), events));
    return std::make_shared<LoopImpl>(Parts{std::make_shared<GatePage>(std::move(page)), share_handle(context),
                                            std::move(channel), std::move(epoll), std::move(signal), std::move(timer)},
                                      options);
}

LoopImpl::LoopImpl(Parts parts, const LoopOptions& own_options)
    : page(std::move(parts.page)),
      context(std::move(parts.context)),
      options(own_options),
      channel(std::move(parts.channel)),
      epoll_(std::move(parts.epoll)),
      signal_(std::move(parts.signal)),
      deadlines_(std::move(parts.timer)) {}

LoopImpl::~LoopImpl() {
    for (auto& operation : operations_) {
        if (!operation->in_use) continue;
        // Only a wait for a time, a descriptor or a promise can be unfinished: other owners keep the loop alive.
        if (!operation->done) give_up(*operation, Errc::cancelled, "its loop has been destroyed");
        if (!operation->in_use) continue;  // It was detached.
        operation->unlink();
        operation.release()->lose_loop();
    }
}

void LoopImpl::on_handle_released() noexcept {
    released_ = true;
    if (!running_) destroy_tasks();
}

void LoopImpl::destroy_tasks() noexcept {
    std::vector<Task<>> unstarted;
    {
        const std::lock_guard lock(mail_mutex_);
        unstarted.swap(new_tasks_);
    }
    ended_tasks_.clear();
    // The newest goes first, since it may refer to the task that spawned it.
    while (!unstarted.empty()) unstarted.pop_back();
    while (!tasks_.empty()) tasks_.pop_back();
}

const Logger& LoopImpl::logger() const noexcept { return Internal::peek<ContextImpl>(context)->logger(); }

LoopCounters LoopImpl::counters() const noexcept {
    std::unique_lock lock(mail_mutex_);
    LoopCounters all{.tasks = task_count_ + new_tasks_.size()};
    lock.unlock();
    for (const auto& operation : operations_) all.operations += operation->in_use && !operation->done ? 1U : 0U;
    const auto add = [](auto& sum, const auto& one, auto... fields) {
        ((sum.*fields += one.*fields), ...);
        sum.oldest_send_age = std::max(sum.oldest_send_age, one.oldest_send_age);
    };
    for (const auto& [pair, generation] : pairs_) {
        if (pair == nullptr || pair->reason()) continue;
        if (pair->protocol) {
            using S = StreamCounters;
            ++all.open_streams;
            add(all.streams, pair->protocol->counters(), &S::bytes_sent, &S::bytes_received, &S::messages_sent,
                &S::messages_received, &S::queued_bytes, &S::unread_bytes);
        } else {
            using C = ConnectionCounters;
            ++all.open_connections;
            add(all.connections, pair->counters(), &C::messages_sent, &C::bytes_sent, &C::messages_received,
                &C::bytes_received, &C::bytes_written, &C::bytes_read, &C::posted, &C::queued, &C::unread);
        }
    }
    return all;
}

void LoopImpl::set_deadline(Timed& target, Clock::time_point deadline) {
    deadlines_.set(target, deadline);
    if (watched_ && !running_) deadlines_.arm();
}

Result<> LoopImpl::watch(Watcher& watcher, int fd) {
    RDMX_TRY(epoll_.add(fd, watched));
    watchers_.push_back(watcher);
    return {};
}

void LoopImpl::unwatch(Watcher& watcher, int fd) noexcept {
    epoll_.remove(fd);
    watcher.unlink();
}

Result<Domain> LoopImpl::own_domain(const Device& device) {
    std::erase_if(domains_, [](const Domain& domain) { return domain.device().removed(); });
    for (const Domain& domain : domains_) {
        if (domain.device() == device) return domain.share();
    }
    RDMX_ASSIGN(Domain domain, Domain::create(device));
    domains_.push_back(domain.share());
    return domain;
}

Result<LoopDomain*> LoopImpl::loop_domain_of(const Domain& domain) {
    for (const auto& loop_domain : loop_domains_) {
        if (loop_domain->domain == domain && !loop_domain->failed()) return loop_domain.get();
    }
    // An idle loop domain is kept for reconnects, but must not hold on to every domain that the application has ever
    // used.
    std::erase_if(loop_domains_, [this](const auto& loop_domain) {
        return loop_domain->idle() && std::ranges::find(domains_, loop_domain->domain) == domains_.end();
    });
    RDMX_ASSIGN(auto loop_domain, LoopDomain::create(*this, domain, epoll_, completions));
    return loop_domains_.emplace_back(std::move(loop_domain)).get();
}

WorkId LoopImpl::enrol(MessageQueuePair& pair) {
    if (vacancies_.empty()) {
        vacancies_.push_back(static_cast<std::uint32_t>(pairs_.size()));
        pairs_.emplace_back();
        vacancies_.reserve(pairs_.capacity());
    }
    const std::uint32_t index = vacancies_.back();
    vacancies_.pop_back();
    pairs_[index].pair = &pair;
    return {WorkKind::receive, index, pairs_[index].generation};
}

void LoopImpl::withdraw(WorkId token) noexcept {
    pairs_[token.index] = {nullptr, token.generation + 1};
    vacancies_.push_back(token.index);
}

void LoopImpl::end_soon(WorkId token) {
    failed_.push_back(token);
    needs_clean_up_ = true;
    wake();
}

}  // namespace rdmx::net
