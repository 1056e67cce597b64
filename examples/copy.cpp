// Copies a file of any size by RDMA read, through a small ring of buffers.
//
// The sender's private data is the greeting. For each filled buffer it sends a RemoteBuffer, which the receiver reads
// and then acknowledges with an empty message. The last message is the text "SIZE bytes, CRC-32 SUM.", and the answer
// is "ok" once the file is stored. In place of any answer the receiver may send what went wrong.
//
// The first sender that connects is taken. A source that shrinks or is overwritten meanwhile fails the copy, and a
// signal to stop deletes the partial file.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cinttypes>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <stdexcept>

#include <rdmx/rdmx.hpp>

#include "common/command_line.hpp"

namespace {

using namespace std::chrono_literals;

/// Followed by the size in decimal, or by 0 if that is unknown.
constexpr std::string_view greeting = "rdmx-copy 1 ";
constexpr std::size_t chunk_size = 512 << 10;
constexpr std::size_t ring_size = 4;
constexpr rdmx::ConnectionOptions small_messages{.max_message_size = 512, .send_depth = 8, .receive_depth = 8};

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool succeeded, const char* action, const std::string& path) {
    if (!succeeded) throw std::system_error(errno, std::generic_category(), std::string(action) + ' ' + path);
}

File open_file(const std::string& path, const char* mode) {
    File file(std::fopen(path.c_str(), mode), std::fclose);
    check(file != nullptr, "open", path);
    return file;
}

/// Sums what passes, and shows the progress on standard error: on a terminal in place, and otherwise line by line.
class Tally {
public:
    explicit Tally(std::uint64_t expected) : expected_(expected) {}

    void add(std::span<const std::byte> bytes) {
        sum_ = crc32_z(sum_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
        size_ += bytes.size();
        if (rdmx::Clock::now() < next_report_ && size_ != expected_) return;
        next_report_ = rdmx::Clock::now() + 1s;
        const char end = isatty(STDERR_FILENO) == 1 && size_ != expected_ ? '\r' : '\n';
        if (size_ > expected_) {
            std::fprintf(stderr, "%" PRIu64 " bytes%c", size_, end);
        } else {
            std::fprintf(stderr, "%" PRIu64 " of %" PRIu64 " bytes (%d%%)%c", size_, expected_,
                         static_cast<int>(100.0 * static_cast<double>(size_) / static_cast<double>(expected_)), end);
        }
    }

    /// Always longer than an encoded RemoteBuffer.
    [[nodiscard]] std::string summary() const {
        std::array<char, 64> text{};
        std::snprintf(text.data(), text.size(), "%" PRIu64 " bytes, CRC-32 %08lx.", size_, sum_);
        return text.data();
    }

private:
    std::uint64_t expected_;
    std::uint64_t size_ = 0;
    uLong sum_ = 0;
    rdmx::Clock::time_point next_report_;
};

/// Has the signals that ask a program to stop delete the file first. One that is ignored, as under nohup, stays so.
void remove_on_signal(const std::string& path) {
    static std::array<char, PATH_MAX> doomed{};
    path.copy(doomed.data(), doomed.size() - 1);
    const auto stop = [](int number) {
        unlink(doomed.data());
        std::signal(number, SIG_DFL);
        sigset_t none;
        sigemptyset(&none);
        pthread_sigmask(SIG_SETMASK, &none, nullptr);
        std::raise(number);
        _exit(128 + number);  // A container's first process survives that.
    };
    for (const int number : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) {
        if (std::signal(number, stop) == SIG_IGN) std::signal(number, SIG_IGN);
    }
}

/// A regular file takes its name only when it is whole, so a failed copy leaves an earlier file as it was.
class Output {
public:
    explicit Output(const std::string& path) : path_(path) {
        struct stat existing{};
        const bool exists = stat(path.c_str(), &existing) == 0;
        if (exists && !S_ISREG(existing.st_mode)) {
            file_ = open_file(path, "we");
            return;
        }
        if (exists) {
            const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
            check(real != nullptr && access(real.get(), W_OK) == 0, "open", path);
            path_ = real.get();
        }
        partial_ = path_.substr(0, path_.rfind('/') + 1) + ".rdmx-copy-" + std::to_string(std::random_device()());
        remove_on_signal(partial_);
        // Only a trial, so that a server which is stopped while it waits leaves nothing behind.
        check(File(std::fopen(partial_.c_str(), "wxe"), std::fclose) != nullptr, "create", path);
        unlink(partial_.c_str());
        if (exists) mode_ = existing.st_mode & ACCESSPERMS;
    }
    Output(const Output&) = delete;
    Output& operator=(const Output&) = delete;
    ~Output() {
        if (file_ && !partial_.empty()) unlink(partial_.c_str());
    }

