#include "net/process_context.hpp"

#include <unistd.h>

#include <mutex>
#include <string>

#include "base/per_process.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::net {
namespace {

// Linux lets a descriptor wake 500 nested epoll sets, and each channel of a loop is one. The rest of that is left for
// threads that are still making their loops.
constexpr long most_channels = 256;

struct SharedContext {
    std::mutex mutex{};
    std::weak_ptr<ContextImpl> context{};
    std::string circumstances{};
};

/// What decides the context that Context::open() would give.
std::string present_circumstances() {
    std::string text = concat(geteuid(), ' ', getegid());
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (const std::string_view setting = *entry; setting.starts_with("RDMX_")) text += concat('\n', setting);
    }
    return text;
}

}  // namespace

Result<Context> process_context() {
    std::string circumstances = present_circumstances();
    auto& shared = per_process<SharedContext>();
    const std::lock_guard lock(shared.mutex);
    if (auto known = shared.context.lock(); known && !known->inherited() && known->channel_count() < most_channels &&
                                            circumstances == shared.circumstances) {
        return detail::Internal::wrap<Context>(std::move(known));
    }
    RDMX_ASSIGN(Context context, Context::open());
    RDMX_ASSIGN(shared.context, detail::Internal::use<ContextImpl>(context, "open a context"));
    shared.circumstances = std::move(circumstances);
    return context;
}

}  // namespace rdmx::net
