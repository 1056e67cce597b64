#include <rdmx/testing/faults.hpp>

#include "cm/id_impl.hpp"
#include "discovery/tracing.hpp"
#include "embedded/faults/injector.hpp"
#include "embedded/platform.hpp"
#include "providers/choose_provider.hpp"
#include "verbs/device_impl.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/settings.hpp"

namespace rdmx::testing {
namespace {

using embedded::Effect;
using embedded::Occasion;

static_assert(static_cast<int>(Step::lookup_reply) == static_cast<int>(embedded::HandshakeStep::lookup_reply));
static_assert(static_cast<std::size_t>(Habit::ece_masked_late) == sizeof(embedded::Habits));
static_assert(static_cast<int>(Administrator::busy) == static_cast<int>(embedded::subnet::Administrator::busy));
static_assert(static_cast<std::uint32_t>(Command::get_context) == Occasion::verbs);

embedded::FaultPlan plan_of(const FaultOptions& options, const ContextSettings& settings) {
    embedded::FaultPlan plan{.settings = {.fabric = resolve_fabric(options.context).value(),
                                          .transport = settings.transport,
                                          .logger = settings.logger},
                             .seed = options.seed};
    for (const Habit habit : options.habits) embedded::add_habit(plan.settings, static_cast<std::uint32_t>(habit));
    const auto limit = [&plan](std::string_view name, std::optional<std::uint64_t> value) {
        if (value) embedded::set_limit(plan.settings, name, *value).value();
    };
    const EmbeddedLimits& limits = options.limits;
    limit("max_region_size", limits.max_region_size);
    limit("max_regions", limits.max_regions);
    limit("max_protection_domains", limits.max_protection_domains);
    limit("max_completion_queues", limits.max_completion_queues);
    limit("max_completion_queue_capacity", limits.max_completion_queue_capacity);
    limit("completion_vectors", limits.completion_vectors);
    limit("max_queue_pairs", limits.max_queue_pairs);
    limit("max_queue_depth", limits.max_queue_depth);
    limit("max_slices", limits.max_slices);
    limit("max_read_depth", limits.max_read_depth);
    limit("max_address_handles", limits.max_address_handles);
    limit("max_inline_bytes", limits.max_inline_bytes);
    limit("max_message_size", limits.max_message_size);
    limit("max_ids", limits.max_ids);
    limit("max_backlog", limits.max_backlog);
    for (const GidEntry& entry : options.gids) embedded::add_gid(plan.settings, entry).value();
    if (options.handshake_timeout) embedded::set_handshake_timeout(plan.settings, *options.handshake_timeout).value();
    embedded::parse_faults("read FaultOptions::rules", options.rules, plan).value();
    return plan;
}

/// The node's injector, with its lock held.
class LockedInjector {
public:
    LockedInjector(const Context& context, embedded::Node* node)
        : context_(detail::Internal::use<ContextImpl>(context, "set a fault").value()), node_(*node), locked_(node_) {
        node_.fabric.progress();  // What has reached the device came before the fault.
    }

    embedded::Injector* operator->() const noexcept { return node_.faults(); }
    [[nodiscard]] bool owns(const ContextImpl& context) const noexcept { return &context == context_.get(); }

    void add(Occasion occasion, const Effect& effect, When when, double chance) const {
        const embedded::FaultRule rule{occasion, effect, when.after, when.times, chance};
        embedded::check_rule(rule).value();
        node_.faults()->add(rule);
    }

