#include <gtest/gtest.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <sstream>
#include <thread>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/wait.hpp>

#include "base/errors.hpp"
#include "base/polling.hpp"
#include "base/text.hpp"
#include "support/results.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

std::vector<std::uint8_t> sockaddr_octets(const Address& address) {
    std::vector<std::uint8_t> octets(address.sockaddr_size());
    std::memcpy(octets.data(), address.as_sockaddr(), octets.size());
    return octets;
}

TEST(Address, PrintsWhatItParsed) {
    for (const std::string_view text : {"192.0.2.1:7471", "192.0.2.1", "0.0.0.0:65535", "[2001:db8::1]:7471",
                                        "2001:db8::1", "[::]:1", "::", "[fe80::1%lo]:9", "[::ffff:192.0.2.1]:9"}) {
        EXPECT_EQ(Address::parse(text).value().to_string(), text);
    }
    EXPECT_EQ(Address::parse("[2001:DB8:0::1]").value().to_string(), "2001:db8::1");
    EXPECT_EQ(Address::parse("fe80::1%4000000").value().to_string(), "fe80::1%4000000");
    EXPECT_EQ(Address().to_string(), "(no address)");
}

TEST(Address, IsASocketAddressInNetworkOrder) {
    EXPECT_EQ(sockaddr_octets(Address::parse("192.0.2.1:7471").value()),
              (std::vector<std::uint8_t>{2, 0, 0x1d, 0x2f, 192, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0}));
    EXPECT_EQ(sockaddr_octets(Address::parse("[fe80::102%7]:258").value()),
              (std::vector<std::uint8_t>{10, 0, 1, 2, 0, 0, 0, 0, 0xfe, 0x80, 0, 0, 0, 0,
                                         0,  0, 0, 0, 0, 0, 0, 0, 1,    2,    7, 0, 0, 0}));
    EXPECT_EQ(Address().sockaddr_size(), 0U);
}

TEST(Address, MalformedTextIsRefusedWithTheReason) {
    const std::initializer_list<std::pair<std::string_view, std::string_view>> cases = {
        {"", "host is missing"},
        {":7471", "host is missing"},
        {"[]:1", "host is missing"},
        {"192.0.2.1:", "0 to 65535"},
        {"192.0.2.1:65536", "0 to 65535"},
        {"192.0.2.1:-1", "0 to 65535"},
        {"192.0.2.1:+1", "0 to 65535"},
        {"192.0.2.1:80 ", "0 to 65535"},
        {"192.0.2.256", "numeric address"},
        {"192.0.2", "numeric address"},
        {"192.0.2.1%lo", "numeric address"},
        {"storage-1:7471", "numeric address"},
        {"[::1", "closing bracket is missing"},
        {"[::1]7471", "only :PORT"},
        {"fe80::1%", "no network interface"},
        {"fe80::1%no-such-link", "no network interface \"no-such-link\""},
        {std::string_view("192.0.2.1\0x", 11), "NUL"},
    };
    for (const auto& [text, reason] : cases) {
        EXPECT_TRUE(fails(Address::parse(text), Errc::invalid_argument, {reason})) << text;
    }
}

TEST(Address, KnowsItsKind) {
    const auto kind = [](std::string_view text) {
        const Address address = Address::parse(text).value();
        return concat(address.is_wildcard() ? "wildcard" : "", address.is_loopback() ? "loopback" : "",
                      address.is_link_local() ? "link-local" : "");
    };
    EXPECT_EQ(kind("0.0.0.0:1"), "wildcard");
    EXPECT_EQ(kind("[::]:1"), "wildcard");
    EXPECT_EQ(kind("127.9.9.9"), "loopback");
    EXPECT_EQ(kind("::1"), "loopback");
    EXPECT_EQ(kind("::ffff:127.0.0.1"), "loopback");
    EXPECT_EQ(kind("febf::1"), "link-local");
    EXPECT_EQ(kind("fec0::1"), "");
    EXPECT_EQ(kind("192.0.2.1"), "");
    EXPECT_FALSE(Address().is_wildcard());
    EXPECT_EQ(Address::parse("fe80::1%lo").value().scope(), if_nametoindex("lo"));
    EXPECT_EQ(Address::any(AddressFamily::ipv6, 9), Address::parse("[::]:9").value());
    EXPECT_EQ(Address().with_port(9), Address());
}

