// How links come and go.

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "embedded/fabric/fabric.hpp"

namespace rdmx::embedded {
namespace {

// Out of descriptors, a listener stays readable though nothing can be accepted.
constexpr std::uint32_t on_each_connection = EPOLLIN | EPOLLET;
constexpr std::chrono::milliseconds shortage_pause{100};

std::string node_name(std::uint32_t node) { return concat("node/", node); }

bool send_greeting(const Socket& socket, std::uint32_t node, std::vector<int> descriptors) {
    const Greeting greeting{node};
    std::erase(descriptors, -1);
    return socket.send(std::as_bytes(std::span(&greeting, 1)), descriptors);
}

}  // namespace

Fabric::Fabric(Client& client, Deadlines& alarms, const Settings& settings)
    : client_(client), rendezvous_(settings.fabric, settings.transport), accept_again_(alarms, [this] {
          for (Socket& socket : std::exchange(postponed_, {})) await_greeting(std::move(socket));
          accept_all(listener_);
          for (const auto& [fd, publication] : publications_) accept_all(publication);
      }) {}

Result<> Fabric::start(int epoll) {
    constexpr std::string_view operation = "join the embedded device's fabric";
    epoll_ = epoll;
    // Starting anywhere makes it unlikely that a dead node's queue pair numbers come back soon.
    const auto first = static_cast<std::uint64_t>(Clock::now().time_since_epoch() / std::chrono::microseconds(1));
    for (std::uint32_t tried = 0; tried < last_node && !listener_; ++tried) {
        node_ = static_cast<std::uint32_t>((first + tried) % last_node) + 1;
        Result<Socket> listener = rendezvous_.listen(node_name(node_));
        if (!listener && listener.error().system_errno() != EADDRINUSE) return listener.error();
        listener_ = std::move(listener).value_or(Socket());
    }
    if (!listener_) {
        return Error(Errc::limit_exceeded, operation,
                     concat("it already has its limit of ", last_node,
                            " contexts; share a Context, or give unrelated programs their own RDMX_FABRIC"));
    }
    if (!watch(listener_.fd(), on_each_connection)) return errno_error(operation, errno);
    RDMX_ASSIGN(Mapping memory, Mapping::anonymous(sizeof(LinkMemory)));
    loop_ = &add(std::make_unique<Link>(Link::Side::loop, node_, std::move(memory)));
    return {};
}

bool Fabric::watch(int fd, std::uint32_t events) const noexcept {
    epoll_event event{.events = events, .data = {.fd = fd}};
    return epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event) == 0;
}

// Closing is not enough while a forked child has a copy.
void Fabric::unwatch(int fd) const noexcept { epoll_ctl(epoll_, EPOLL_CTL_DEL, fd, nullptr); }

Link& Fabric::add(std::unique_ptr<Link> link) {
    for (const int fd : {link->socket().fd(), link->process().watch.get()}) {
        if (fd >= 0 && !watch(fd, EPOLLIN)) link->mark_broken();
    }
    if (routes_[link->node()] == nullptr) routes_[link->node()] = link.get();
    return *links_.emplace_back(std::move(link));
}

Result<Link*> Fabric::connect(std::uint32_t node) {
    constexpr std::string_view operation = "reach another process of the embedded device";
    if (node > last_node) return errno_error(operation, ECONNREFUSED);
    if (routes_[node] != nullptr) return routes_[node];
    RDMX_ASSIGN(Socket socket, rendezvous_.connect(node_name(node)));
    auto process = PeerProcess::of(socket);
    if (!process || process->has_ended()) return errno_error(operation, ECONNREFUSED);
    RDMX_ASSIGN(const UniqueFd file, create_sealed_file("rdmx-link", sizeof(LinkMemory)));
    RDMX_ASSIGN(Mapping memory, Mapping::shared(file.get(), 0, sizeof(LinkMemory)));
    if (!send_greeting(socket, node_, {file.get(), library_memory_.share().get()})) {
        return errno_error(operation, ECONNREFUSED);
    }
    return &add(std::make_unique<Link>(Link::Side::connecting, node, std::move(memory), std::move(socket),
                                       std::move(*process)));
}

void Fabric::accept_all(const Socket& listener) {
    const NoCancel no_cancel;
    for (;;) {
        Socket accepted(UniqueFd(accept4(listener.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)));
        if (!accepted) {
            if (errno != EAGAIN) accept_again_.set(shortage_pause);
            return;
        }
        // Whoever connects to a publication only wants to see that it is alive.
        if (&listener == &listener_ && PeerProcess::of(accepted)) await_greeting(std::move(accepted));
    }
}

