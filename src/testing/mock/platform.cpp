// The mock's device files. Everything here takes the kernel's lock itself.

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "testing/mock/kernel.hpp"

namespace rdmx::testing::mock {
namespace {

/// A file on which nothing works.
class MockFile : public abi::DeviceFile {
public:
    explicit MockFile(std::shared_ptr<Kernel> kernel) noexcept : kernel_(std::move(kernel)) {}

    abi::Transfer write(std::span<const std::byte> /*command*/) override { return {.error = EINVAL}; }
    abi::Transfer read(std::span<std::byte> /*record*/) override { return {.error = EINVAL}; }
    int ioctl(unsigned long /*request*/, void* /*argument*/) override { return ENOTTY; }
    Result<Mapping> map(std::uint64_t /*offset*/, std::size_t /*size*/) override { return errno_error("mmap", ENODEV); }
    Result<std::unique_ptr<DeviceFile>> adopt(int /*descriptor*/) override {
        return errno_error("take over an event file", EBADF);
    }

protected:
    [[nodiscard]] Kernel& kernel() const noexcept { return *kernel_; }
    [[nodiscard]] const std::shared_ptr<Kernel>& shared_kernel() const noexcept { return kernel_; }

private:
    std::shared_ptr<Kernel> kernel_;
};

/// Applies the script to each command, and records it.
class CommandFile : public MockFile {
public:
    using MockFile::MockFile;

    abi::Transfer write(std::span<const std::byte> command) final { return write_batch({&command, 1}); }

    abi::Transfer write_batch(std::span<const std::span<const std::byte>> commands) final {
        const NoCancel no_cancel;
        std::unique_lock lock(kernel().mutex);
        const std::uint64_t system_call = ++kernel().system_calls;
        abi::Transfer total;
        for (const std::span<const std::byte> command : commands) {
            const abi::Transfer one = carry_out(command, system_call, lock);
            if (one.error != 0) return total.bytes == 0 ? one : total;
            total.bytes += one.bytes;
            if (one.bytes != command.size()) break;
        }
        return total;
    }

private:
    [[nodiscard]] virtual Command identify(std::span<const std::byte> bytes) const noexcept = 0;
    virtual int run(Call& call) = 0;

    abi::Transfer carry_out(std::span<const std::byte> bytes, std::uint64_t system_call,
                            std::unique_lock<std::mutex>& lock) {
        Script& script = kernel().script;
        Call call{{.command = identify(bytes), .bytes = {bytes.begin(), bytes.end()}, .system_call = system_call}};
        if (const auto action = script.actions.take(call.command)) {
            lock.unlock();
            (*action)();
            lock.lock();
        }
        const std::optional<int> failure = script.failures.take(call.command);
        call.error = failure ? *failure : run(call);
        if (call.error == 0) hand_over_reply(call);
        kernel().record.push_back(call);
        if (call.error != 0) return {.error = call.error};
        return {.bytes = script.lengths.take(call.command).value_or(bytes.size())};
    }

    void hand_over_reply(Call& call) {
        if (const auto edit = kernel().script.edits.take(call.command)) (*edit)(call.reply);
        call.reply.resize(std::min(call.reply.size(), call.room));
        std::copy(call.reply.begin(), call.reply.end(), reinterpret_cast<std::byte*>(call.response));
    }
};

class CmFile final : public CommandFile {
public:
    CmFile(std::shared_ptr<Kernel> shared, Signal signal)
        : CommandFile(std::move(shared)), channel_(std::move(signal)) {
        const std::lock_guard lock(kernel().mutex);
        kernel().channels.push_back(&channel_);
    }
    CmFile(const CmFile&) = delete;
    CmFile& operator=(const CmFile&) = delete;
    ~CmFile() override {
        const std::lock_guard lock(kernel().mutex);
        std::vector<std::uint32_t> owned;
        for (const auto& [number, id] : kernel().ids) {
            if (id.channel == &channel_) owned.push_back(number);
        }
        for (const std::uint32_t number : owned) destroy_id(kernel(), number);
        std::erase(kernel().channels, &channel_);
    }

    [[nodiscard]] int fd() const noexcept override { return channel_.fd(); }

private:
    [[nodiscard]] Command identify(std::span<const std::byte> bytes) const noexcept override {
        return identify_cm_command(bytes);
    }
    int run(Call& call) override { return run_cm_command(kernel(), channel_, call); }

    Channel channel_;
};

class EventFile final : public MockFile {
public:
    EventFile(std::shared_ptr<Kernel> shared, std::shared_ptr<EventRecords> records) noexcept
        : MockFile(std::move(shared)), records_(std::move(records)) {}

    abi::Transfer read(std::span<std::byte> record) override {
        const std::lock_guard lock(kernel().mutex);
        if (records_->empty()) return {.error = EAGAIN};
        const std::vector<std::byte> bytes = records_->front().bytes;
        if (record.size() < bytes.size()) return {.error = EINVAL};
        records_->pop();
        std::copy(bytes.begin(), bytes.end(), record.begin());
        return {.bytes = bytes.size()};
    }
    [[nodiscard]] int fd() const noexcept override { return records_->fd(); }

private:
    std::shared_ptr<EventRecords> records_;
};

class VerbsFile final : public CommandFile {
public:
    VerbsFile(std::shared_ptr<Kernel> shared, std::shared_ptr<const Adapter> adapter, Signal never_raised)
        : CommandFile(std::move(shared)), session_(std::move(adapter)), descriptor_(std::move(never_raised)) {
        const std::lock_guard lock(kernel().mutex);
        kernel().sessions.push_back(&session_);
    }
    VerbsFile(const VerbsFile&) = delete;
    VerbsFile& operator=(const VerbsFile&) = delete;
    ~VerbsFile() override {
        const std::lock_guard lock(kernel().mutex);
        std::erase(kernel().sessions, &session_);
    }

