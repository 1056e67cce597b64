#include "stress/gatekeeper.hpp"

#include <cstring>

#include "base/try.hpp"
#include "providers/choose_provider.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::test {
namespace {

using File = Result<std::unique_ptr<abi::DeviceFile>>;
using discovery::DeviceRecord;

class GuardedFile final : public abi::DeviceFile {
public:
    GuardedFile(std::unique_ptr<DeviceFile> file, testing::Command first, Gatekeeper gatekeeper)
        : file_(std::move(file)), first_(first), gatekeeper_(std::move(gatekeeper)) {}

    abi::Transfer write(std::span<const std::byte> command) override {
        std::uint32_t number = 0;
        std::memcpy(&number, command.data(), sizeof number);
        const int error =
            gatekeeper_(static_cast<testing::Command>(static_cast<unsigned>(first_) + (number & 0xFFU)), command);
        return error != 0 ? abi::Transfer{.error = error} : file_->write(command);
    }
    abi::Transfer read(std::span<std::byte> record) override { return file_->read(record); }
    int ioctl(unsigned long request, void* argument) override { return file_->ioctl(request, argument); }
    Result<Mapping> map(std::uint64_t offset, std::size_t size) override { return file_->map(offset, size); }
    File adopt(int descriptor) override { return file_->adopt(descriptor); }
    [[nodiscard]] int fd() const noexcept override { return file_->fd(); }

private:
    std::unique_ptr<DeviceFile> file_;
    testing::Command first_;
    Gatekeeper gatekeeper_;
};

class GuardedPlatform final : public discovery::Platform {
public:
    GuardedPlatform(Gatekeeper gatekeeper, Context real)
        : gatekeeper_(std::move(gatekeeper)),
          context_(std::move(real)),
          real_(detail::Internal::peek<ContextImpl>(context_)->platform()) {}

    File open_cm() override { return guarded(real_.open_cm(), testing::Command::create_id); }
    File open_verbs(const DeviceRecord& device) override {
        return guarded(real_.open_verbs(device), testing::Command::get_context);
    }
    Result<std::vector<DeviceRecord>> devices() override { return real_.devices(); }
    Result<std::vector<GidEntry>> gids(const DeviceRecord& device, std::uint8_t port) override {
        return real_.gids(device, port);
    }
    Result<std::vector<std::uint16_t>> pkeys(const DeviceRecord& device, std::uint8_t port) override {
        return real_.pkeys(device, port);
    }
    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return real_.watch_fds(); }
    bool drain_watch() override { return real_.drain_watch(); }
    bool present(const DeviceRecord& device) override { return real_.present(device); }

private:
    [[nodiscard]] File guarded(File file, testing::Command first) const {
        RDMX_TRY(file);
        return std::make_unique<GuardedFile>(std::move(*file), first, gatekeeper_);
    }

    Gatekeeper gatekeeper_;
    Context context_;
    Platform& real_;
};

}  // namespace

Result<Context> behind(Gatekeeper gatekeeper, Context real) {
    const ContextSettings settings{
        .backend = real.backend(), .verbs = VerbsProvider::native, .logger = Logger(LogLevel::off, {})};
    return ContextImpl::create(std::make_shared<GuardedPlatform>(std::move(gatekeeper), std::move(real)),
                               provider::default_chooser(), settings);
}

}  // namespace rdmx::test
