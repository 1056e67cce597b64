#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include <rdmx/net/pending.hpp>

#include "base/deadlines.hpp"
#include "net/buffers.hpp"
#include "net/sending.hpp"

namespace rdmx::net {

class LoopImpl;
struct Operation;

/// Whoever is to finish an operation.
class OperationOwner {
public:
    /// What follows an operation's verb in a message.
    [[nodiscard]] virtual std::string subject() const = 0;
    /// The caller waits no longer. This finishes the operation, unless that will happen by itself and harmlessly.
    virtual void give_up(Operation& operation, const Error& why);

protected:
    ~OperationOwner() = default;
};

/// Keeps what a finished operation has read, until it is known whether anybody takes that.
class ResultKeeper {
public:
    virtual void settle(bool taken) noexcept = 0;

protected:
    ~ResultKeeper() = default;
};

/// The low bits of a work request's id. Above them is an index, and in the upper half the generation of what has it, so
/// that a completion which outlives its owner reaches nobody.
enum class WorkKind : std::uint8_t { send, receive, shared_receive, protocol };

struct WorkId {
    WorkKind kind = WorkKind::send;
    std::uint32_t index = 0;
    std::uint32_t generation = 0;

    [[nodiscard]] std::uint64_t encode() const noexcept {
        return std::uint64_t{generation} << 32U | std::uint64_t{index} << 2U | static_cast<std::uint64_t>(kind);
    }
    static WorkId decode(std::uint64_t id) noexcept {
        return {static_cast<WorkKind>(id & 3U), static_cast<std::uint32_t>(id) >> 2U,
                static_cast<std::uint32_t>(id >> 32U)};
    }
};

/// What stands behind a Pending. Its loop reuses it, and frees it only when the loop itself goes. It is in one list at
/// a time: its owner's, then the loop's of those to resume, then the loop's of spare ones.
struct Operation final : detail::OperationHead, ListNode, Timed {
    struct Stopper {
        void operator()() const noexcept;
        Operation* operation;
    };

    Operation() noexcept { lose_loop(); }

    /// One that has failed before it had a loop.
    static Operation& refused(const Error& error);

    [[nodiscard]] std::uint64_t work_id() const noexcept { return WorkId{WorkKind::send, index, generation}.encode(); }
    [[nodiscard]] std::string describe() const;
    void on_deadline() override;
    void lose_loop() noexcept;
    void detach() noexcept { detached = involved = true; }

    LoopImpl* loop = nullptr;  ///< Null if there is none any more; then its Pending owns it.
    OperationOwner* owner = nullptr;
    std::string_view verb;
    std::uint32_t index = 0;
    std::uint32_t generation = 0;
    bool in_use = false;
    bool posted = false;
    bool detached = false;   ///< It has no Pending.
    bool closing = false;    ///< It waits for its connection to close.
    bool receiving = false;  ///< `slot` is a message, not the operation's own buffer.
    bool involved = false;   ///< Its end concerns a deadline, a stop request or an observer, or it is detached.
    std::atomic<bool> stop_requested{false};

    Result<> outcome;
    Slot* slot = nullptr;
    ResultKeeper* keeper = nullptr;
    std::uint64_t count = 0;      ///< The result, if that is a number and there is no slot.
    std::shared_ptr<void> value;  ///< Any other result.
    /// If set, it makes that result at the moment when it is taken.
    std::shared_ptr<void> (*claim)(Operation&) = nullptr;
    List<Operation> observers;         ///< They succeed when this one is done.
    std::shared_ptr<void> attachment;  ///< Lasts as long as the operation.
    std::optional<std::stop_callback<Stopper>> on_stop;
    WorkRequest request;  ///< While it waits for room in a send queue.
    Sending sending;
};

/// The same error, where this layer knows better whether trying again can help.
Error with_retryable(const Error& error, bool retryable);

template <class T = void>
Pending<T> pending(Operation& operation) noexcept {
    return Internal::make<Pending<T>>(static_cast<detail::OperationHead*>(&operation));
}

template <class T = void>
Pending<T> refusal(const Error& error) {
    return pending<T>(Operation::refused(error));
}

}  // namespace rdmx::net
