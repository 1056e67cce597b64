#include <rdmx/verbs/queue_pair.hpp>

#include "verbs/queue_pair_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {

using detail::Internal;

std::uint32_t QueuePair::number() const noexcept {
    const auto* core = Internal::peek<QueuePairImpl>(*this);
    return core != nullptr ? core->number : 0;
}

QueuePairType QueuePair::type() const noexcept {
    const auto* core = Internal::peek<QueuePairImpl>(*this);
    return core != nullptr ? core->type : QueuePairType::reliable;
}

QueuePairCapacity QueuePair::capacity() const noexcept {
    const auto* core = Internal::peek<QueuePairImpl>(*this);
    return core != nullptr ? core->capacity : QueuePairCapacity{0, 0, 0, 0, 0};
}

Result<QueuePairState> QueuePair::state() const {
    RDMX_ASSIGN(const QueuePairAttributes all, attributes());
    return all.state.value_or(QueuePairState::reset);
}

Result<QueuePairAttributes> QueuePair::attributes() const {
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, "query a queue pair"));
    RDMX_ASSIGN(QueuePairAttributes all, core->query());
    if (core->type == QueuePairType::datagram) {
        return QueuePairAttributes{.state = all.state,
                                   .port = all.port,
                                   .pkey_index = all.pkey_index,
                                   .qkey = all.qkey,
                                   .send_psn = all.send_psn};
    }
    all.qkey.reset();
    if (all.alternate_path && all.alternate_path->route.port == 0) all.alternate_path.reset();
    if (core->type == QueuePairType::unreliable) {
        all.responder_resources = all.initiator_depth = all.retry_count = std::nullopt;
        all.receiver_not_ready_retry_count.reset();
        all.receiver_not_ready_delay.reset();
        all.ack_timeout.reset();
    }
    return all;
}

Result<> QueuePair::modify(const QueuePairAttributes& attributes) {
    constexpr std::string_view operation = "modify a queue pair";
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, operation));
    const bool migrates = attributes.alternate_path ||
                          attributes.migration_state.value_or(MigrationState::migrated) != MigrationState::migrated;
    if (migrates && !core->device().capabilities().path_migration)
        return lacks(operation, core->device(), "path migration");
    return core->modify(attributes);
}

Result<> QueuePair::flush() {
    constexpr std::string_view operation = "flush a queue pair";
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, operation));
    // In `reset` it holds no request, and the kernel allows no way from there to `error`.
    if (core->known().state == QueuePairState::reset) {
        RDMX_ASSIGN(const QueuePairAttributes present, core->query());
        if (present.state == QueuePairState::reset) return {};
    }
    return core->modify({.state = QueuePairState::error});
}

Result<> QueuePair::resize(std::uint32_t send_depth, std::uint32_t receive_depth) {
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, "resize a queue pair"));
    return core->resize(send_depth, receive_depth);
}

Result<Ece> QueuePair::ece() const {
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, "query a queue pair's ECE options"));
    return core->ece();
}

Result<Ece> QueuePair::set_ece(const Ece& ece) {
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, "set a queue pair's ECE options"));
    return core->set_ece(ece);
}

Result<std::optional<AsyncEvent>> QueuePair::try_next_event() { return next_event_of(*this); }

Result<> QueuePair::destroy() {
    const auto* core = Internal::peek<QueuePairImpl>(*this);
    if (core == nullptr || core->inherited() || core->handshakes == 0)
        return destroy_handle(*this, "destroy a queue pair");
    *this = {};
    return {};
}

Result<ibv_qp*> QueuePair::native() const { return native_of<ibv_qp>(*this); }

}  // namespace rdmx
