#pragma once

#include <list>
#include <map>

#include "net/stream_core.hpp"

namespace rdmx::net {

/// The operations of a Stream, which wait in order until its core can serve them.
class StreamImpl final : public StreamCore,
                         public std::enable_shared_from_this<StreamImpl>,
                         private OperationOwner,
                         private ResultKeeper {
public:
    enum class Reading : std::uint8_t { some, all, message };

    using StreamCore::StreamCore;
    ~StreamImpl() override;

    /// For a message, `limit` counts and `buffer` does not.
    Operation& read(Reading kind, std::span<std::byte> buffer, std::size_t limit, const Wait& wait);
    Operation& write(std::span<const Gather::Part> parts, bool as_message, const Wait& wait);
    Operation& shutdown(const Wait& wait);
    Operation& close(const Wait& wait);
    [[nodiscard]] StreamCounters counters() const noexcept override;

private:
    static constexpr std::size_t prefix_size = sizeof(std::uint64_t);

    /// The result of read_message(). If nobody takes it, it goes back to its stream.
    struct Delivery final : ResultKeeper {
        void settle(bool taken) noexcept override;

        std::weak_ptr<StreamImpl> stream;
        std::uint64_t number = 0;
        std::vector<std::byte> bytes;
    };
    /// An operation that waits. It owns that itself, so that giving up need not search for it.
    template <class Self>
    struct Waiter : OperationOwner {  // NOLINT(bugprone-crtp-constructor-accessibility): it is private.
        [[nodiscard]] std::string subject() const final { return stream->subject(); }
        void give_up(Operation& /*operation*/, const Error& why) final {
            stream->stop(static_cast<Self&>(*this), why);
            stream->on_progress();
        }

        StreamImpl* stream = nullptr;
        Operation* operation = nullptr;
        std::list<Self>::iterator place;
    };
    struct Reader final : Waiter<Reader> {
        Reading kind = Reading::some;
        std::span<std::byte> buffer;
        std::size_t count = 0;
        std::size_t limit = 0;
    };
    struct Writer final : Waiter<Writer> {
        Gather bytes;
        std::size_t size = 0;
        bool is_message = false;
        Clock::time_point since;
        // What `bytes` refers to, beside the caller's memory.
        std::array<std::byte, prefix_size> prefix{};
        std::vector<Gather::Part> parts;
        std::vector<std::byte> rest;
    };
    /// Those that wait, oldest first. Its nodes are reused.
    template <class Node>
    struct Queue {
        Node& add(StreamImpl& stream, Operation& operation);
        void remove(Node& node) noexcept { spare.splice(spare.begin(), waiting, node.place); }

        std::list<Node> waiting;
        std::list<Node> spare;
    };

    [[nodiscard]] std::string subject() const override { return connection.subject(); }
    /// For shutdown() and close().
    void give_up(Operation& operation, const Error& why) override;
    void hand_over(Operation& operation, Connection handle) override;
    void on_progress() override;
    void on_released() override;

    /// For `unsettled_`.
    void settle(bool taken) noexcept override;
    void serve_readers();
    /// These return false if the reader has to wait.
    bool serve_bytes(Reader& reader);
    bool serve_message(Reader& reader);
    Result<> begin_message(std::size_t limit);
    void deliver(Reader& reader, std::uint64_t number, std::vector<std::byte> bytes);
    void finish(Reader& reader);
    void stop(Reader& reader, const Error& why);

    void serve_writers();
    void finish(Writer& writer, const Result<>& outcome);
    void stop(Writer& writer, const Error& why);
    Operation& begin_ending(std::string_view verb, List<Operation>& waiters, const Wait& wait);
    void serve_endings();

    Queue<Reader> readers_;
    Operation* unsettled_ = nullptr;           // The last read_some(), whose bytes have been copied but not consumed.
    std::optional<std::size_t> message_size_;  // Of the message that is being read, and what there is of it.
    std::vector<std::byte> message_;
    std::map<std::uint64_t, std::vector<std::byte>> returned_;  // By their number.
    std::uint64_t messages_received_ = 0;

    Queue<Writer> writers_;
    std::uint64_t messages_sent_ = 0;
    List<Operation> shutters_;
    List<Operation> closers_;
    bool cut_short_ = false;  // The last write ended with bytes left.
    bool shutting_ = false;
    bool closing_ = false;
};

}  // namespace rdmx::net
