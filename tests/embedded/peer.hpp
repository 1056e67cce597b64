#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/unique_fd.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {

/// The embedded device, on a fabric that only this test program and its children use.
ContextOptions on_own_fabric();

class EmbeddedTest : public ::testing::Test, public Testbed {
public:
    EmbeddedTest() : Testbed(Address(), on_own_fabric()) {}
};

/// A testbed on that fabric.
inline Testbed own_testbed() { return Testbed(Address(), on_own_fabric()); }

/// One end of a side channel between two processes, for trivially copyable values.
class Wire {
public:
    Wire() = default;
    explicit Wire(UniqueFd fd) : fd_(std::move(fd)) {}

    template <class T = char>
    void tell(const T& value = {}) const {
        send(std::as_bytes(std::span(&value, 1)));
    }
    template <class T = char>
    T hear() const {  // NOLINT(modernize-use-nodiscard): the wait may be all that is wanted.
        T value{};
        receive(std::as_writable_bytes(std::span(&value, 1)));
        return value;
    }
    /// Sleeps until the other end has closed.
    void spin_for() const;

private:
    void send(std::span<const std::byte> bytes) const;
    void receive(std::span<std::byte> bytes) const;

    UniqueFd fd_;
};

/// Another process, which is killed with this object. Make it before any context: ThreadSanitizer lets no child of a
/// process with threads start its own.
class Peer : public Wire {
public:
    explicit Peer(const std::function<void(const Wire&)>& body);
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;
    ~Peer();

    /// Both return once the signal has had its effect. A killed peer stays a zombie.
    void kill() const;
    void freeze() const;
    void thaw() const;
    [[nodiscard]] bool has_ended() const;
    /// For EXPECT_TRUE: it ends by itself, with no failed expectation.
    ::testing::AssertionResult passes();

private:
    pid_t id_ = 0;
};

/// The two halves of a connection between processes.
Side accept_from(const Testbed& bed, const Wire& wire, const QueuesOptions& options = {});
Side connect_to(const Testbed& bed, const Wire& wire, const QueuesOptions& options = {});

/// The resident bytes of this process's mappings whose line in /proc/self/maps has both words.
std::size_t resident_bytes(std::string_view name = "", std::string_view permissions = "");

}  // namespace rdmx::test
