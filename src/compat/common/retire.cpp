#include "compat/common/retire.hpp"
#include "base/per_process.hpp"

#include <array>
#include <mutex>

namespace rdmx::compat {
namespace {

struct Retired {
    std::mutex mutex;
    std::array<std::shared_ptr<const void>, 256> objects;
    std::size_t count = 0;
};

}  // namespace

void retire(std::shared_ptr<const void> object) {
    auto& retired = per_process<Retired>();
    const std::lock_guard lock(retired.mutex);
    retired.objects[retired.count++ % retired.objects.size()].swap(object);
}

}  // namespace rdmx::compat