    Result<Mapping> map(std::uint64_t offset, std::size_t size) override {
        const std::lock_guard lock(kernel().mutex);
        return map_ring(session_, offset, size);
    }
    Result<std::unique_ptr<DeviceFile>> adopt(int descriptor) override {
        const std::lock_guard lock(kernel().mutex);
        const auto node = session_.unadopted.extract(descriptor);
        if (!node) return MockFile::adopt(descriptor);
        return std::make_unique<EventFile>(shared_kernel(), node.mapped());
    }
    [[nodiscard]] int fd() const noexcept override { return descriptor_.fd(); }

private:
    [[nodiscard]] Command identify(std::span<const std::byte> bytes) const noexcept override {
        return identify_verbs_command(bytes);
    }
    int run(Call& call) override { return run_verbs_command(kernel(), session_, call); }

    Session session_;
    Signal descriptor_;
};

class MockPlatform final : public discovery::Platform {
public:
    explicit MockPlatform(std::shared_ptr<Kernel> kernel) noexcept
        : kernel_(std::move(kernel)), watch_fd_(kernel_->devices_changed.fd()) {}

    Result<std::vector<discovery::DeviceRecord>> devices() override {
        const std::lock_guard lock(kernel_->mutex);
        std::vector<discovery::DeviceRecord> records;
        for (const auto& adapter : kernel_->adapters) records.push_back(adapter->record);
        return records;
    }

    Result<std::unique_ptr<abi::DeviceFile>> open_cm() override {
        RDMX_ASSIGN(Signal signal, Signal::create());
        return std::make_unique<CmFile>(kernel_, std::move(signal));
    }

    Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const discovery::DeviceRecord& device) override {
        RDMX_ASSIGN(auto adapter, adapter_of(device));
        RDMX_ASSIGN(Signal signal, Signal::create());
        return std::make_unique<VerbsFile>(kernel_, std::move(adapter), std::move(signal));
    }

    Result<std::vector<GidEntry>> gids(const discovery::DeviceRecord& device, std::uint8_t port) override {
        RDMX_ASSIGN(const MockPort own, port_of(device, port));
        return own.gids;
    }

    Result<std::vector<std::uint16_t>> pkeys(const discovery::DeviceRecord& device, std::uint8_t port) override {
        RDMX_ASSIGN(const MockPort own, port_of(device, port));
        return own.pkeys;
    }

    std::vector<Address> addresses(const discovery::DeviceRecord& device, std::span<const GidEntry> /*gids*/) override {
        std::vector<Address> found;
        const std::lock_guard lock(kernel_->mutex);
        for (const Attachment& attachment : attachments(kernel_->adapters)) {
            if (attachment.adapter->record.incarnation == device.incarnation) found.push_back(attachment.address);
        }
        return found;
    }

    /// Each address is on a subnet of 24 or 64 bits, and there are no other routes.
    std::optional<Address> source_towards(const Address& peer) override {
        const std::ptrdiff_t shared = peer.family() == AddressFamily::ipv4 ? 15 : 8;
        const Gid wanted = peer.gid();
        const std::lock_guard lock(kernel_->mutex);
        for (const Attachment& attachment : attachments(kernel_->adapters)) {
            const Gid own = attachment.address.gid();
            if (std::equal(own.bytes.begin(), own.bytes.begin() + shared, wanted.bytes.begin()))
                return attachment.address;
        }
        return std::nullopt;
    }

    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return {&watch_fd_, 1}; }

    bool drain_watch() override {
        const std::lock_guard lock(kernel_->mutex);
        kernel_->devices_changed.clear();
        return std::exchange(kernel_->unseen_change, false);
    }

    bool present(const discovery::DeviceRecord& device) override { return adapter_of(device).has_value(); }

private:
    Result<std::shared_ptr<const Adapter>> adapter_of(const discovery::DeviceRecord& device) {
        const std::lock_guard lock(kernel_->mutex);
        for (const auto& adapter : kernel_->adapters) {
            if (adapter->record.incarnation == device.incarnation) return adapter;
        }
        return Error(Errc::device_removed, concat("find ", quote(device.info.name)), "it has been removed");
    }

    Result<MockPort> port_of(const discovery::DeviceRecord& device, std::uint8_t number) {
        RDMX_ASSIGN(const auto adapter, adapter_of(device));
        if (const MockPort* port = adapter->port(number)) return *port;
        return errno_error(concat("find port ", number), EINVAL);
    }

    std::shared_ptr<Kernel> kernel_;
    int watch_fd_;
};

}  // namespace

std::shared_ptr<discovery::Platform> make_platform(std::shared_ptr<Kernel> kernel) {
    return std::make_shared<MockPlatform>(std::move(kernel));
}

}  // namespace rdmx::testing::mock
