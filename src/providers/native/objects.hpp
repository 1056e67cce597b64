#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "abi/uverbs_commands.hpp"
#include "verbs/provider.hpp"

/// What all drivers that speak the uverbs commands share. A driver adds its driver data and its rings.
namespace rdmx::provider::native {

using abi::uverbs::DriverData;

/// The device's name for an object, on the file that made it. Only destroy() uses the file, never a destructor.
class Named {
public:
    explicit Named(abi::DeviceFile& file, std::uint32_t handle = 0) noexcept : file_(&file), handle_(handle) {}

    [[nodiscard]] abi::DeviceFile& file() const noexcept { return *file_; }
    [[nodiscard]] std::uint32_t handle() const noexcept { return handle_; }

protected:
    void set_handle(std::uint32_t handle) noexcept { handle_ = handle; }

private:
    abi::DeviceFile* file_;
    std::uint32_t handle_;
};

class ProtectionDomain : public provider::ProtectionDomain, public Named {
public:
    using Named::Named;
    Result<> destroy() override;
};

class MemoryRegion : public provider::MemoryRegion, public Named {
public:
    using Named::Named;
    /// Requests name the first byte by `address`, if that is not where it is.
    Result<> create(provider::ProtectionDomain& domain, std::span<std::byte> memory, Access access,
                    const DriverData& driver = {}, std::byte* address = nullptr);
    Result<> destroy() override;
    Result<> reregister(provider::ProtectionDomain* domain, std::optional<std::span<std::byte>> memory,
                        std::optional<Access> access) override;
};

/// In the requests that it posts, `window` and `region` hold the window's present key and the region's local one.
class MemoryWindow final : public provider::MemoryWindow, public Named {
public:
    using Named::Named;
    Result<> create(provider::ProtectionDomain& domain, WindowType type);
    Result<> destroy() override;
    int bind(provider::QueuePair& queue_pair, provider::MemoryRegion& region, detail::RawSend& request) override;
};

class XrcDomain final : public provider::XrcDomain, public Named {
public:
    using Named::Named;
    Result<> destroy() override;
};

/// The driver sets `address`.
class AddressHandle : public provider::AddressHandle, public Named {
public:
    using Named::Named;
    Result<> create(provider::ProtectionDomain& domain, const Route& route, const DriverData& driver = {});
    Result<> destroy() override;
};

class CompletionChannel final : public provider::CompletionChannel {
public:
    explicit CompletionChannel(std::unique_ptr<abi::DeviceFile> events) noexcept : events_(std::move(events)) {}

    /// The device's side goes when the descriptor closes.
    Result<> destroy() override { return {}; }
    [[nodiscard]] int fd() const noexcept override { return events_->fd(); }
    Result<std::optional<std::uint64_t>> read() override;

private:
    std::unique_ptr<abi::DeviceFile> events_;
};

/// The driver sets `poll`.
class CompletionQueue : public provider::CompletionQueue, public Named {
public:
    CompletionQueue(abi::DeviceFile& file, std::uint64_t token) noexcept : Named(file), token_(token) {}

    Result<> create(std::uint32_t wanted, provider::CompletionChannel* channel, std::uint32_t vector,
                    const DriverData& driver);
    Result<> destroy() override;
    Result<> arm(NotifyOn what) override;
    [[nodiscard]] std::uint64_t token() const noexcept override { return token_; }

protected:
    Result<> request_resize(std::uint32_t wanted, const DriverData& driver);

private:
    std::uint64_t token_;
};

/// The driver sets `post`.
class SharedReceiveQueue : public provider::SharedReceiveQueue, public Named {
public:
    SharedReceiveQueue(abi::DeviceFile& file, std::uint64_t token) noexcept : Named(file), token_(token) {}

    Result<> create(const SharedReceiveQueueRequest& wanted, const DriverData& driver);
    Result<> destroy() override;
    Result<> arm(std::uint32_t limit) override { return request_arm(limit, {}); }
    Result<std::uint32_t> query_limit() override;
    [[nodiscard]] std::uint64_t token() const noexcept override { return token_; }

protected:
    Result<> request_arm(std::uint32_t limit, const DriverData& driver);
    Result<> request_resize(std::uint32_t wanted, const DriverData& driver);

private:
    std::uint64_t token_;
};

/// The driver sets `post_send` and `post_receive`.
class QueuePair : public provider::QueuePair, public Named {
public:
    QueuePair(abi::DeviceFile& file, std::uint64_t token) noexcept : Named(file), token_(token) {}

    Result<> create(const QueuePairRequest& wanted, const DriverData& driver);
    /// Instead of create(): a new XRC target, or the one with that number.
    Result<> open_target(provider::XrcDomain& domain, std::optional<std::uint32_t> existing);
    Result<> destroy() override;
    Result<> apply(const wire::Change& change) override;
    Result<QueuePairAttributes> query() override;
    Result<> attach(const Gid& group, std::uint16_t lid) override;
    Result<> detach(const Gid& group, std::uint16_t lid) override;
    [[nodiscard]] std::uint64_t token() const noexcept override { return token_; }

protected:
    /// For apply_together().
    std::size_t write_changes(std::span<const wire::Change> changes);
    /// For the data path, so these allocate nothing. Each returns 0 or an errno.
    [[nodiscard]] int ring_doorbell() const;
    [[nodiscard]] int read_state(QueuePairState& state) const;
    [[nodiscard]] int enter_error_state() const;

private:
    std::uint64_t token_;
};

/// Reads one record of an event file; false if none waits.
Result<bool> read_record(abi::DeviceFile& events, std::span<std::byte> record, std::string_view operation);

/// The last step of making an object: if `prepared` failed, takes back the device's side.
template <class Base, class Made>
Created<Base> finish(std::unique_ptr<Made> made, const Result<>& prepared) {
    if (prepared) return std::unique_ptr<Base>(std::move(made));
    (void)made->destroy();  // The first failure is the one to report.
    return prepared.error();
}

}  // namespace rdmx::provider::native