TEST(Address, ConvertsToAndFromAGid) {
    const Gid mapped = Gid::parse("::ffff:192.0.2.1").value();
    EXPECT_EQ(Address::parse("192.0.2.1:9").value().gid(), mapped);
    EXPECT_EQ(Address::from_gid(mapped, 3), Address::parse("192.0.2.1").value());
    EXPECT_EQ(Address::from_gid(Gid::parse("fe80::1").value(), 3).scope(), 3U);
    EXPECT_EQ(Address::from_gid(Gid::parse("2001:db8::1").value(), 3).scope(), 0U);
}

TEST(Address, FromASocketAddressChecksFamilyAndSize) {
    sockaddr_in native{.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {htonl(0xc0000201)}, .sin_zero = {7}};
    const auto* generic = reinterpret_cast<const sockaddr*>(&native);
    EXPECT_EQ(Address::from_sockaddr(generic, 16).value(), Address::parse("192.0.2.1:9").value());
    EXPECT_TRUE(fails(Address::from_sockaddr(generic, 15), Errc::invalid_argument, {"15", "16"}));
    EXPECT_TRUE(fails(Address::from_sockaddr(nullptr, 16), Errc::invalid_argument));
    native.sin_family = AF_INET6;
    EXPECT_TRUE(fails(Address::from_sockaddr(generic, 16), Errc::invalid_argument, {"28"}));
    native.sin_family = AF_UNIX;
    EXPECT_TRUE(fails(Address::from_sockaddr(generic, 16), Errc::not_supported, {"family 1"}));
}

TEST(Gid, ReadsAndPrintsIpv6Notation) {
    const Gid gid = Gid::parse("fe80:0000:0000:0000:0002:c903:0000:0001").value();
    EXPECT_EQ(gid, (Gid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 2, 0xc9, 3, 0, 0, 0, 1}}));
    EXPECT_EQ(gid.to_string(), "fe80::2:c903:0:1");
    EXPECT_TRUE(gid.is_link_local());
    EXPECT_FALSE(gid.is_ipv4());
    EXPECT_TRUE(Gid::parse("::ffff:192.0.2.1").value().is_ipv4());
    EXPECT_TRUE(fails(Gid::parse("192.0.2.1"), Errc::invalid_argument, {"::ffff:192.0.2.1"}));
    EXPECT_TRUE(fails(Gid::parse(std::string_view("::1\0", 4)), Errc::invalid_argument));
}

TEST(Error, OwnsItsTextAndPrivateData) {
    auto data = std::make_unique<std::array<std::byte, 2>>(std::array{std::byte{1}, std::byte{2}});
    auto original = std::make_unique<Error>(
        Errc::rejected, "connect to [::1]:9", "no: thanks",
        ErrorDetails{.system_errno = 111, .stage = Stage::connect, .reject_reason = 28, .private_data = *data});
    const Error error = *original;
    data.reset();
    original.reset();
    EXPECT_EQ(error.message(), "connect to [::1]:9: no: thanks");
    EXPECT_EQ(error.operation(), "connect to [::1]:9");
    EXPECT_EQ(error.cause(), "no: thanks");
    EXPECT_EQ(error.system_errno(), 111);
    EXPECT_EQ(error.stage(), Stage::connect);
    EXPECT_EQ(error.reject_reason(), 28);
    EXPECT_EQ(error.completion_status(), std::nullopt);
    ASSERT_EQ(error.private_data().size(), 2U);
    EXPECT_EQ(error.private_data()[1], std::byte{2});
}