void Fabric::await_greeting(Socket socket) {
    if (const int fd = socket.fd(); watch(fd, EPOLLIN)) strangers_[fd] = std::move(socket);
}

void Fabric::greet(int fd) {
    Greeting greeting;
    std::vector<UniqueFd> files;
    bool starved = false;
    const auto size = strangers_[fd].peek(std::as_writable_bytes(std::span(&greeting, 1)), files, starved);
    if (!size) return;
    unwatch(fd);
    Socket socket = std::move(strangers_.extract(fd).mapped());
    // Hanging up would tell the peer that its requests were rejected, so it waits as it would to be accepted.
    const auto try_later = [&] {
        postponed_.push_back(std::move(socket));
        accept_again_.set(shortage_pause);
    };
    if (starved && files.empty()) return try_later();
    auto process = PeerProcess::of(socket);
    if (*size != sizeof greeting || greeting.node == 0 || greeting.node > last_node || greeting.node == node_ ||
        !process || files.empty() || sealed_size(files[0]) != sizeof(LinkMemory)) {
        return;
    }
    Result<Mapping> memory = Mapping::shared(files[0].get(), 0, sizeof(LinkMemory));
    if (!memory) return memory.error().code() == Errc::out_of_resources ? try_later() : void();
    std::vector<UniqueFd> copies;
    socket.receive(std::as_writable_bytes(std::span(&greeting, 1)), copies);
    copies.clear();
    // The number may have been another process's, whose end has not been heard of yet.
    if (const Link* old = routes_[greeting.node]; old != nullptr && old->process().id != process->id) drop(old->node());
    if (Link* old = routes_[greeting.node]; old != nullptr && !hear(*old)) drop(old->node());

    const bool alive = send_greeting(socket, node_, {library_memory_.share().get()}) && !process->has_ended();
    Link& link = add(std::make_unique<Link>(Link::Side::accepting, greeting.node, std::move(*memory), std::move(socket),
                                            std::move(*process)));
    if (files.size() > 1) link.attach_peer_memory(std::move(files[1]));
    if (!alive) drop(greeting.node);
}

// Takes the doorbells and the answer to a greeting off the socket; false at its end.
bool Fabric::hear(Link& link) {
    constexpr int most_records = 64;
    for (int i = 0; i < most_records; ++i) {
        std::array<std::byte, sizeof(Greeting)> record{};
        std::vector<UniqueFd> files;
        const auto size = link.socket().receive(record, files);
        if (!size || *size == 0) return !size;
        if (!files.empty()) link.attach_peer_memory(std::move(files[0]));
    }
    return true;
}

void Fabric::handle(int fd) {
    if (fd == listener_.fd()) {
        accept_all(listener_);
    } else if (const auto publication = publications_.find(fd); publication != publications_.end()) {
        accept_all(publication->second);
    } else if (strangers_.contains(fd)) {
        greet(fd);
    } else {
        const auto found = std::ranges::find_if(
            links_, [fd](const auto& link) { return link->socket().fd() == fd || link->process().watch.get() == fd; });
        if (found == links_.end()) return;
        Link& link = **found;
        if (fd == link.socket().fd() ? !hear(link) : link.process().has_ended()) drop(link.node());
    }
}

void Fabric::drop(std::uint32_t node) {
    // NOLINTNEXTLINE(modernize-loop-convert): a delivery can add a link.
    for (std::size_t i = 0; i < links_.size(); ++i) {
        Link& link = *links_[i];
        if (link.node() != node) continue;
        // What the peer sent before it went still counts, and it is at most a ring's worth.
        for (std::uint32_t run = 0; run < Ring::slot_count && link.has_news() && !link.broken(); ++run) serve(link);
        read_pending_ack(link);
    }
    routes_[node] = nullptr;
    std::erase_if(links_, [&](const auto& link) {
        if (link->node() != node) return false;
        link->revoke_references();
        unwatch(link->socket().fd());
        unwatch(link->process().watch.get());
        return true;
    });
    client_.lose(node);
}

Result<int> Fabric::publish(std::string_view name) {
    RDMX_ASSIGN(Socket publication, rendezvous_.listen(name));
    const int fd = publication.fd();
    if (!watch(fd, on_each_connection)) return errno_error("watch a Unix socket", errno);
    publications_[fd] = std::move(publication);
    return fd;
}

void Fabric::withdraw(int publication) noexcept {
    if (publications_.contains(publication)) unwatch(publication);
    publications_.erase(publication);
}

}  // namespace rdmx::embedded