    void apply_to_subnet(const Effect& effect) const {
        embedded::check_transport({.effect = effect}, node_.settings.transport).value();
        node_.faults()->apply(effect, {});
    }

private:
    std::shared_ptr<ContextImpl> context_;
    embedded::Node& node_;
    embedded::Node::Locked locked_;
};

Occasion occasion_at(Command command) { return {Occasion::Kind::command, static_cast<std::uint32_t>(command)}; }
Occasion occasion_at(Step step) { return {Occasion::Kind::step, static_cast<std::uint32_t>(step)}; }

}  // namespace

Faults::Faults(const FaultOptions& options) {
    ContextOptions chosen = options.context;
    if (chosen.backend.value_or(Backend::embedded) != Backend::embedded) {
        embedded::bad_fault("only the embedded device takes faults, so leave the back end unset").raise();
    }
    chosen.backend = Backend::embedded;
    chosen.verbs = chosen.verbs.value_or(VerbsProvider::native);
    const ContextSettings settings = resolve_settings(chosen).value();
    const auto platform = embedded::Platform::create(plan_of(options, settings)).value();
    node_ = &platform->node();
    context_ =
        ContextImpl::create(discovery::with_tracing(platform, settings.logger), provider::default_chooser(), settings)
            .value();
}

void Faults::fail(Command command, int error, When when, double chance) {
    LockedInjector(context_, node_)
        .add(occasion_at(command), {.kind = Effect::Kind::fail, .status = error}, when, chance);
}

void Faults::delay(Command command, std::chrono::microseconds time, When when, double chance) {
    LockedInjector(context_, node_)
        .add(occasion_at(command), {.kind = Effect::Kind::delay, .time = time}, when, chance);
}

void Faults::reject(Step step, std::optional<std::uint8_t> reason, When when, double chance) {
    const Effect effect{.kind = Effect::Kind::reject, .status = reason.value_or(0)};
    LockedInjector(context_, node_).add(occasion_at(step), effect, when, chance);
}

void Faults::drop(Step step, When when, double chance) {
    LockedInjector(context_, node_).add(occasion_at(step), {Effect::Kind::drop}, when, chance);
}

void Faults::postpone(Step step, std::chrono::microseconds time, When when, double chance) {
    LockedInjector(context_, node_)
        .add(occasion_at(step), {.kind = Effect::Kind::postpone, .time = time}, when, chance);
}

void Faults::lose_datagrams(When when, double chance) {
    LockedInjector(context_, node_).add({Occasion::Kind::datagram}, {Effect::Kind::drop}, when, chance);
}

void Faults::replace(EventNumber usual, EventNumber other, std::int32_t status, When when, double chance) {
    const Effect effect{Effect::Kind::replace, static_cast<std::uint32_t>(other), status};
    LockedInjector(context_, node_)
        .add({Occasion::Kind::event, static_cast<std::uint32_t>(usual)}, effect, when, chance);
}

void Faults::deliver(const cm::Id& id, EventNumber number, std::int32_t status) {
    const LockedInjector injector(context_, node_);
    // The library gives the device an id's key as its uid.
    const auto* state = detail::Internal::peek<cm::IdImpl>(id);
    const embedded::CmId* own = state != nullptr && injector.owns(state->context)
                                    ? injector->find_id(static_cast<std::uint64_t>(state->key))
                                    : nullptr;
    if (own == nullptr) embedded::bad_fault("the id is empty, abandoned, or from another context").raise();
    if (number == EventNumber::connect_request && own->state != embedded::CmId::State::listening) {
        embedded::bad_fault("only a listener can get a connect_request").raise();
    }
    if (embedded::concerns_group(static_cast<std::uint32_t>(number)) && own->joins == 0) {
        embedded::bad_fault("only an id that has joined a group can get a multicast event").raise();
    }
    injector->apply({Effect::Kind::connection_event, static_cast<std::uint32_t>(number), status}, {.id = own->name});
}

void Faults::deliver(const QueuePair& queue_pair, AsyncEventKind kind) {
    const LockedInjector injector(context_, node_);
    const auto* core = detail::Internal::peek<QueuePairImpl>(queue_pair);
    if (core == nullptr || !injector.owns(core->device().context())) {
        embedded::bad_fault("the queue pair is empty, or from another context").raise();
    }
    injector->apply({Effect::Kind::async_event, static_cast<std::uint32_t>(kind)}, {.queue_pair = core->number});
}

void Faults::deliver(AsyncEventKind kind) {
    LockedInjector(context_, node_)->apply({Effect::Kind::async_event, static_cast<std::uint32_t>(kind)}, {});
}

void Faults::silence() { LockedInjector(context_, node_)->apply({Effect::Kind::silence}, {}); }

void Faults::resume() { LockedInjector(context_, node_)->apply({Effect::Kind::resume}, {}); }

void Faults::remove_device() { LockedInjector(context_, node_)->apply({Effect::Kind::remove_device}, {}); }

void Faults::restore_device() { LockedInjector(context_, node_)->apply({Effect::Kind::restore_device}, {}); }

void Faults::set_administrator(Administrator state) {
    LockedInjector(context_, node_).apply_to_subnet({Effect::Kind::administrator, static_cast<std::uint32_t>(state)});
}

void Faults::restart_administrator() {
    LockedInjector(context_, node_).apply_to_subnet({Effect::Kind::restart_administrator});
}

std::size_t Faults::strikes() const { return LockedInjector(context_, node_)->strikes(); }

}  // namespace rdmx::testing
