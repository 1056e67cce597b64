#pragma once

// Optional: it needs standalone Asio, and <rdmx/rdmx.hpp> does not include it.

#include <memory>

#include <asio/any_io_executor.hpp>
#include <asio/posix/stream_descriptor.hpp>

#include <rdmx/net/loop.hpp>

namespace rdmx {

/// While it exists, an Asio executor drives a Loop: tasks run as its handlers, so it must run one at a time. An
/// exception from a task or from the loop leaves `io_context::run()`, which can be called again. The loop must outlive
/// the driver, and stay where it is.
class AsioDriver {
public:
    AsioDriver(const asio::any_io_executor& executor, Loop& loop)
        : descriptor_(std::make_shared<Descriptor>(executor, loop.fd())) {
        watch(descriptor_, loop);
    }
    AsioDriver(const AsioDriver&) = delete;
    AsioDriver& operator=(const AsioDriver&) = delete;
    /// The descriptor is the loop's, and so is not closed.
    ~AsioDriver() { descriptor_->release(); }

private:
    using Descriptor = asio::posix::stream_descriptor;

    static void watch(const std::shared_ptr<Descriptor>& descriptor, Loop& loop) {
        descriptor->async_wait(Descriptor::wait_read, [descriptor, &loop](const asio::error_code& error) {
            if (!descriptor->is_open()) return;
            if (error) throw asio::system_error(error);
            // Before the step, which may throw, or destroy the driver.
            watch(descriptor, loop);
            loop.step().value();
        });
    }

    std::shared_ptr<Descriptor> descriptor_;
};

}  // namespace rdmx
