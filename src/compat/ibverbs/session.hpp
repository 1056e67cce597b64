#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "abi/uverbs_commands.hpp"
#include "base/gate_page.hpp"
#include "base/polling.hpp"
#include "compat/common/blocking_reader.hpp"
#include "compat/common/c_call.hpp"
#include "verbs/context_impl.hpp"

// The header hides these exports behind inline functions.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace rdmx::embedded {
class Node;
struct Limits;
}  // namespace rdmx::embedded

/// libibverbs for the embedded device. The C interface is close to the uverbs commands and asks for their exact errno,
/// so it is built on those and not on the verbs layer, whose checks and choices a C program does not expect.
namespace rdmx::compat::ibverbs {

namespace uverbs = abi::uverbs;

/// This process's context, which is opened when it is first needed.
Result<const Context*> embedded_context();
Result<ContextImpl*> embedded_state();

/// One of the device's event files, behind a descriptor whose flags are the program's to set.
class EventFile {
public:
    /// A lent device's owner never blocks, so it gets the file itself. Linux allows far fewer nested epoll sets at each
    /// further level.
    Result<> open(abi::DeviceFile& parent, std::uint32_t descriptor, bool lent);
    void close();

    [[nodiscard]] int fd() const noexcept { return shown_ ? shown_->fd() : file_->fd(); }
    [[nodiscard]] int device_fd() const noexcept { return file_->fd(); }

    /// Waits for a record, and calls `use` with it. No object is freed between the two; see drain().
    template <class Record, class Use>
    Result<> take(Use use) {
        return reader_.take([&]() -> Result<bool> {
            Record record{};
            const abi::Transfer read = file_->read(std::as_writable_bytes(std::span(&record, 1)));
            if (read.error == EAGAIN) return false;
            RDMX_TRY(checked("read an event", read.error));
            RDMX_TRY(use(record));
            return true;
        });
    }
    /// Returns when every record that has been read has been used.
    void drain() { static_cast<void>(reader_.lock()); }

private:
    BlockingReader reader_;
    std::unique_ptr<abi::DeviceFile> file_;
    std::optional<Epoll> shown_;
};

/// One opening of the device by one process. The program's objects keep it, so they can outlive ibv_close_device().
class Session {
public:
    /// On this process's context.
    static Result<std::shared_ptr<Session>> open();
    static Result<std::shared_ptr<Session>> open(discovery::Platform& platform, const discovery::DeviceRecord& record,
                                                 bool lent);
    Session(GatePage page, discovery::Platform& platform, discovery::DeviceRecord record) noexcept;

    /// Releases all that was made on the device.
    void close();
    [[nodiscard]] bool inherited() const noexcept { return page_.inherited(); }
    [[nodiscard]] bool lent() const noexcept { return lent_; }
    [[nodiscard]] bool usable() const noexcept { return page_.gate().load(std::memory_order_relaxed) == Gate::open; }
    Result<> check() const;

    template <class Command>
    Result<uverbs::Stored<typename Command::Reply>> run(const typename Command::Request& request,
                                                        const uverbs::DriverData& driver = {}) {
        RDMX_TRY(check());
        auto reply = uverbs::execute<Command>(*file_, request, driver);
        if (!reply && reply.error().system_errno() == ENOMEM) return name_limit(Command::number, reply.error());
        return reply;
    }
    /// For a command whose reply is of no interest.
    template <class Command>
    Result<> order(const typename Command::Request& request, const uverbs::DriverData& driver = {}) {
        RDMX_TRY(run<Command>(request, driver));
        return {};
    }
    /// The same, but there is nothing to destroy once the device is closed, nor in a forked child.
    template <class Command>
    Result<> destroy(const typename Command::Request& request) {
        return usable() ? order<Command>(request) : Result<>();
    }

    [[nodiscard]] abi::DeviceFile& file() const noexcept { return *file_; }
    [[nodiscard]] embedded::Node& node() const noexcept { return *node_; }
    [[nodiscard]] const DeviceInfo& device() const noexcept { return record_.info; }
    [[nodiscard]] const embedded::Limits& limits() const noexcept;
    [[nodiscard]] int completion_vectors() const noexcept { return completion_vectors_; }
    Result<std::vector<GidEntry>> gids(std::uint32_t port) const;
    Result<std::vector<std::uint16_t>> pkeys(std::uint8_t port) const;

    EventFile async_events;

private:
    [[nodiscard]] Error name_limit(std::uint32_t command, const Error& shortage) const;

    GatePage page_;
    discovery::Platform& platform_;
    discovery::DeviceRecord record_;
    std::unique_ptr<abi::DeviceFile> file_;
    embedded::Node* node_ = nullptr;
    int completion_vectors_ = 0;
    bool lent_ = false;
};

/// The session behind a context. In a forked child it opens the device anew.
Result<std::shared_ptr<Session>> session_of(ibv_context* context);

}  // namespace rdmx::compat::ibverbs
