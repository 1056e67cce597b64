#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <rdmx/rdmx.hpp>

#include "support/bytes.hpp"
#include "support/results.hpp"
#include "support/waiting.hpp"

/// Ready-made parts for tests on any back end. What cannot be set up throws, which fails the test.
namespace rdmx::test {

inline constexpr Access all_remote_access = Access::remote_read | Access::remote_write | Access::remote_atomic;

struct QueuesOptions {
    QueuePairOptions queue_pair{};
    CompletionQueueOptions completions{};
    std::size_t memory_size = 16'384;
};

/// What one end needs to move data.
struct Queues {
    Queues() = default;
    explicit Queues(const Device& device, const QueuesOptions& options = {});

    /// Posts one operation and returns its completion, which must be the next one and a success.
    Completion complete(const WorkRequest& request);

    ProtectionDomain domain;
    CompletionQueue completions;  ///< For both sends and receives.
    QueuePair queue_pair;
    MemoryRegion memory;   ///< Zeroed, open to the peer, and the test's own.
    MemoryRegion scratch;  ///< For delivers().
};

/// For EXPECT_TRUE: a checked message gets from one end to the other, after all that was posted before it. No other
/// receive may be posted at `to`, and no other completion be due at either end.
::testing::AssertionResult delivers(Queues& from, Queues& to);

/// One end of a connection, on a channel of its own.
struct Side : Queues {
    /// Resolves the id, and makes the queues on its device.
    void resolve(const Address& peer, const QueuesOptions& options = {});

    cm::EventChannel channel;
    cm::Id id;
    cm::Established established;  ///< Once it is connected.
};

/// A listening id, on a channel of its own.
struct Service {
    cm::EventChannel channel;
    cm::Id id;
    Address address;  ///< With the port that it got.
};

struct PairOptions {
    QueuesOptions client{};
    QueuesOptions server{};
    cm::HandshakeOptions connect{};
    cm::HandshakeOptions accept{};
};

/// Both ends of a connection.
struct Pair {
    Side client;
    Side server;
};

/// For EXPECT_TRUE: delivers() holds in both directions.
::testing::AssertionResult works(Pair& pair);

/// Resolves an id's address and route; its channel must have nothing else to deliver.
void resolve(cm::EventChannel& channel, cm::Id& id, const Address& peer, const cm::ResolveOptions& options = {});

/// A context with the device and the address to test on. The back end comes from RDMX_BACKEND and RDMX_VERBS. The
/// address is RDMX_TEST_ADDRESS; or else the first device's, from its GID table; or else 192.0.2.1, as in the guest.
class Testbed {
public:
    explicit Testbed(const ContextOptions& options = {});
    /// On the device that has this address.
    explicit Testbed(const Address& local, const ContextOptions& options = {});

    [[nodiscard]] bool iwarp() const { return device.info().transport == Transport::iwarp; }
    [[nodiscard]] bool infiniband() const { return device.info().transport == Transport::infiniband; }
    /// Whether RDMX_FAULTS has given the embedded device the habits of adapters.
    [[nodiscard]] static bool has_habits();
    /// The device's other addresses.
    [[nodiscard]] Address ipv6_address() const;
    [[nodiscard]] Address link_local_address() const;

    [[nodiscard]] cm::EventChannel new_channel() const;
    /// Listens on `local`, by default on `address`.
    [[nodiscard]] Service listen(const Address& local = {}, PortSpace space = PortSpace::tcp) const;
    /// An end that has only its channel and a new id, for setting options before resolve().
    [[nodiscard]] Side unresolved(PortSpace space = PortSpace::tcp, const cm::IdOptions& options = {}) const;
    /// An end that is ready to connect to `peer`; in the udp port space if its queue pair is for datagrams.
    [[nodiscard]] Side client_of(const Address& peer, const QueuesOptions& options = {}) const;
    /// The same, and it has called connect().
    [[nodiscard]] Side dial(const Address& peer, const cm::HandshakeOptions& options = {}) const;
    /// Moves the request to a new channel and accepts it there.
    [[nodiscard]] Side accept(cm::ConnectRequest& request, const PairOptions& options = {}) const;
    /// Accepts the service's next request, which is from `client`, and waits until both ends are established.
    [[nodiscard]] Pair establish(Side client, Service& service, const PairOptions& options = {}) const;
    /// All of the above.
    [[nodiscard]] Pair connect(Service& service, const PairOptions& options = {}) const;
    [[nodiscard]] Pair connect(const PairOptions& options = {}) const;

    Context context;
    Device device;
    Address address;  ///< With port 0.
};

/// The fixture of most tests: `using Topic = DeviceTest;`, then `TEST_F(Topic, DoesSomething)`.
class DeviceTest : public ::testing::Test, public Testbed {};

}  // namespace rdmx::test
