#include "embedded/peer.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <stdexcept>

namespace rdmx::test {
namespace {

// Named before any fork, so that children agree with their parent.
const std::string own_fabric = "test-" + std::to_string(getpid());  // NOLINT(cert-err58-cpp)

void signal_and_wait(pid_t process, int signal, int effect) {
    siginfo_t info{};
    if (::kill(process, signal) != 0 || waitid(P_PID, static_cast<id_t>(process), &info, effect | WNOWAIT) != 0) {
        throw std::runtime_error("cannot signal the peer");
    }
}

}  // namespace

ContextOptions on_own_fabric() {
    return {.backend = Backend::embedded, .verbs = VerbsProvider::native, .fabric = own_fabric};
}

void Wire::send(std::span<const std::byte> bytes) const {
    if (::send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) throw std::runtime_error("the peer has gone");
}

void Wire::receive(std::span<std::byte> bytes) const {
    // The other process may itself be waiting for several things in turn.
    for (int round = 0; round < 10 && !becomes_readable(fd_.get()); ++round) continue;
    if (recv(fd_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) != static_cast<ssize_t>(bytes.size())) {
        throw std::runtime_error("the peer did not say what was expected");
    }
}

void Wire::spin_for() const {
    std::array<std::byte, 1> byte{};
    while (fd_.read(byte) > 0) continue;
}

Peer::Peer(const std::function<void(const Wire&)>& body) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw std::runtime_error("no sockets");
    static_cast<void>(std::fflush(nullptr));
    id_ = fork();
    if (id_ < 0) throw std::runtime_error("cannot fork");
    close(ends[id_ == 0 ? 0 : 1]);
    static_cast<Wire&>(*this) = Wire(UniqueFd(ends[id_ == 0 ? 1 : 0]));
    if (id_ != 0) return;
    try {
        body(*this);
    } catch (const std::exception& exception) {
        ADD_FAILURE() << "in the peer: " << exception.what();
    }
    static_cast<void>(std::fflush(nullptr));
    _exit(::testing::Test::HasFailure() ? 1 : 0);
}

Peer::~Peer() {
    if (id_ <= 0) return;
    ::kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
}

void Peer::kill() const { signal_and_wait(id_, SIGKILL, WEXITED); }
void Peer::freeze() const { signal_and_wait(id_, SIGSTOP, WSTOPPED); }
void Peer::thaw() const { ::kill(id_, SIGCONT); }

bool Peer::has_ended() const {
    siginfo_t info{};
    return waitid(P_PID, static_cast<id_t>(id_), &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

::testing::AssertionResult Peer::passes() {
    int status = 0;
    if (!eventually([&] { return waitpid(id_, &status, WNOHANG) == id_; })) {
        return ::testing::AssertionFailure() << "the peer hung";
    }
    id_ = 0;
    if (status == 0) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the peer ended with wait status " << status;
}

Side accept_from(const Testbed& bed, const Wire& wire, const QueuesOptions& options) {
    Service service = bed.listen();
    wire.tell(service.address);
    auto request = next<cm::ConnectRequest>(service.channel);
    Side side = bed.accept(request, {.server = options});
    next<cm::Established>(side.channel);
    return side;
}

Side connect_to(const Testbed& bed, const Wire& wire, const QueuesOptions& options) {
    Side side = bed.client_of(wire.hear<Address>(), options);
    side.id.connect(side.queue_pair).value();
    next<cm::Established>(side.channel);
    return side;
}

std::size_t resident_bytes(std::string_view name, std::string_view permissions) {
    std::ifstream details("/proc/self/smaps");
    std::size_t total = 0;
    bool wanted = false;
    for (std::string line; std::getline(details, line);) {
        if (line.find('-') < line.find(' ')) {
            wanted = line.find(name) != std::string::npos && line.find(permissions) != std::string::npos;
        } else if (wanted && line.starts_with("Rss:")) {
            total += std::stoull(line.substr(4)) * 1024;
        }
    }
    return total;
}

}  // namespace rdmx::test
