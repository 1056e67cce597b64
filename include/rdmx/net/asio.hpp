#pragma once

// Optional: it needs standalone Asio, and <rdmx/rdmx.hpp> does not include it.

#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include <asio/any_io_executor.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>

#include <rdmx/net/stream.hpp>

namespace rdmx {

/// Lets an Asio executor drive a Loop for as long as this object exists. The loop's tasks run as the executor's
/// handlers, so it must run only one handler at a time. An exception from a task or from the loop propagates out of
/// `io_context::run()`, which can be called again. The loop must outlive the driver, and must not be moved.
class AsioDriver {
public:
    AsioDriver(const asio::any_io_executor& executor, Loop& loop)
        : descriptor_(std::make_shared<Descriptor>(executor, loop.fd())) {
        watch(descriptor_, loop);
    }
    AsioDriver(const AsioDriver&) = delete;
    AsioDriver& operator=(const AsioDriver&) = delete;
    /// The descriptor is the loop's, and so is not closed.
    ~AsioDriver() { descriptor_->release(); }

private:
    using Descriptor = asio::posix::stream_descriptor;

    static void watch(const std::shared_ptr<Descriptor>& descriptor, Loop& loop) {
        descriptor->async_wait(Descriptor::wait_read, [descriptor, &loop](const asio::error_code& error) {
            if (!descriptor->is_open()) return;
            if (error) throw asio::system_error(error);
            // Before the step, which may throw, or destroy the driver.
            watch(descriptor, loop);
            loop.step().value();
        });
    }

    std::shared_ptr<Descriptor> descriptor_;
};

/// Adapts a Stream to AsyncReadStream and AsyncWriteStream, for `asio::async_read` and the like. Use it on the executor
/// of its loop's AsioDriver. The loop must outlive it, and must not be moved.
///
/// The end of the stream is reported as `asio::error::eof`. Cancelling an operation through its slot, or destroying the
/// stream, gives `asio::error::operation_aborted` with the count of bytes already transferred. Any other error is
/// reported as its Errc.
class AsioStream {
public:
    using executor_type = asio::any_io_executor;  // NOLINT(readability-identifier-naming): Asio asks for it.

    AsioStream(executor_type executor, Loop& loop, Stream stream) noexcept
        : executor_(std::move(executor)), loop_(&loop), stream_(std::move(stream)) {}

    [[nodiscard]] executor_type get_executor() const noexcept { return executor_; }
    /// For shutdown(), close() and the rest.
    [[nodiscard]] Stream& stream() noexcept { return stream_; }

    template <class Buffers, class Token>
    auto async_read_some(const Buffers& buffers, Token&& token) {
        asio::mutable_buffer first;
        for (auto each = asio::buffer_sequence_begin(buffers);
             each != asio::buffer_sequence_end(buffers) && first.size() == 0; ++each) {
            first = *each;
        }
        const std::span room(static_cast<std::byte*>(first.data()), first.size());
        return initiate(std::forward<Token>(token), room.size(),
                        [this, room](const Wait& wait) { return stream_.read_some(room, wait); });
    }

    template <class Buffers, class Token>
    auto async_write_some(const Buffers& buffers, Token&& token) {
        std::vector<std::span<const std::byte>> parts;
        for (auto each = asio::buffer_sequence_begin(buffers); each != asio::buffer_sequence_end(buffers); ++each) {
            const asio::const_buffer part = *each;
            parts.emplace_back(static_cast<const std::byte*>(part.data()), part.size());
        }
        return initiate(std::forward<Token>(token), asio::buffer_size(buffers),
                        [this, all = std::move(parts)](const Wait& wait) { return stream_.write(all, wait); });
    }

private:
    template <class Token, class Begin>
    auto initiate(Token&& token, std::size_t size, Begin begin) {
        auto start = [this, size, own = std::move(begin)](auto handler) {
            std::stop_token stop;
            if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
                std::stop_source source;
                stop = source.get_token();
                // A write that has begun cannot be taken back, which is what total cancellation promises.
                slot.assign([source](asio::cancellation_type type) {
                    constexpr auto kinds = asio::cancellation_type::terminal | asio::cancellation_type::partial;
                    if ((type & kinds) != asio::cancellation_type::none) source.request_stop();
                });
            }
            const auto work = asio::prefer(asio::get_associated_executor(handler, executor_),
                                           asio::execution::outstanding_work_t::tracked);
            const auto kept = std::make_shared<decltype(handler)>(std::move(handler));
            loop_->spawn(complete(own(stop), size, [work, kept](asio::error_code code, std::size_t count) {
                asio::post(work, [last = std::move(*kept), code, count]() mutable { std::move(last)(code, count); });
            }));
        };
        return asio::async_initiate<Token, void(asio::error_code, std::size_t)>(std::move(start), token);
    }

    template <class T>
    static Task<> complete(Pending<T> operation, std::size_t size,
                           std::function<void(asio::error_code, std::size_t)> post) {
        const Result<T> result = co_await operation;
        asio::error_code code;
        std::size_t count = size;
        if (!result) {
            code = result.error().code();
            if (code == Errc::cancelled) code = asio::error::operation_aborted;
            count = result.error().transferred();
        } else if constexpr (!std::is_void_v<T>) {
            count = *result;
            if (count == 0 && size != 0) code = asio::error::eof;
        }
        post(code, count);
    }

    executor_type executor_;
    Loop* loop_;
    Stream stream_;
};

}  // namespace rdmx
