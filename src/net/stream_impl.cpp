#include "net/stream_impl.hpp"

#include "base/byte_order.hpp"
#include "base/text.hpp"

namespace rdmx::net {
namespace {

/// `why` as the failure of an operation that had moved `count` bytes.
Error interrupted(const Operation& operation, const Error& why, std::size_t count) {
    return {why.code(),
            operation.describe(),
            count == 0 ? std::string(why.cause()) : concat(why.cause(), " (after ", count, " bytes)"),
            {.system_errno = why.system_errno(),
             .stage = why.stage(),
             .reject_reason = why.reject_reason(),
             .completion_status = why.completion_status(),
             .retryable = why.retryable(),
             .transferred = count}};
}

/// Whether there was the memory.
bool try_reserve(std::vector<std::byte>& bytes, std::size_t size) noexcept {
    try {
        bytes.reserve(size);
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

}  // namespace

template <class Node>
Node& StreamImpl::Queue<Node>::add(StreamImpl& stream, Operation& operation) {
    if (spare.empty()) [[unlikely]] {
        spare.emplace_front().stream = &stream;
        spare.front().place = spare.begin();
    }
    Node& node = spare.front();
    waiting.splice(waiting.end(), spare, node.place);
    node.operation = &operation;
    operation.owner = &node;
    return node;
}

StreamImpl::~StreamImpl() {
    if (unsettled_ != nullptr) unsettled_->keeper = nullptr;
}

void StreamImpl::hand_over(Operation& operation, Connection handle) {
    connection.loop->finish_with<Stream>(operation, Internal::make<Stream>(std::move(handle)));
}

void StreamImpl::on_progress() {
    serve_readers();
    serve_writers();
}

void StreamImpl::on_released() {
    // A stream that is cut short must not look finished.
    if (writers_.waiting.empty() && !cut_short_ && std::uncaught_exceptions() == 0) say_goodbye();
}

StreamCounters StreamImpl::counters() const noexcept {
    StreamCounters counters{.bytes_sent = bytes_sent(),
                            .bytes_received = bytes_received(),
                            .messages_sent = messages_sent_,
                            .messages_received = messages_received_ - returned_.size(),
                            .unread_bytes = available() - (unsettled_ != nullptr ? unsettled_->count : 0)};
    for (const Writer& writer : writers_.waiting) counters.queued_bytes += writer.bytes.size();
    if (!writers_.waiting.empty()) {
        counters.oldest_send_age =
            std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - writers_.waiting.front().since);
    }
    return counters;
}

// Reading.

Operation& StreamImpl::read(Reading kind, std::span<std::byte> buffer, std::size_t limit, const Wait& wait) {
    Operation& operation = connection.loop->begin(kind == Reading::message ? "read a message from" : "read from", this);
    Reader& reader = readers_.add(*this, operation);
    reader.kind = kind;
    reader.buffer = buffer;
    reader.count = 0;
    reader.limit = limit;
    serve_readers();
    connection.loop->limit(operation, wait);
    return operation;
}

void StreamImpl::serve_readers() {
    while (!readers_.waiting.empty()) {
        if (unsettled_ != nullptr) settle(true);
        Reader& reader = readers_.waiting.front();
        if (!(reader.kind == Reading::message ? serve_message(reader) : serve_bytes(reader))) return;
    }
}

bool StreamImpl::serve_bytes(Reader& reader) {
    if (message_size_ || !returned_.empty()) [[unlikely]] {
        stop(reader, stream_error(Errc::invalid_state,
                                  "an abandoned read_message() has taken bytes that come first; call that again"));
        return true;
    }
    const bool some = reader.kind == Reading::some;
    if (!some) {
        reader.count += try_read(reader.buffer.subspan(reader.count));
    } else if (available() != 0) {
        // The peer refills one half of the ring while the other is being copied.
        reader.count = peek(reader.buffer.first(std::min<std::size_t>(reader.buffer.size(), receive_size() / 2)));
        unsettled_ = reader.operation;
        unsettled_->keeper = this;
    }
    if (reader.count == reader.buffer.size() || (some && (reader.count != 0 || peer_finished()))) {
        finish(reader);
    } else if (peer_finished()) {
        stop(reader, stream_error(Errc::disconnected, "the peer has ended the stream"));
    } else if (ended()) {
        stop(reader, status().error());
    } else {
        return false;
    }
    return true;
}

/// Checks the next message against the limit, and takes its prefix if that has come.
Result<> StreamImpl::begin_message(std::size_t limit) {
    std::array<std::byte, prefix_size> prefix{};
    const bool fresh = returned_.empty() && !message_size_;
    if (fresh && peek(prefix) < prefix_size) return {};
    const std::uint64_t size = !returned_.empty() ? returned_.begin()->second.size()
                                                  : message_size_.value_or(load_big_endian<std::uint64_t>(prefix, 0));
    if (size > limit) {
        return stream_error(Errc::limit_exceeded, concat("the message has ", size, " bytes, but the limit is ", limit));
    }
    if (!fresh) return {};
    // The pages are not touched until the bytes come.
    if (!try_reserve(message_, size)) {
        return stream_error(Errc::out_of_resources, concat("there is no memory for a message of ", size, " bytes"));
    }
    message_size_ = size;
    consume(prefix_size);
    return {};
}

bool StreamImpl::serve_message(Reader& reader) {
    if (const auto begun = begin_message(reader.limit); !begun) {
        stop(reader, begun.error());
        return true;
    }
    if (!returned_.empty()) {
        auto oldest = returned_.extract(returned_.begin());
        deliver(reader, oldest.key(), std::move(oldest.mapped()));
        return true;
    }
    const std::size_t size = message_size_.value_or(0);
    while (message_.size() < size && available() != 0) {
        const auto piece = unread().first(std::min(unread().size(), size - message_.size()));
        message_.insert(message_.end(), piece.begin(), piece.end());
        consume(piece.size());
    }
    if (message_size_ == message_.size()) {
        message_size_.reset();
        deliver(reader, messages_received_++, std::exchange(message_, {}));
    } else if (peer_finished()) {
        stop(reader, message_size_ || available() != 0
                         ? stream_error(Errc::protocol_error, "the peer has ended the stream inside a message")
                         : stream_error(Errc::disconnected, "the peer has ended the stream"));
    } else if (ended()) {
        stop(reader, status().error());
    } else {
        return false;
    }
    return true;
}

void StreamImpl::deliver(Reader& reader, std::uint64_t number, std::vector<std::byte> bytes) {
    const auto delivery = std::make_shared<Delivery>();
    delivery->stream = weak_from_this();
    delivery->number = number;
    delivery->bytes = std::move(bytes);
    reader.operation->keeper = delivery.get();
    reader.operation->value = {delivery, &delivery->bytes};
    finish(reader);
}

void StreamImpl::Delivery::settle(bool taken) noexcept {
    if (const auto own = taken ? nullptr : stream.lock()) {
        own->returned_.emplace(number, std::move(bytes));
        own->serve_readers();
    }
}

void StreamImpl::settle(bool taken) noexcept {
    Operation& operation = *std::exchange(unsettled_, nullptr);
    operation.keeper = nullptr;
    if (taken) consume(operation.count);
}

void StreamImpl::finish(Reader& reader) {
    readers_.remove(reader);
    reader.operation->count = reader.count;
    connection.loop->finish(*reader.operation);
}

void StreamImpl::stop(Reader& reader, const Error& why) {
    reader.operation->outcome = interrupted(*reader.operation, why, reader.count);
    finish(reader);
}

// Writing.

Operation& StreamImpl::write(std::span<const Gather::Part> parts, bool as_message, const Wait& wait) {
    LoopImpl& loop = *connection.loop;
    Operation& operation = loop.begin(as_message ? "write a message to" : "write to", this);
    if (!status() || shutting_ || closing_ || wait.stop_token().stop_requested()) [[unlikely]] {
        const Error why = !status()  ? status().error()
                          : closing_ ? stream_error(Errc::disconnected, "it is being closed")
                          : shutting_
                              ? stream_error(Errc::invalid_state, "this side has ended its writing with shutdown()")
                              : Error(Errc::cancelled, {}, "a stop was requested");
        loop.finish(operation, interrupted(operation, why, 0));
        return operation;
    }
    Gather bytes({}, parts);
    std::array<std::byte, prefix_size> prefix{};
    if (as_message) {
        store_big_endian<std::uint64_t>(prefix, 0, bytes.size());
        bytes = Gather(prefix, parts);
    }
    const std::size_t size = bytes.size();
    if (writers_.waiting.empty() && try_write(bytes) == size) [[likely]] {
        messages_sent_ += as_message ? 1 : 0;
        cut_short_ = false;
        loop.finish(operation);
        return operation;
    }

    Writer& writer = writers_.add(*this, operation);
    writer.size = size;
    writer.is_message = as_message;
    writer.since = Clock::now();
    writer.prefix = prefix;
    writer.parts.assign(bytes.rest.begin(), bytes.rest.end());
    const std::size_t gone = size - bytes.size();
    writer.bytes = Gather(as_message && gone < prefix_size ? Gather::Part(writer.prefix).subspan(gone) : bytes.front,
                          writer.parts);
    loop.limit(operation, wait);
    return operation;
}

void StreamImpl::serve_writers() {
    while (!writers_.waiting.empty()) {
        Writer& writer = writers_.waiting.front();
        try_write(writer.bytes);
        if (writer.bytes.size() != 0 && status()) return;
        finish(writer, writer.bytes.size() == 0 ? Result<>() : status());
    }
    if (shutting_ || closing_) [[unlikely]]
        serve_endings();
}

void StreamImpl::finish(Writer& writer, const Result<>& outcome) {
    writers_.remove(writer);
    writer.rest = std::vector<std::byte>();
    if (outcome && writer.is_message) ++messages_sent_;
    cut_short_ = writer.bytes.size() != 0;
    if (writer.operation == nullptr) return;
    const std::size_t gone = writer.size - writer.bytes.size();
    const std::size_t count = gone - std::min(gone, writer.is_message ? prefix_size : 0);
    connection.loop->finish(*writer.operation,
                            outcome ? outcome : interrupted(*writer.operation, outcome.error(), count));
}

void StreamImpl::stop(Writer& writer, const Error& why) {
    if (!writer.is_message || writer.bytes.size() == writer.size) return finish(writer, why);
    if (!try_reserve(writer.rest, writer.bytes.size())) {
        const Error failure = stream_error(Errc::out_of_resources, "there is no memory for the rest of a message");
        finish(writer, failure);
        return connection.end(failure);
    }
    writer.rest.resize(writer.bytes.size());
    writer.bytes.take(writer.rest);
    writer.bytes = Gather(writer.rest);
    connection.loop->finish(*std::exchange(writer.operation, nullptr));
}

// Ending.

Operation& StreamImpl::shutdown(const Wait& wait) {
    shutting_ = true;
    return begin_ending("shut down the stream with", shutters_, wait);
}

Operation& StreamImpl::close(const Wait& wait) {
    closing_ = true;
    Operation& operation = begin_ending("close the stream with", closers_, wait);
    operation.closing = true;
    return operation;
}

Operation& StreamImpl::begin_ending(std::string_view verb, List<Operation>& waiters, const Wait& wait) {
    Operation& operation = connection.loop->begin(verb, this);
    waiters.push_back(operation);
    serve_writers();
    connection.loop->limit(operation, wait);
    return operation;
}

/// No write waits any more.
void StreamImpl::serve_endings() {
    if (!ended()) closing_ ? begin_close() : begin_shutdown();
    const auto finish_all = [this](List<Operation>& waiters) {
        while (!waiters.empty()) {
            Operation& operation = waiters.front();
            connection.loop->finish(operation,
                                    end_delivered() ? Result<>() : interrupted(operation, status().error(), 0));
        }
    };
    if (end_delivered() || ended()) finish_all(shutters_);
    if (ended()) finish_all(closers_);
}

void StreamImpl::give_up(Operation& operation, const Error& why) {
    if (!operation.closing) return connection.loop->finish(operation, why);
    const std::string_view holdup =
        writers_.waiting.empty() ? " before the peer answered" : " with writes unfinished: the peer is not reading";
    const Error reason =
        with_retryable(explained(why, why.code(), why.operation(),
                                 concat(why.cause(), holdup, "; this side has closed anyway"), Stage::close),
                       false);
    connection.loop->finish(operation, reason);
    connection.end(reason);
}

}  // namespace rdmx::net
