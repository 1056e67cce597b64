#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <rdmx/cm/id.hpp>
#include <rdmx/testing/mock_command.hpp>
#include <rdmx/testing/mock_device.hpp>
#include <rdmx/testing/mock_traffic.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx {
class Connection;
class DatagramSocket;
}  // namespace rdmx

namespace rdmx::testing {

namespace mock {
struct Kernel;
}

/// The machine that a mock pretends to be.
struct MockOptions {
    std::vector<MockDevice> devices{MockDevice{}};
    /// False for an older kernel, which tells devices apart by their GUIDs alone.
    bool device_indexes = true;
    /// As in ContextOptions. The environment is not read.
    bool worker_threads = true;
    LogLevel log_level = LogLevel::off;
    LogSink log_sink{};
};

/// How much is open in a mock; all zero once every handle has gone.
struct MockUsage {
    std::size_t channels = 0;
    std::size_t ids = 0;
    std::size_t open_devices = 0;
    std::size_t verbs_objects = 0;  ///< Domains, regions, queues, queue pairs and address handles.

    friend bool operator==(const MockUsage&, const MockUsage&) = default;
};

/// Whether a device's ids get an event for its removal. Depending on the order in which its modules were loaded, a real
/// kernel may tell them nothing until the device has been closed.
enum class Removal : std::uint8_t { announced, silent };

/// Stands in for the kernel and for the peer. It takes the kernel's commands, refuses what the kernel refuses, and
/// otherwise lets everything succeed at once: addresses resolve, peers accept, sends complete. A test scripts the rest.
///
/// It is thread-safe, and objects made from it may outlive it. A call that cannot be carried out is a mistake in the
/// test, and throws Exception.
class RDMX_API Mock {
public:
    explicit Mock(const MockOptions& options = {});
    Mock(const Mock&) = delete;
    Mock& operator=(const Mock&) = delete;
    ~Mock();

    /// Give this to the code under test.
    [[nodiscard]] const Context& context() const noexcept { return context_; }

    void add_device(const MockDevice& device);
    void remove_device(std::string_view name, Removal removal = Removal::announced);

    // Scripts for coming commands. Two scripts of one sort for the same command apply in turn.

    /// Makes the command fail with this errno, and have no effect.
    void fail(Command command, int error, When when = {});
    /// The command succeeds, but the event or the completions that would follow do not come.
    void withhold(Command command, When when = {});
    /// This event follows the command, in place of the usual one.
    void answer(Command command, const MockEvent& event, When when = {});
    /// `edit` may change, shorten or replace the reply, but not call the mock. What exceeds the caller's room is cut.
    void edit_reply(Command command, std::function<void(std::vector<std::byte>& reply)> edit, When when = {});
    /// The command succeeds, but write(2) returns this length.
    void misreport_length(Command command, std::size_t length, When when = {});
    /// Runs `action` first, on the thread that writes the command. It may block, and may call the mock, but must
    /// neither throw nor call the library.
    void before(Command command, std::function<void()> action, When when = {});

    // The peer's side of a connection, as each transport reports it. For a Connection or a Listener, pass its id().

    void peer_connects(const cm::Id& listener, const MockPeer& peer = {});
    /// These two answer a withheld Command::connect.
    void peer_accepts(const cm::Id& id, const MockPeer& peer = {});
    void peer_rejects(const cm::Id& id, std::span<const std::byte> private_data = {});
    void peer_disconnects(const cm::Id& id);
    /// Delivers any event, whether or not it suits the id's state.
    void deliver(const cm::Id& id, const MockEvent& event);
    /// The same for the ids that listen on `address`, or have joined it as a group. This reaches those of a Listener
    /// and of a DatagramSocket.
    void deliver(const Address& address, const MockEvent& event);

    // The device's side of a queue pair. For a Connection, pass its queue_pair().

    /// Returns every work request that was posted to the send queue so far, oldest first.
    [[nodiscard]] std::vector<PostedRequest> sent(const QueuePair& queue_pair) const;
    [[nodiscard]] std::vector<PostedRequest> sent(const Connection& connection) const;
    [[nodiscard]] std::vector<PostedRequest> sent(const DatagramSocket& socket) const;
    /// Returns the posted receives that are not yet consumed, oldest first. With an SRQ, they are those of the SRQ.
    [[nodiscard]] std::vector<PostedRequest> receives(const QueuePair& queue_pair) const;
    /// Completes the oldest request that a withheld Command::post_send left outstanding.
    void complete_send(const QueuePair& queue_pair, const MockOutcome& outcome = {});
    /// Completes the oldest posted receive.
    void complete_receive(const QueuePair& queue_pair, const MockOutcome& outcome = {});
    /// Adds a completion to the queue pair's send or receive CQ, depending on its kind.
    void deliver(const QueuePair& queue_pair, const MockCompletion& completion);
    /// Raises an asynchronous event on the queue pair. AsyncEventKind::completion_queue_error goes to its send CQ
    /// instead, and the SRQ kinds go to its SRQ.
    void deliver(const QueuePair& queue_pair, AsyncEventKind kind);
    /// Raises an asynchronous event on an open device or on one of its ports.
    void deliver(const Device& device, AsyncEventKind kind, std::uint8_t port = 1);

    // What the library did.

    /// Returns the commands that the library wrote, oldest first, including those that failed.
    [[nodiscard]] std::vector<RecordedCommand> commands() const;
    [[nodiscard]] std::vector<RecordedCommand> commands(Command command) const;
    void forget_commands();
    [[nodiscard]] MockUsage usage() const;

private:
    std::shared_ptr<mock::Kernel> kernel_;
    Context context_;
};

}  // namespace rdmx::testing