TEST(Error, SaysWhetherARetryCanHelp) {
    EXPECT_TRUE(Error(Errc::timed_out, "a", "b").retryable());
    EXPECT_FALSE(Error(Errc::limit_exceeded, "a", "b").retryable());
    const Error stale(Errc::rejected, "a", "b", {.retryable = true});
    EXPECT_TRUE(during("c", stale).retryable());
    EXPECT_FALSE(explained(stale, Errc::invalid_argument, "c", "d").retryable());
}

TEST(Error, KeepsTheErrnoThroughEachLayer) {
    const Error error = during("listen", errno_error("BIND", EADDRINUSE), Stage::accept);
    EXPECT_TRUE(fails(error, Errc::address_in_use, {"listen: BIND: ", "(errno 98)"}));
    EXPECT_EQ(error.system_errno(), 98);
    EXPECT_EQ(error.stage(), Stage::accept);
    EXPECT_TRUE(fails(errno_error("join", 524), Errc::not_supported, {"not supported (errno 524)"}));
    EXPECT_TRUE(fails(errno_error("open", EMFILE), Errc::out_of_resources, {"ulimit -n"}));
}

TEST(Error, EveryCodeHasAName) {
    for (int code = 1; code <= static_cast<int>(Errc::disconnected); ++code) {
        EXPECT_NE(to_string(static_cast<Errc>(code)), "unknown") << code;
    }
    EXPECT_EQ(make_error_code(Errc::busy).message(), "busy");
    EXPECT_STREQ(make_error_code(Errc::busy).category().name(), "rdmx");
}

TEST(Result, ValueThrowsASystemErrorWithTheWholeMessage) {
    const Error error(Errc::busy, "destroy", "it is in use");
    try {
        static_cast<void>(Result<int>(error).value());
        FAIL() << "nothing was thrown";
    } catch (const std::system_error& thrown) {
        EXPECT_STREQ(thrown.what(), "destroy: it is in use");
        EXPECT_EQ(thrown.code(), Errc::busy);
    }
    EXPECT_THROW(Result<>(error).value(), Exception);
    EXPECT_THROW(static_cast<void>(*Result<int>(error)), Exception);
    EXPECT_THROW(static_cast<void>(Result<std::string>(error)->size()), Exception);
    EXPECT_EQ(Result<int>(error).value_or(4), 4);
    EXPECT_EQ(Result<int>(3).value_or(4), 3);
}

TEST(Result, ChainsCallOnlyTheFunctionThatApplies) {
    const Error error(Errc::busy, "work", "no time");
    const auto half = [&](int number) { return number % 2 == 0 ? Result<int>(number / 2) : error; };
    const auto recover = [](const Error& met) { return Result<int>(static_cast<int>(met.cause().size())); };
    EXPECT_EQ(half(12).and_then(half).or_else(recover).value(), 3);
    EXPECT_EQ(half(6).and_then(half).and_then(half).or_else(recover).value(), 7);
    const Result<Address> address = Address::parse("192.0.2.1:9");
    EXPECT_EQ(address.transform(&Address::port).value(), 9);
    EXPECT_TRUE(fails(Result<Address>(error).transform(&Address::port), Errc::busy));

    int calls = 0;
    const auto count = [&calls] { ++calls; };
    EXPECT_EQ(Result<>().transform(count).and_then([&] { return half(4); }).value(), 2);
    EXPECT_TRUE(fails(Result<>(error).transform(count), Errc::busy));
    EXPECT_TRUE(succeeds(Result<>(error).or_else([](const Error&) { return Result<>(); })));
    EXPECT_EQ(calls, 1);
}

TEST(Result, ChainsMoveFromAnRvalueAndLendAnLvalue) {
    Result<std::unique_ptr<int>> owner = std::make_unique<int>(1);
    owner.transform([](std::unique_ptr<int>& lent) { lent = std::make_unique<int>(2); }).value();
    const auto pass = [](const Error& met) { return Result<std::unique_ptr<int>>(met); };
    EXPECT_EQ(std::move(owner).or_else(pass).transform([](std::unique_ptr<int> own) { return *own; }).value(), 2);
}

