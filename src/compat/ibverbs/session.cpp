#include "compat/ibverbs/session.hpp"

#include <cstdlib>

#include "base/per_process.hpp"
#include "embedded/node.hpp"

namespace rdmx::compat::ibverbs {
namespace {

struct OwnContext {
    std::mutex mutex;
    Context context;
    embedded::Node* node = nullptr;
};

std::atomic<pid_t> process_with_context{0};

// The context outlives the program's destructors, but leak checkers take a running thread for lost memory. Other
// libraries' destructors may still wait for the device, and a handler that is added now runs after all of those.
[[gnu::destructor]] void stop_device_thread() {
    if (process_with_context != getpid()) return;
    on_exit([](int /*status*/, void* /*argument*/) { per_process<OwnContext>().node->stop_thread(); }, nullptr);
}

}  // namespace

Result<const Context*> embedded_context() {
    auto& own = per_process<OwnContext>();
    const NoCancel no_cancel;
    const std::lock_guard lock(own.mutex);
    if (!own.context) {
        Result<Context> opened = Context::open({.backend = Backend::embedded});
        if (!opened) logger().log(LogLevel::warn, opened.error().message());
        RDMX_ASSIGN(own.context, std::move(opened));
        ContextImpl& state = *detail::Internal::peek<ContextImpl>(own.context);
        if (const auto records = state.list_devices(); records && !records->empty()) {
            RDMX_ASSIGN(const auto session, Session::open(state.platform(), *records->front(), true));
            own.node = &session->node();
            process_with_context = getpid();
        }
    }
    return &own.context;
}

Result<ContextImpl*> embedded_state() {
    RDMX_ASSIGN(const Context* context, embedded_context());
    return detail::Internal::peek<ContextImpl>(*context);
}

Result<> EventFile::open(abi::DeviceFile& parent, std::uint32_t descriptor, bool lent) {
    RDMX_ASSIGN(file_, parent.adopt(static_cast<int>(descriptor)));
    if (!lent) {
        RDMX_ASSIGN(shown_, Epoll::create());
        RDMX_TRY(shown_->add(file_->fd(), 1));
    }
    reader_.open(fd(), file_->fd());
    return {};
}

void EventFile::close() {
    reader_.close();
    shown_.reset();
    file_.reset();
}

Session::Session(GatePage page, discovery::Platform& platform, discovery::DeviceRecord record) noexcept
    : page_(std::move(page)), platform_(platform), record_(std::move(record)) {}

Result<std::shared_ptr<Session>> Session::open() {
    RDMX_ASSIGN(ContextImpl * context, embedded_state());
    RDMX_ASSIGN(const auto records, context->list_devices());
    if (records.empty()) return refusal(ENODEV, "the embedded device has been removed");
    RDMX_ASSIGN(auto session, open(context->platform(), *records.front(), false));
    const embedded::Node::Locked locked(*session->node_);
    session->node_->connections.awaits_listeners = true;
    return session;
}

Result<std::shared_ptr<Session>> Session::open(discovery::Platform& platform, const discovery::DeviceRecord& record,
                                               bool lent) {
    RDMX_ASSIGN(GatePage page, GatePage::create());
    // Closing an inherited file would take a lock that a thread of the parent may have held.
    std::shared_ptr<Session> session(new Session(std::move(page), platform, record), [](Session* own) {
        if (!own->inherited()) delete own;
    });
    RDMX_ASSIGN(session->file_, platform.open_verbs(record));
    std::uint64_t node = 0;
    RDMX_ASSIGN(const auto reply, session->run<uverbs::GetContext>({}, uverbs::DriverData::into(node)));
    session->node_ = reinterpret_cast<embedded::Node*>(node);
    session->completion_vectors_ = static_cast<int>(reply->num_comp_vectors);
    session->lent_ = lent;
    RDMX_TRY(session->async_events.open(*session->file_, reply->async_fd, lent));
    return session;
}

void Session::close() {
    if (!usable()) return;
    async_events.close();
    page_.gate() = Gate::removed;
    file_.reset();
}

const embedded::Limits& Session::limits() const noexcept { return node_->settings.limits; }

Error Session::name_limit(std::uint32_t command, const Error& shortage) const {
    const auto named = [&](std::string_view name, std::uint32_t most) {
        return refusal(ENOMEM, concat("memory is short, or this process has reached ", name, ", which is ", most));
    };
    switch (command) {
        case uverbs::AllocPd::number: return named("max_pd", limits().protection_domains);
        case uverbs::RegMr::number:
        case uverbs::AllocMw::number: return named("max_mr", limits().regions);
        case uverbs::CreateAh::number: return named("max_ah", limits().address_handles);
        case uverbs::CreateCq::number: return named("max_cq", limits().completion_queues);
        case uverbs::CreateQp::number: return named("max_qp", limits().queue_pairs);
        case uverbs::CreateSrq::number: return named("max_srq", limits().queue_pairs);
        default: return shortage;
    }
}

Result<> Session::check() const {
    if (usable()) return {};
    return refusal(EBADF, inherited() ? "the object belongs to the process that forked this one; make a new one"
                                      : "the object's context has been closed");
}

Result<std::vector<GidEntry>> Session::gids(std::uint32_t port) const {
    if (port > UINT8_MAX) return refusal(EINVAL, "there is no such port");
    return platform_.gids(record_, static_cast<std::uint8_t>(port));
}

Result<std::vector<std::uint16_t>> Session::pkeys(std::uint8_t port) const { return platform_.pkeys(record_, port); }

}  // namespace rdmx::compat::ibverbs
