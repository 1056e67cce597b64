#include "base/gate_page.hpp"

#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <thread>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/try.hpp"

namespace rdmx {

GatePage::GatePage(Mapping page) noexcept
    : page_(std::move(page)), gate_(new(page_.bytes().data()) std::atomic<Gate>(Gate::open)) {}

Result<GatePage> GatePage::create() {
    RDMX_ASSIGN(Mapping page, Mapping::anonymous(sizeof(std::atomic<Gate>)));
    if (madvise(page.bytes().data(), page.bytes().size(), MADV_WIPEONFORK) != 0) {
        return errno_error("guard against fork with MADV_WIPEONFORK, which needs Linux 4.14", errno);
    }
    return GatePage(std::move(page));
}

void process_wide_barrier() noexcept {
    const auto membarrier = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
    if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
    // A seccomp filter denies the call. Stores leave a processor's buffer within microseconds, and at any interrupt.
    const NoCancel no_cancel;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

}  // namespace rdmx
