#include <rdmx/verbs/queue_pair_pool.hpp>

#include <algorithm>
#include <map>

#include "verbs/completion_impls.hpp"
#include "verbs/protection_domain_impl.hpp"
#include "verbs/queue_pair_creation.hpp"
#include "verbs/refusals.hpp"
#include "verbs/shared_receive_queue_impl.hpp"

namespace rdmx {
namespace {

constexpr std::string_view creating_a_pool = "create a pool of queue pairs";

/// A pool is a Resource for the sake of its parents, and has nothing in the device.
class NoBacking final : public provider::Object {
public:
    Result<> destroy() override { return {}; }
};

class QueuePairPoolImpl final : public Resource,
                                public QueuePairImpl::Recycler,
                                public std::enable_shared_from_this<QueuePairPoolImpl> {
public:
    QueuePairPoolImpl(DeviceImpl& device, NoBacking& /*backing*/, QueuePairParents parents,
                      const QueuePairPoolOptions& options)
        : Resource(device), made_from_(std::move(parents)), options_(options) {}

    Result<> fill(std::string_view operation) {
        for (std::size_t made = 0; made < options_.size; ++made) {
            RDMX_ASSIGN(auto core, create(operation));
            ready_.push_back({std::move(core)});
        }
        return {};
    }

    Result<std::shared_ptr<QueuePairImpl>> take(std::string_view operation) {
        RDMX_TRY(device().check(operation));
        {
            const std::lock_guard lock(pool_mutex_);
            if (ready_.empty()) wake_rested();
            if (!ready_.empty()) {
                Unused last = std::move(ready_.back());
                ready_.pop_back();
                if (last.served) ++counts_.reused;
                return std::move(last.core);
            }
        }
        return create(operation);
    }

    bool take_back(std::shared_ptr<QueuePairImpl> core) override {
        // An ack timeout of 0 is for ever, and leaves the packets' lifetime unknown.
        const std::chrono::nanoseconds time_wait = core->known().ack_timeout;
        if (time_wait.count() == 0 || core->has_dependants() || counts().unused >= options_.size) return false;
        if (!core->renew(options_.queue_pair)) return false;

        const Clock::time_point end = std::max(Wait(time_wait).deadline(), Wait(options_.least_time_wait).deadline());
        const std::lock_guard lock(pool_mutex_);
        if (ready_.size() + resting_.size() >= options_.size) return false;
        resting_.emplace(end, Unused{std::move(core), true, made_from_.send->drains(), made_from_.receive->drains()});
        return true;
    }

    QueuePairPoolCounts counts() {
        const std::lock_guard lock(pool_mutex_);
        counts_.unused = ready_.size() + resting_.size();
        return counts_;
    }

private:
    struct Unused {
        std::shared_ptr<QueuePairImpl> core;
        bool served = false;
        // The completion queues' drains() just after its reset.
        std::uint64_t send_drains = 0;
        std::uint64_t receive_drains = 0;
    };

    Result<std::shared_ptr<QueuePairImpl>> create(std::string_view operation) {
        RDMX_ASSIGN(auto core, QueuePairParents(made_from_).create(operation, options_.queue_pair));
        core->set_recycler(weak_from_this());
        const std::lock_guard lock(pool_mutex_);
        ++counts_.created;
        return core;
    }

    void wake_rested() {
        // The first poll may have begun before the reset, and the second then returns the last completions. By the
        // third, the application has dealt with them.
        constexpr std::uint64_t polls = 3;
        const Clock::time_point now = Clock::now();
        for (auto next = resting_.begin(); next != resting_.end(); next = resting_.erase(next)) {
            Unused& unused = next->second;
            if (next->first > now || made_from_.send->drains() < unused.send_drains + polls ||
                made_from_.receive->drains() < unused.receive_drains + polls) {
                break;
            }
            ready_.push_back(std::move(unused));
        }
        if (ready_.empty()) return;
        device().route_async_events();
        for (const Unused& unused : ready_) unused.core->forget_events();
    }

    const QueuePairParents made_from_;
    const QueuePairPoolOptions options_;

    std::mutex pool_mutex_;  // Never taken under another lock of the device's.
    std::vector<Unused> ready_;
    std::multimap<Clock::time_point, Unused> resting_;
    QueuePairPoolCounts counts_;
};

}  // namespace

using detail::Internal;

Result<QueuePairPool> ProtectionDomain::create_queue_pair_pool(const CompletionQueue& completions,
                                                               const QueuePairPoolOptions& options) const {
    return create_queue_pair_pool(completions, completions, options);
}

Result<QueuePairPool> ProtectionDomain::create_queue_pair_pool(const CompletionQueue& send_completions,
                                                               const CompletionQueue& receive_completions,
                                                               const QueuePairPoolOptions& options) const {
    RDMX_ASSIGN(QueuePairPool pool, create_empty_pool(*this, send_completions, receive_completions, options));
    RDMX_TRY(Internal::peek<QueuePairPoolImpl>(pool)->fill(creating_a_pool));
    return pool;
}

Result<QueuePairPool> create_empty_pool(const ProtectionDomain& domain, const CompletionQueue& send_completions,
                                        const CompletionQueue& receive_completions,
                                        const QueuePairPoolOptions& options) {
    constexpr std::string_view operation = creating_a_pool;
    RDMX_ASSIGN(const auto parents, QueuePairParents::of(operation, domain, send_completions, receive_completions,
                                                         options.queue_pair.shared_receive_queue));
    DeviceImpl& device = parents.domain->device();
    if (options.queue_pair.type != QueuePairType::reliable) {
        return Error(
            Errc::invalid_argument, operation,
            concat("only reliable queue pairs can be pooled, and these would be ", to_string(options.queue_pair.type)));
    }
    if (options.size == 0) return Error(Errc::invalid_argument, operation, "size is 0, and must be at least 1");
    if (options.least_time_wait.count() < 0)
        return Error(Errc::invalid_argument, operation, "least_time_wait is negative");
    RDMX_TRY(check_limit(operation, device, "size", options.size, device.limits().max_queue_pairs));

    std::shared_ptr<QueuePairPoolImpl> pool;
    {
        const DeviceImpl::ControlLock control(device);
        RDMX_TRY(control.check(operation));
        pool = Resource::create<QueuePairPoolImpl>(control, device,
                                                   {parents.domain, parents.send, parents.receive, parents.shared},
                                                   std::make_unique<NoBacking>(), parents, options);
    }
    parents.send->count_drains();
    parents.receive->count_drains();
    return Internal::wrap<QueuePairPool>(std::move(pool));
}

Result<QueuePair> QueuePairPool::take() const {
    constexpr std::string_view operation = "take a queue pair from a pool";
    RDMX_ASSIGN(const auto pool, Internal::use<QueuePairPoolImpl>(*this, operation));
    RDMX_ASSIGN(auto core, pool->take(operation));
    return QueuePairImpl::handle(std::move(core));
}

Result<QueuePairPoolCounts> QueuePairPool::counts() const {
    RDMX_ASSIGN(const auto pool, Internal::use<QueuePairPoolImpl>(*this, "count a pool's queue pairs"));
    return pool->counts();
}

}  // namespace rdmx