TEST(Result, ErrorsAndAddressesCanBeStreamed) {
    std::ostringstream text;
    text << Error(Errc::busy, "work", "no time") << " at " << Address::parse("[::1]:9").value();
    EXPECT_EQ(text.str(), "work: no time at [::1]:9");
}

static_assert(RDMX_VERSION_AT_LEAST(0, 1, 99) &&
              RDMX_VERSION_AT_LEAST(RDMX_VERSION_MAJOR, RDMX_VERSION_MINOR, RDMX_VERSION_PATCH) &&
              !RDMX_VERSION_AT_LEAST(RDMX_VERSION_MAJOR, RDMX_VERSION_MINOR, RDMX_VERSION_PATCH + 1) &&
              !RDMX_VERSION_AT_LEAST(RDMX_VERSION_MAJOR, RDMX_VERSION_MINOR + 1, 0) &&
              !RDMX_VERSION_AT_LEAST(RDMX_VERSION_MAJOR + 1, 0, 0));

TEST(Result, AnRvalueGivesUpItsValue) {
    static_assert(std::is_same_v<decltype(std::declval<Result<std::string>>().value()), std::string>);
    static_assert(std::is_same_v<decltype(std::declval<Result<>>().error()), Error>);
    EXPECT_EQ(*Result<std::unique_ptr<int>>(std::make_unique<int>(5)).value(), 5);
    const Result<std::optional<int>> nothing = std::nullopt;
    EXPECT_TRUE(nothing.has_value());
    EXPECT_EQ(nothing.value(), std::nullopt);
}

TEST(Wait, HugeAndNegativeTimeoutsDoNotOverflow) {
    EXPECT_EQ(Wait().deadline(), Clock::time_point::max());
    EXPECT_EQ(Wait(std::chrono::hours::max()).deadline(), Clock::time_point::max());
    EXPECT_EQ(Wait(std::chrono::nanoseconds::max()).deadline(), Clock::time_point::max());
    const Clock::time_point before = Clock::now();
    const Wait past(std::chrono::hours::min());
    const Wait soon(1.5s);
    EXPECT_LE(past.deadline(), Clock::now());
    EXPECT_GE(soon.deadline(), before + 1500ms);
    EXPECT_LE(soon.deadline(), Clock::now() + 1500ms);
}

TEST(Wait, EndsAtItsDeadlineOrOnAStopFromAnotherThread) {
    const Signal signal = Signal::create().value();
    const std::array fds{-1, signal.fd()};
    const Wait brief(5ms);
    EXPECT_TRUE(fails(wait_readable(fds, brief, "wait"), Errc::timed_out));
    EXPECT_GE(Clock::now(), brief.deadline());

    std::stop_source stop;
    const std::jthread stopper([&stop] { stop.request_stop(); });
    EXPECT_TRUE(fails(wait_readable(fds, {60s, stop.get_token()}, "wait"), Errc::cancelled));

    signal.raise();
    EXPECT_EQ(wait_readable(fds, 60s, "wait").value(), 2U);
}

TEST(Text, FormatsNumbersAndSizes) {
    EXPECT_EQ(concat(std::uint8_t{200}, ' ', -3, ' ', UINT64_MAX), "200 -3 18446744073709551615");
    EXPECT_EQ(hex(UINT64_MAX), "0xffffffffffffffff");
    EXPECT_EQ(hex(0), "0x0");
    EXPECT_EQ(describe_size(0), "0 bytes");
    EXPECT_EQ(describe_size(1025), "1025 bytes");
    EXPECT_EQ(describe_size(65536), "65536 bytes (64 KiB)");
    EXPECT_EQ(describe_size(std::uint64_t{1} << 50U), "1125899906842624 bytes (1024 TiB)");
}

TEST(Text, UntrustedTextStaysOnOneQuotedLine) {
    EXPECT_EQ(quote("a\"b\\c\n\x1b[2J\x7f"), R"("a\"b\\c\x0a\x1b[2J\x7f")");
    EXPECT_EQ(quote(std::string(257, 'x')), '"' + std::string(256, 'x') + "\"...");
}

}  // namespace
}  // namespace rdmx::test