    void write(std::span<const std::byte> bytes) {
        check(std::fwrite(bytes.data(), 1, bytes.size(), file()) == bytes.size(), "write", path_);
    }

    void commit() {
        check(std::fflush(file()) == 0, "write", path_);
        if (partial_.empty()) return;
        check(fsync(fileno(file())) == 0 && rename(partial_.c_str(), path_.c_str()) == 0, "write", path_);
        partial_.clear();
    }

private:
    std::FILE* file() {
        if (file_) return file_.get();
        file_ = open_file(partial_, "wxe");
        if (mode_) check(fchmod(fileno(file_.get()), *mode_) == 0, "set the mode of", path_);
        return file_.get();
    }

    std::string path_;
    std::string partial_;
    std::optional<mode_t> mode_;
    File file_{nullptr, std::fclose};
};

void expect(rdmx::Connection& connection, std::string_view wanted, std::chrono::seconds patience) {
    std::string answer(connection.receive(patience).wait().value().text());
    if (answer == wanted) return;
    std::ranges::replace_if(answer, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    throw std::runtime_error("the receiver says: " + answer);
}

/// What was read of a file that grew is still a true part of it, but not so after any other change.
void check_unchanged(std::FILE* file, const struct stat& before, const std::string& path) {
    struct stat now{};
    check(fstat(fileno(file), &now) == 0, "examine", path);
    if (!S_ISREG(now.st_mode) || now.st_size > before.st_size) return;
    if (now.st_size < before.st_size) {
        throw std::runtime_error(path + " shrank from " + std::to_string(before.st_size) + " to " +
                                 std::to_string(now.st_size) + " bytes while it was being copied");
    }
    if (now.st_mtim.tv_sec != before.st_mtim.tv_sec || now.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
        throw std::runtime_error(path + " was modified while it was being copied");
    }
}

void offer(const std::string& path, const std::string& address, std::chrono::seconds patience) {
    const File file = open_file(path, "re");
    struct stat status{};
    check(fstat(fileno(file.get()), &status) == 0, "examine", path);
    if (S_ISDIR(status.st_mode)) throw std::runtime_error(path + " is a directory; give one file");
    const auto size = static_cast<std::uint64_t>(status.st_size);

    const std::string hello = std::string(greeting) + std::to_string(size);
    rdmx::ConnectionOptions options = small_messages;
    options.private_data = std::as_bytes(std::span(hello));
    options.timeout = patience;
    options.retries = 4;
    auto connection = rdmx::connect(address, options).value();
    const auto ring = connection.domain().allocate(ring_size * chunk_size, rdmx::Access::remote_read).value();
    // If the receiver has hung up, the reason is among its answers.
    const auto tell = [&](std::span<const std::byte> message) {
        if (connection.send(message, patience).wait()) return;
        for (;;) expect(connection, "", patience);
    };

    Tally tally(size);
    std::size_t unanswered = 0;
    for (std::size_t chunk = 0; std::feof(file.get()) == 0; chunk = (chunk + 1) % ring_size) {
        for (; unanswered == ring_size; --unanswered) expect(connection, "", patience);
        const auto room = ring.bytes().subspan(chunk * chunk_size, chunk_size);
        const std::size_t filled = std::fread(room.data(), 1, room.size(), file.get());
        check(std::ferror(file.get()) == 0, "read", path);
        if (filled == 0) break;
        tally.add(room.first(filled));
        tell(ring.remote(chunk * chunk_size, filled).encode());
        ++unanswered;
    }
    check_unchanged(file.get(), status, path);
    for (; unanswered != 0; --unanswered) expect(connection, "", patience);
    const std::string summary = tally.summary();
    tell(std::as_bytes(std::span(summary)));
    expect(connection, "ok", patience);
    static_cast<void>(connection.close().wait());
    std::printf("sent %s\n", summary.c_str());
}

std::string take_chunks(rdmx::Connection& connection, Output& output, Tally tally, std::chrono::seconds patience) {
    const auto buffer = connection.domain().allocate(chunk_size, rdmx::Access::read_target).value();
    for (;;) {
        const rdmx::Message message = connection.receive(patience).wait().value();
        const auto remote = rdmx::RemoteBuffer::decode(message.bytes());
        if (!remote && message.text() == tally.summary()) break;
        if (!remote) throw std::runtime_error("the checksum or the size differs; received " + tally.summary());
        if (remote->size > chunk_size) throw std::runtime_error("the sender offered an oversized chunk");
        const rdmx::BufferView chunk = buffer.slice(0, remote->size);
        connection.read(chunk, *remote, patience).wait().value();
        connection.send("", patience).wait().value();
        tally.add(chunk.bytes());
        output.write(chunk.bytes());
    }
    output.commit();
    return tally.summary();
}

void take(const std::string& path, const std::string& address, std::chrono::seconds patience) {
    Output output(path);
    auto loop = rdmx::Loop::create().value();
    auto listener = rdmx::Listener::listen(loop, address).value();
    example::print_line("listening on " + listener.local_address().to_string());

    rdmx::Connection connection;
    std::uint64_t size = 0;
    while (!connection) {
        rdmx::IncomingConnection request = listener.next_request().wait().value();
        const std::string_view hello(reinterpret_cast<const char*>(request.private_data().data()),
                                     request.private_data().size());
        if (!hello.starts_with(greeting)) continue;  // Which rejects it.
        std::from_chars(hello.data() + greeting.size(), hello.data() + hello.size(), size);
        connection = request.accept(loop, small_messages).value();
    }
    listener = {};

    // The sender closes once it has read the answer, so that the answer is not lost to a close from here.
    const auto answer = [&connection](std::string_view text) {
        static_cast<void>(connection.send(text.substr(0, small_messages.max_message_size), 5s).wait());
        for (const rdmx::Wait linger(5s); connection.receive(linger).wait();) {
        }
    };
    try {
        const std::string summary = take_chunks(connection, output, Tally(size), patience);
        answer("ok");
        std::printf("received %s\n", summary.c_str());
    } catch (const std::exception& failure) {
        answer(failure.what());
        throw;
    }
}

}  // namespace

int main(int argc, char** argv) {
    std::string listen;
    std::string file;
    std::string peer;
    std::uint32_t timeout = 60;
    example::parse_command_line(
        argc, argv, "Copies one file by RDMA read:\n  rdmx-copy --listen HOST:PORT OUTFILE\n  rdmx-copy FILE HOST:PORT",
        {{"--listen", &listen, "Take one file at this HOST:PORT"},
         {"--timeout", example::Number{&timeout, 1}, "Give up a peer that has been silent for so many seconds"},
         {"file", &file, "The file to offer, or to write"},
         {"peer", &peer, "The HOST:PORT to offer it to"}});
    return example::report_errors([&] {
        if (file.empty() || listen.empty() == peer.empty()) {
            throw std::runtime_error("give either --listen HOST:PORT OUTFILE, or FILE HOST:PORT");
        }
        const std::chrono::seconds patience(timeout);
        listen.empty() ? offer(file, peer, patience) : take(file, listen, patience);
    });
}
