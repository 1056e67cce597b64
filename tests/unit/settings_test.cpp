#include "verbs/settings.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include <rdmx/testing/faults.hpp>

#include <unistd.h>
#include <rdmx/rdmx.hpp>
#include "support/results.hpp"

namespace rdmx::test {
namespace {

class Settings : public ::testing::Test {
protected:
    Settings() {
        for (const char* name : {"RDMX_BACKEND", "RDMX_VERBS", "RDMX_LOG", "RDMX_TRANSPORT"}) {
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
    EXPECT_EQ(with("RDMX_BACKEND", "Embedded").backend, Backend::embedded);
    EXPECT_EQ(with("RDMX_TRANSPORT", "iWARP").transport, Transport::iwarp);
    EXPECT_EQ(with("RDMX_TRANSPORT", "InfiniBand").transport, Transport::infiniband);
    EXPECT_EQ(with("RDMX_TRANSPORT", "").transport, Transport::roce);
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

TEST_F(Settings, ATransportMustBeOneOfTheThree) {
    EXPECT_TRUE(fails(Context::open({.transport = Transport::unknown}), Errc::invalid_argument, {"RDMX_TRANSPORT"}));
    setenv("RDMX_TRANSPORT", "ib", 1);
    EXPECT_TRUE(fails(Context::open(), Errc::invalid_argument, {"takes infiniband, roce (the default) or iwarp"}));
}

TEST_F(Settings, LongFabricNamesWorkAndAreToldApartByTheirEnds) {
    const auto loop_on = [](const std::string& name) {
        return Loop::create(Context::open({.backend = Backend::embedded, .fabric = name}).value()).value();
    };
    const std::string name = std::to_string(getpid()) + "-3f2504e0-4f89-11d3-9a0c-0305e82c330";
    Loop first = loop_on(name + '1');
    Loop same = loop_on(name + '1');
    Loop other = loop_on(name + '2');
    const Listener listener = Listener::listen(first, "127.0.0.1:7471").value();
    EXPECT_TRUE(fails(Listener::listen(same, "127.0.0.1:7471"), Errc::address_in_use));
    EXPECT_TRUE(succeeds(Listener::listen(other, "127.0.0.1:7471")));
    EXPECT_TRUE(fails(Context::open({.fabric = std::string(129, 'x')}), Errc::invalid_argument, {"up to 128"}));
}

TEST_F(Settings, TheMockCannotBeAskedFor) {
    EXPECT_TRUE(fails(Context::open({.backend = Backend::mock}), Errc::invalid_argument, {"kernel or embedded"}));
}

}  // namespace
}  // namespace rdmx::test
