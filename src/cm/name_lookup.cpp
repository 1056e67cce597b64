#include <rdmx/cm/name_lookup.hpp>

#include <mutex>

#include "base/polling.hpp"
#include "base/resolver.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::cm {
namespace {

struct LookupImpl final : detail::Object {
    LookupImpl(std::shared_ptr<ContextImpl> own_context, Signal signal)
        : context(std::move(own_context)), ended(std::move(signal)) {}

    [[nodiscard]] bool inherited() const noexcept override { return context->inherited(); }

    void finish(const Result<std::vector<Address>>& found) {
        const std::lock_guard lock(mutex);
        outcome = found;
        ended.raise();
    }

    const std::shared_ptr<ContextImpl> context;
    const Signal ended;
    std::mutex mutex;
    std::optional<Result<std::vector<Address>>> outcome;
};

constexpr std::string_view looking_up = "look up a name";

}  // namespace

using detail::Internal;

Result<NameLookup> NameLookup::start(const Context& context, std::string_view name) {
    RDMX_ASSIGN(const auto shared, Internal::use<ContextImpl>(context, looking_up));
    RDMX_ASSIGN(const auto numeric, numeric_address(name));
    RDMX_ASSIGN(Signal signal, Signal::create());
    auto state = std::make_shared<LookupImpl>(shared, std::move(signal));
    if (numeric) {
        state->finish(std::vector{*numeric});
    } else {
        look_up(shared->workers(), std::string(name), [weak = std::weak_ptr(state)](const auto& found) {
            if (const auto alive = weak.lock()) alive->finish(found);
        });
    }
    return Internal::wrap<NameLookup>(std::move(state));
}

int NameLookup::fd() const noexcept {
    const auto* state = Internal::peek<LookupImpl>(*this);
    return state != nullptr ? state->ended.fd() : -1;
}

Result<std::vector<Address>> NameLookup::get(const Wait& wait) {
    return wait_for(fd(), wait, looking_up, [this] { return try_get(); });
}

Result<std::optional<std::vector<Address>>> NameLookup::try_get() {
    RDMX_ASSIGN(const auto state, Internal::use<LookupImpl>(*this, looking_up));
    const std::lock_guard lock(state->mutex);
    if (!state->outcome) return std::nullopt;
    RDMX_TRY(*state->outcome);
    return state->outcome->value();
}

}  // namespace rdmx::cm
