#include "embedded/verbs/windows.hpp"

#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {
namespace {

Region* find_window(const QueuePair& through, std::uint32_t key) noexcept {
    Region* window = through.adapter.regions.find(key >> Regions::key_shift);
    const bool usable = window != nullptr && window->window != WindowType::none && &*window->domain == &*through.domain;
    return usable ? window : nullptr;
}

}  // namespace

void unbind(Region& window) noexcept {
    window.bound_to.reset();
    window.memory = {};
    window.access = window.connection = 0;
}

bool bind_window(const QueuePair& through, const WindowBinding& binding) {
    Region* window = find_window(through, binding.window_key);
    const bool zero_based = (binding.access & permit::zero_based) != 0;
    if (window == nullptr || window->connection != 0 || binding.size > UINT32_MAX ||
        (window->window == WindowType::connection ? binding.size == 0 : zero_based)) {
        return false;
    }
    const Regions& regions = through.adapter.regions;
    const bool written = (binding.access & (permit::remote_write | permit::remote_atomic)) != 0;
    const Extent part = regions.resolve(*through.domain,
                                        {binding.address, static_cast<std::uint32_t>(binding.size), binding.region_key},
                                        permit::windows | (written ? permit::local_write : 0));
    if (!part) return false;

    if (window->bound_to) through.adapter.fabric.revoke_references();
    unbind(*window);
    window->key = rebound_key(window->key, binding.new_key);
    if (binding.size == 0) return true;
    const Use<Region>& region = window->bound_to.emplace(*regions.find(binding.region_key >> Regions::key_shift));
    window->memory = part.bytes;
    window->library_offset = part.library_offset;
    window->address = zero_based ? 0 : binding.address;
    window->access = (binding.access & permit::any_remote) | (region->access & permit::on_demand);
    if (window->window == WindowType::connection) window->connection = through.description.number;
    return true;
}

bool invalidate_window(const QueuePair& through, std::uint32_t key) {
    Region* window = find_window(through, key);
    if (window == nullptr || window->key != key || window->connection != through.description.number) return false;
    through.adapter.fabric.revoke_references();
    unbind(*window);
    return true;
}

}  // namespace rdmx::embedded
