#include <rdmx/discovery/device_watch.hpp>

#include <algorithm>
#include <deque>

#include "base/gate_page.hpp"
#include "base/object.hpp"
#include "base/polling.hpp"
#include "discovery/kernel_platform.hpp"

namespace rdmx::discovery {
namespace {

using detail::Internal;

constexpr std::string_view watching_devices = "watch devices";

bool lists_device(const std::vector<DeviceRecord>& records, const DeviceRecord& wanted) {
    return std::any_of(records.begin(), records.end(), [&](const DeviceRecord& record) {
        if (record.info.index && wanted.info.index) return record.info.index == wanted.info.index;
        return record.incarnation == wanted.incarnation;
    });
}

// It compares lists, rather than read netlink's notices, which old kernels lack and containers do not hear.
class WatchImpl final : public detail::Object {
public:
    WatchImpl(GatePage page, std::shared_ptr<Platform> platform, Epoll epoll, Signal undelivered)
        : page_(std::move(page)),
          platform_(std::move(platform)),
          epoll_(std::move(epoll)),
          undelivered_(std::move(undelivered)) {}

    [[nodiscard]] bool inherited() const noexcept override { return page_.inherited(); }
    [[nodiscard]] int fd() const noexcept { return epoll_.fd(); }

    Result<> refresh() {
        stale_ = platform_->drain_watch() || stale_;
        if (!stale_) return {};
        undelivered_.raise();
        RDMX_ASSIGN(std::vector<DeviceRecord> present, platform_->devices());
        std::erase_if(present, [](const DeviceRecord& record) { return record.node.empty(); });
        for (const DeviceRecord& record : known_) {
            if (!lists_device(present, record)) changes_.push_back({ChangeKind::removed, record.info});
        }
        for (const DeviceRecord& record : present) {
            if (!lists_device(known_, record)) changes_.push_back({ChangeKind::added, record.info});
        }
        known_ = std::move(present);
        stale_ = false;
        if (changes_.empty()) undelivered_.clear();
        return {};
    }

    Result<std::optional<DeviceChange>> take() {
        if (changes_.empty()) RDMX_TRY(refresh());
        if (changes_.empty()) return std::nullopt;
        DeviceChange change = std::move(changes_.front());
        changes_.pop_front();
        if (changes_.empty()) undelivered_.clear();
        return change;
    }

private:
    GatePage page_;
    std::shared_ptr<Platform> platform_;
    Epoll epoll_;
    Signal undelivered_;
    bool stale_ = true;
    std::vector<DeviceRecord> known_;
    std::deque<DeviceChange> changes_;
};

}  // namespace

Result<DeviceWatch> DeviceWatch::create() {
    RDMX_ASSIGN(GatePage page, GatePage::create());
    RDMX_ASSIGN(Epoll epoll, Epoll::create());
    RDMX_ASSIGN(Signal undelivered, Signal::create());
    std::shared_ptr<Platform> platform = make_kernel_platform();
    if (platform->watch_fds().empty()) {
        return Error(Errc::not_supported, watching_devices,
                     "neither inotify nor the uevent socket can be opened; see `ulimit -n` and "
                     "`sysctl fs.inotify.max_user_instances`");
    }
    RDMX_TRY(epoll.add(undelivered.fd(), 1));
    for (const int source : platform->watch_fds()) RDMX_TRY(epoll.add(source, 1));
    auto state =
        std::make_shared<WatchImpl>(std::move(page), std::move(platform), std::move(epoll), std::move(undelivered));
    RDMX_TRY(state->refresh());
    return Internal::wrap<DeviceWatch>(std::move(state));
}

int DeviceWatch::fd() const noexcept {
    const auto* state = Internal::peek<WatchImpl>(*this);
    return state != nullptr ? state->fd() : -1;
}

Result<DeviceChange> DeviceWatch::next(const Wait& wait) {
    return wait_for(fd(), wait, watching_devices, [this] { return try_next(); });
}

Result<std::optional<DeviceChange>> DeviceWatch::try_next() {
    RDMX_ASSIGN(const auto state, Internal::use<WatchImpl>(*this, watching_devices));
    return state->take();
}

}  // namespace rdmx::discovery
