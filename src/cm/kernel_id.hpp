#pragma once

#include <cstdint>
#include <memory>

#include <rdmx/cm/options.hpp>

#include "abi/cm_commands.hpp"

namespace rdmx {
class QueuePairImpl;
}

namespace rdmx::cm {

/// What an id is created as, and passes on to the ids of its requests.
struct IdKind {
    PortSpace space = PortSpace::tcp;
    QueuePairType type = QueuePairType::reliable;
    bool manual = false;
};

/// An id in the kernel, destroyed with the last reference. A worker that is blocked in a command holds one, so nobody
/// else has to wait for it.
class KernelId {
public:
    static Result<std::shared_ptr<KernelId>> create(std::shared_ptr<abi::DeviceFile> file, IdKind kind,
                                                    std::uint64_t uid);
    KernelId(std::shared_ptr<abi::DeviceFile> file, std::uint32_t number) noexcept;
    KernelId(const KernelId&) = delete;
    KernelId& operator=(const KernelId&) = delete;
    ~KernelId();

    [[nodiscard]] abi::DeviceFile& file() const noexcept { return *file_; }
    [[nodiscard]] std::uint32_t number() const noexcept { return number_; }

    /// Runs a command about this id; `id` is filled in here.
    template <class Command>
    Result<typename Command::Reply> run(typename Command::Request request = {}) const {
        request.id = number_;
        return abi::cm::execute<Command>(*file_, request);
    }

    Result<> migrate(std::shared_ptr<abi::DeviceFile> to);

    /// On iWARP the kernel refers to the queue pair until the handshake ends, and destroying it waits for that. So the
    /// id keeps it alive until unpin(), or until the id itself has been destroyed.
    void pin(std::shared_ptr<QueuePairImpl> queue_pair) noexcept;
    std::shared_ptr<QueuePairImpl> unpin() noexcept;

private:
    std::shared_ptr<abi::DeviceFile> file_;
    std::uint32_t number_;
    std::shared_ptr<QueuePairImpl> pinned_;
};

}  // namespace rdmx::cm
