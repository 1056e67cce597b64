#include "base/errors.hpp"
#include "providers/choose_provider.hpp"
#include "providers/libibverbs/open.hpp"
#include "support/results.hpp"
#include "unit/uverbs_file.hpp"

namespace rdmx::test::uverbs {
namespace {

using discovery::DeviceRecord;
using discovery::Driver;

/// Opens a File for any device, unless it is `forbidden`.
class VerbsOnlyPlatform final : public discovery::Platform {
public:
    Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const DeviceRecord& /*device*/) override {
        if (forbidden) return errno_error("open the node", EACCES);
        auto file = std::make_unique<File>();
        file->replies[0] = image(8, {{0, 4, 40}, {4, 4, 1}});
        return file;
    }

    Result<std::vector<DeviceRecord>> devices() override { return absent(); }
    Result<std::unique_ptr<abi::DeviceFile>> open_cm() override { return absent(); }
    Result<std::vector<GidEntry>> gids(const DeviceRecord& /*device*/, std::uint8_t /*port*/) override {
        return absent();
    }
    Result<std::vector<std::uint16_t>> pkeys(const DeviceRecord& /*device*/, std::uint8_t /*port*/) override {
        return absent();
    }
    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return {}; }
    bool drain_watch() override { return false; }
    bool present(const DeviceRecord& /*device*/) override { return true; }

    bool forbidden = false;

private:
    static Error absent() { return errno_error("use the platform", ENOSYS); }
};

class ProviderChoice : public ::testing::Test {
protected:
    Result<provider::Opened> open(Driver driver, VerbsProvider wanted, std::uint32_t abi = 1) {
        return provider::default_chooser().open(
            platform, {.info = {.name = "card0"}, .driver = driver, .driver_abi = abi, .node = "no-such-node"}, wanted);
    }

    VerbsOnlyPlatform platform;
};

TEST_F(ProviderChoice, SoftwareDriversAreNativeByDefault) {
    EXPECT_EQ(open(Driver::rxe, VerbsProvider::automatic).value().provider, VerbsProvider::native);
    EXPECT_EQ(open(Driver::siw, VerbsProvider::automatic).value().provider, VerbsProvider::native);
}

TEST_F(ProviderChoice, NativeOnAnotherDriverOrANewerAbiNamesTheSetting) {
    EXPECT_TRUE(fails(open(Driver::other, VerbsProvider::native), Errc::not_supported, {"card0", "RDMX_VERBS"}));
    EXPECT_TRUE(fails(open(Driver::rxe, VerbsProvider::native, 3), Errc::not_supported, {"ABI 3", "RDMX_VERBS"}));
}

TEST_F(ProviderChoice, ForbiddenNodeIsReportedRatherThanAMissingProvider) {
    platform.forbidden = true;
    EXPECT_TRUE(fails(open(Driver::other, VerbsProvider::automatic), Errc::permission_denied));
}

TEST_F(ProviderChoice, MissingLibraryNamesThePackage) {
    EXPECT_TRUE(
        fails(provider::libibverbs::open({}, "libabsent.so.1"), Errc::not_supported, {"apt install libibverbs"}));
}

#ifdef RDMX_WITH_LIBIBVERBS
TEST_F(ProviderChoice, LibraryWithoutTheVerbsNamesTheFirstThatIsMissing) {
    EXPECT_TRUE(
        fails(provider::libibverbs::open({}, "libm.so.6"), Errc::not_supported, {"ibv_get_device_list@IBVERBS_1.1"}));
}
#endif

}  // namespace
}  // namespace rdmx::test::uverbs
