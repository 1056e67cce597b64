#include "verbs/settings.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include <rdmx/testing/faults.hpp>

#include "support/results.hpp"

namespace rdmx::test {
namespace {

class Settings : public ::testing::Test {
protected:
    Settings() {
        for (const char* name : {"RDMX_BACKEND", "RDMX_VERBS", "RDMX_LOG"}) {
            const char* value = std::getenv(name);
            before_[name] = value != nullptr ? value : "";
            unsetenv(name);
        }
    }
    ~Settings() override {
        for (const auto& [name, value] : before_) setenv(name.c_str(), value.c_str(), 1);
    }

private:
    std::map<std::string, std::string> before_;
};

TEST_F(Settings, UnsetAndEmptyVariablesGiveTheDefaults) {
    setenv("RDMX_VERBS", "", 1);
    const ContextSettings settings = resolve_settings({}).value();
    EXPECT_EQ(settings.backend, Backend::automatic);
    EXPECT_EQ(settings.verbs, VerbsProvider::automatic);
    EXPECT_TRUE(settings.logger.enabled(LogLevel::warn));
    EXPECT_FALSE(settings.logger.enabled(LogLevel::info));
}

TEST_F(Settings, FaultsKeepTheEmbeddedDeviceWhateverTheEnvironmentChooses) {
    setenv("RDMX_BACKEND", "kernel", 1);
    setenv("RDMX_VERBS", "libibverbs", 1);
    const testing::Faults faults;
    EXPECT_EQ(faults.context().open_device().value().provider(), VerbsProvider::native);
}

TEST_F(Settings, EachWordSelectsItsValue) {
    const auto with = [](const char* name, const char* value) {
        setenv(name, value, 1);
        return resolve_settings({}).value();
    };
    EXPECT_EQ(with("RDMX_BACKEND", "kernel").backend, Backend::kernel);
    EXPECT_EQ(with("RDMX_BACKEND", "embedded").backend, Backend::embedded);
    EXPECT_EQ(with("RDMX_VERBS", "native").verbs, VerbsProvider::native);
    EXPECT_EQ(with("RDMX_VERBS", "libibverbs").verbs, VerbsProvider::libibverbs);
    EXPECT_FALSE(with("RDMX_LOG", "off").logger.enabled(LogLevel::warn));
    EXPECT_FALSE(with("RDMX_LOG", "info").logger.enabled(LogLevel::trace));
    EXPECT_TRUE(with("RDMX_LOG", "trace").logger.enabled(LogLevel::trace));
}

TEST_F(Settings, AnOptionWinsOverItsVariable) {
    setenv("RDMX_BACKEND", "mistyped", 1);
    setenv("RDMX_VERBS", "libibverbs", 1);
    const auto settings =
        resolve_settings({.backend = Backend::kernel, .verbs = VerbsProvider::automatic, .worker_threads = false})
            .value();
    EXPECT_EQ(settings.backend, Backend::kernel);
    EXPECT_EQ(settings.verbs, VerbsProvider::automatic);
    EXPECT_FALSE(settings.worker_threads);
}

TEST_F(Settings, AMistypedValueIsNamedWithTheValidOnes) {
    setenv("RDMX_LOG", "debug\n", 1);
    EXPECT_TRUE(fails(Context::open(), Errc::invalid_argument,
                      {"RDMX_LOG", R"("debug\x0a")", "off, warn (the default), info or trace"}));
}

TEST_F(Settings, TheMockCannotBeAskedFor) {
    EXPECT_TRUE(fails(Context::open({.backend = Backend::mock}), Errc::invalid_argument, {"kernel or embedded"}));
}

}  // namespace
}  // namespace rdmx::test
