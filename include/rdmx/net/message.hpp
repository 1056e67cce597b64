#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <rdmx/net/domain.hpp>

namespace rdmx {

namespace detail {

/// The part of a message buffer that inline code reaches.
struct MessageHead {
    BufferView buffer;
    BufferView content;
    std::optional<std::uint32_t> immediate;
    std::optional<std::uint32_t> written;
};

/// Exported, so that it has one address in the library and in the application.
RDMX_API inline constexpr MessageHead no_message{};

RDMX_API void recycle(const MessageHead* message) noexcept;

}  // namespace detail

/// One whole received message, in the buffer that it arrived in. Destroying it returns a pooled buffer to its pool; do
/// that on its loop's thread. It stays readable after its connection and its loop have been destroyed.
class RDMX_API Message {
public:
    Message() noexcept = default;
    Message(Message&& other) noexcept : head_(std::exchange(other.head_, &detail::no_message)) {}
    Message& operator=(Message&& other) noexcept {
        const Message old(std::exchange(head_, std::exchange(other.head_, &detail::no_message)));
        return *this;
    }
    ~Message() {
        if (head_ != &detail::no_message) detail::recycle(head_);
    }

    [[nodiscard]] std::span<std::byte> bytes() const& noexcept { return head_->content.bytes(); }
    [[nodiscard]] std::string_view text() const& noexcept {
        return {reinterpret_cast<const char*>(bytes().data()), bytes().size()};
    }
    /// The same bytes as registered memory, to send or write them on without a copy.
    [[nodiscard]] BufferView view() const& noexcept { return head_->content; }
    /// The whole buffer that the message arrived in; with ReceiveMode::lent, the buffer that was lent.
    [[nodiscard]] BufferView buffer() const& noexcept { return head_->buffer; }

    /// A view of a temporary would dangle, so its text is a copy.
    [[nodiscard]] std::string text() const&& { return std::string(text()); }
    void bytes() const&& = delete;
    void view() const&& = delete;
    void buffer() const&& = delete;

    [[nodiscard]] std::optional<std::uint32_t> immediate() const noexcept { return head_->immediate; }
    /// The number of bytes written, if this message only announces the peer's RDMA Write with immediate data.
    [[nodiscard]] std::optional<std::uint32_t> written() const noexcept { return head_->written; }

private:
    friend struct detail::Internal;
    friend class DatagramSocket;

    explicit Message(const detail::MessageHead* head) noexcept : head_(head) {}

    const detail::MessageHead* head_ = &detail::no_message;
};

}  // namespace rdmx
