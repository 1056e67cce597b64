#pragma once

#include <array>
#include <cerrno>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "abi/cm_commands.hpp"

/// Commands of many ids in one system call. A channel keeps these objects, so that their memory is used again.
namespace rdmx::abi::cm {

/// The kernel's attributes for `init`, `ready_to_receive` and `ready_to_send`.
using StartAttributes = std::array<ib_uverbs_qp_attr, 3>;

/// The three INIT_QP_ATTR commands that a reliable queue pair needs to reach `ready_to_send`.
class StartFrames {
public:
    std::array<std::span<const std::byte>, 3> commands(std::uint32_t id) noexcept;
    [[nodiscard]] StartAttributes replies() const noexcept {
        return {frames_[0].reply(), frames_[1].reply(), frames_[2].reply()};
    }
    static Result<StartAttributes> fetch(DeviceFile& file, std::uint32_t id);

private:
    std::array<Frame<InitQpAttr>, 3> frames_;
};

/// What an event's id is certain to ask the kernel next.
struct Prefetch {
    bool address = false;
    bool start_attributes = false;
};

/// An event as it was read, with the answers that were fetched along with it.
struct KernelEvent {
    [[nodiscard]] const rdma_ucm_event_resp& raw() const noexcept { return frame.reply(); }
    [[nodiscard]] EventNumber number() const noexcept { return EventNumber{raw().event}; }
    [[nodiscard]] std::int32_t status() const noexcept { return static_cast<std::int32_t>(raw().status); }
    /// The status as a positive errno, for an event that reports a failure. That can come with a status of 0.
    [[nodiscard]] int failure() const noexcept { return status() < 0 && status() > -4096 ? -status() : EPROTO; }

    Prefetch fetched;  ///< Which of the two answers below hold. The id asks for any other itself.
    Frame<GetEvent> frame;
    Frame<QueryAddr> address{{0, 0, RDMA_USER_CM_QUERY_ADDR}};
    StartFrames start;
};

class EventReader {
public:
    /// Reads a batch, whose size follows the load.
    BatchOutcome read(DeviceFile& file);
    /// Whether the last batch was full, so that more may wait.
    [[nodiscard]] bool filled() const noexcept { return count_ == asked_; }
    [[nodiscard]] KernelEvent& operator[](std::size_t index) noexcept { return events_[index]; }
    /// Fetches what each event's `fetched` asks for, and clears what it has not got.
    void prefetch(DeviceFile& file);

private:
    std::deque<KernelEvent> events_;  // Frames cannot move.
    std::vector<std::span<const std::byte>> reads_;
    std::vector<std::span<const std::byte>> queries_;
    std::size_t asked_ = 0;
    std::size_t count_ = 0;
};

/// Has at most one command in a CommandQueue at a time, and outlives that.
class CommandSender {
public:
    /// `failure` is the errno of a command that failed, or 0 if the kernel did not tell that. It may queue no other.
    virtual void on_command_written(std::optional<int> failure) = 0;

    bool has_queued_command = false;

protected:
    ~CommandSender() = default;
};

/// Commands that have no reply, waiting to be written together.
class CommandQueue {
public:
    template <class Command>
    void push(CommandSender& id, const typename Command::Request& request) {
        Frame<Command> frame(request);
        append(id, frame.bytes());
    }
    [[nodiscard]] bool empty() const noexcept { return senders_.empty(); }
    /// Writes them all, and tells each sender.
    void flush(DeviceFile& file);

private:
    void append(CommandSender& id, std::span<const std::byte> command);

    std::vector<std::byte> bytes_;
    std::vector<std::pair<CommandSender*, std::size_t>> senders_;  // With the size of each command.
    std::vector<std::span<const std::byte>> commands_;
};

}  // namespace rdmx::abi::cm
