#include "discovery/tracing.hpp"

#include <rdma/rdma_user_ioctl_cmds.h>

#include <cerrno>

#include "abi/cm_commands.hpp"
#include "abi/trace.hpp"
#include "abi/trace_line.hpp"
#include "base/errors.hpp"
#include "base/try.hpp"

namespace rdmx::discovery {
namespace {

using abi::DeviceFile;
using abi::Transfer;

enum class TracedProtocol : bool { cm, uverbs };

class TracedFile final : public DeviceFile {
public:
    TracedFile(std::unique_ptr<DeviceFile> file, TracedProtocol protocol, std::string name, const Logger& logger)
        : file_(std::move(file)), protocol_(protocol), name_(std::move(name)), logger_(logger) {
        log("opened");
    }
    ~TracedFile() override { log("closed"); }

    Transfer write(std::span<const std::byte> command) override {
        const Transfer transfer = file_->write(command);
        log_command(command, transfer);
        return transfer;
    }

    Transfer write_batch(std::span<const std::span<const std::byte>> commands) override {
        const Transfer transfer = file_->write_batch(commands);
        std::size_t left = transfer.bytes;
        for (const std::span<const std::byte> command : commands) {
            log_command(command, {.bytes = std::min(left, command.size()), .error = transfer.error});
            if (left < command.size()) break;
            left -= command.size();
        }
        return transfer;
    }

    Transfer read(std::span<std::byte> record) override {
        const Transfer transfer = file_->read(record);
        if (transfer.error == 0) {
            log(abi::describe_uverbs_event(record.first(std::min(transfer.bytes, record.size()))));
        } else if (transfer.error != EAGAIN) {
            log(concat("read", failure(transfer.error)));
        }
        return transfer;
    }

    int ioctl(unsigned long request, void* argument) override {
        const int error = file_->ioctl(request, argument);
        log((request == RDMA_VERBS_IOCTL ? abi::describe_uverbs_method(argument) : concat("ioctl ", hex(request))) +
            failure(error));
        return error;
    }

    Result<Mapping> map(std::uint64_t offset, std::size_t size) override {
        Result<Mapping> mapping = file_->map(offset, size);
        log(concat("mmap offset=", hex(offset), " size=", size,
                   mapping ? "" : concat(" failed: ", mapping.error().cause())));
        return mapping;
    }

    Result<std::unique_ptr<DeviceFile>> adopt(int descriptor) override {
        RDMX_ASSIGN(auto events, file_->adopt(descriptor));
        return std::make_unique<TracedFile>(std::move(events), protocol_, name_ + " events", logger_);
    }

    void expect_wait() override { file_->expect_wait(); }
    [[nodiscard]] int fd() const noexcept override { return file_->fd(); }

private:
    static std::string failure(int error) { return error == 0 ? "" : concat(" failed: ", describe_errno(error)); }

    void log(std::string_view line) const { logger_.log(LogLevel::trace, name_, '[', file_->fd(), "] ", line); }

    void log_command(std::span<const std::byte> command, const Transfer& transfer) const {
        const bool is_cm = protocol_ == TracedProtocol::cm;
        const bool succeeded = transfer.error == 0 && transfer.bytes == command.size();
        const bool errno_lost = transfer.error == 0 && transfer.bytes == 0;
        const bool wants_event = is_cm && abi::Padded<rdma_ucm_cmd_hdr>(command)->cmd == abi::cm::GetEvent::number;
        if (wants_event && (errno_lost || transfer.error == EAGAIN)) return;

        std::string line = (is_cm ? abi::describe_cm_command : abi::describe_uverbs_command)(command, succeeded);
        if (errno_lost) {
            line += " failed within a batch, which loses the errno";
        } else if (!succeeded && transfer.error == 0) {
            line += concat(" failed: ", transfer.bytes, " of ", command.size(), " bytes were taken");
        }
        log(line + failure(transfer.error));
    }

    std::unique_ptr<DeviceFile> file_;
    TracedProtocol protocol_;
    std::string name_;
    Logger logger_;
};

class TracedPlatform final : public Platform {
public:
    TracedPlatform(std::shared_ptr<Platform> platform, const Logger& logger)
        : platform_(std::move(platform)), logger_(logger) {}

    Result<std::vector<DeviceRecord>> devices() override { return platform_->devices(); }
    Result<std::unique_ptr<DeviceFile>> open_cm() override {
        return traced(platform_->open_cm(), TracedProtocol::cm, "rdma_cm");
    }
    Result<std::unique_ptr<DeviceFile>> open_verbs(const DeviceRecord& device) override {
        return traced(platform_->open_verbs(device), TracedProtocol::uverbs, device.info.name);
    }
    Result<std::unique_ptr<DeviceFile>> open_mad(const DeviceRecord& device, std::uint8_t port) override {
        return platform_->open_mad(device, port);
    }
    Result<std::vector<GidEntry>> gids(const DeviceRecord& device, std::uint8_t port) override {
        return platform_->gids(device, port);
    }
    Result<std::vector<std::uint16_t>> pkeys(const DeviceRecord& device, std::uint8_t port) override {
        return platform_->pkeys(device, port);
    }
    std::vector<Address> addresses(const DeviceRecord& device, std::span<const GidEntry> gids) override {
        return platform_->addresses(device, gids);
    }
    std::optional<Address> source_towards(const Address& peer) override { return platform_->source_towards(peer); }
    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return platform_->watch_fds(); }
    bool drain_watch() override { return platform_->drain_watch(); }
    bool present(const DeviceRecord& device) override {
        const bool is_present = platform_->present(device);
        if (!is_present) logger_.log(LogLevel::trace, device.info.name, " is being removed, or is gone");
        return is_present;
    }

private:
    [[nodiscard]] Result<std::unique_ptr<DeviceFile>> traced(Result<std::unique_ptr<DeviceFile>> file,
                                                             TracedProtocol protocol, const std::string& name) const {
        if (file) return std::make_unique<TracedFile>(std::move(*file), protocol, name, logger_);
        logger_.log(LogLevel::trace, file.error().message());
        return file;
    }

    std::shared_ptr<Platform> platform_;
    Logger logger_;
};

}  // namespace

std::shared_ptr<Platform> with_tracing(std::shared_ptr<Platform> platform, const Logger& logger) {
    if (!logger.enabled(LogLevel::trace)) return platform;
    return std::make_shared<TracedPlatform>(std::move(platform), logger);
}

}  // namespace rdmx::discovery
