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
constexpr std::string_view reaching = "reach another process of the embedded device";
constexpr std::string_view admitting = "admit another process of the embedded device";

}  // namespace

Fabric::Fabric(Client& client, Deadlines& alarms, const Settings& settings)
    : client_(client),
      logger_(settings.logger),
      rendezvous_(settings.fabric, settings.transport),
      shortage_(logger_),
      try_again_(alarms, [this] { try_again(); }) {}

void Fabric::wait_out(const Error& shortage) {
    shortage_.note(shortage);
    if (!std::exchange(waiting_out_, true)) try_again_.set(Shortage::pause);
}

void Fabric::try_again() {
    waiting_out_ = false;
    while (!ungreeted_.empty() && send_greeting(*ungreeted_.back())) ungreeted_.pop_back();
    for (Socket& socket : std::exchange(postponed_, {})) await_greeting(std::move(socket));
    if (!std::exchange(left_unaccepted_, false)) return;
    accept_all(listener_);
    for (const auto& [fd, publication] : publications_) accept_all(publication.socket);
}

// False if it is to be sent again. If the peer has gone, its socket will tell.
bool Fabric::send_greeting(Link& link) {
    const Greeting greeting{node_};
    const UniqueFd library = library_memory_.share();
    std::vector descriptors{link.unsent_memory.get(), library.get()};
    std::erase(descriptors, -1);
    const int number = link.socket().send(std::as_bytes(std::span(&greeting, 1)), descriptors) ? 0 : errno;
    if (number == ETOOMANYREFS) {
        wait_out(Error(Errc::out_of_resources, reaching,
                       "this user's processes have more descriptors on their way to each other than `ulimit -n` "
                       "allows; raise that, or let the processes that are stopped go on"));
    } else if (code_of_errno(number) == Errc::out_of_resources) {
        wait_out(errno_error(reaching, number));
    } else {
        link.unsent_memory.reset();
        shortage_.note_progress();
        return true;
    }
    return false;
}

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
    loop_ = std::make_unique<Link>(Link::Side::loop, node_, std::move(memory));
    routes_[node_] = loop_.get();
    return directory_.open(node_);
}

bool Fabric::watch(int fd, std::uint32_t events) const noexcept {
    epoll_event event{.events = events, .data = {.fd = fd}};
    return epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event) == 0;
}

// Closing is not enough while a forked child has a copy.
void Fabric::unwatch(int fd) const noexcept { epoll_ctl(epoll_, EPOLL_CTL_DEL, fd, nullptr); }

// It also greets the peer.
Link& Fabric::add(std::unique_ptr<Link> made) {
    if (polled_.capacity() <= links_.size()) polled_.reserve(2 * links_.size() + 1);
    Link& link = *made;
    links_.emplace(link.node(), std::move(made));
    wake(link);
    for (const int fd : {link.socket().fd(), link.process().watch.get()}) {
        if (fd < 0) continue;
        by_descriptor_[fd] = &link;
        if (watch(fd, EPOLLIN)) continue;
        logger_.log(LogLevel::warn, errno_error("watch another process of the embedded device", errno).message());
        link.mark_broken();
    }
    if (routes_[link.node()] == nullptr) routes_[link.node()] = &link;
    if (!send_greeting(link)) ungreeted_.push_back(&link);
    return link;
}

Link* Fabric::first_route(std::uint32_t node) {
    const Result<Link*> link = connect(node);
    const int number = link ? 0 : link.error().system_errno();
    obstructed_ = number == EAGAIN || code_of_errno(number) == Errc::out_of_resources;
    if (obstructed_) {
        shortage_.note(link.error());
    } else if (!link && number != ECONNREFUSED) {
        logger_.log(LogLevel::warn, link.error().message());
    }
    return link.value_or(nullptr);
}

Result<Link*> Fabric::connect(std::uint32_t node) {
    if (node > last_node) return errno_error(reaching, ECONNREFUSED);
    if (Link* link = existing_route(node)) return link;
    RDMX_ASSIGN(Socket socket, rendezvous_.connect(node_name(node)));
    auto process = PeerProcess::of(socket);
    if (!process || process->has_ended()) return errno_error(reaching, ECONNREFUSED);
    RDMX_ASSIGN(UniqueFd file, create_sealed_file("rdmx-link", sizeof(LinkMemory)));
    RDMX_ASSIGN(Mapping memory, Mapping::shared(file.get(), 0, sizeof(LinkMemory)));
    auto link =
        std::make_unique<Link>(Link::Side::connecting, node, std::move(memory), std::move(socket), std::move(*process));
    link->unsent_memory = std::move(file);
    return &add(std::move(link));
}

void Fabric::accept_all(const Socket& listener) {
    const NoCancel no_cancel;
    for (;;) {
        Socket accepted(UniqueFd(accept4(listener.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)));
        if (!accepted) {
            if (errno == EAGAIN) return;
            left_unaccepted_ = true;
            return wait_out(errno_error(admitting, errno));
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
    const auto try_later = [&](int number) {
        postponed_.push_back(std::move(socket));
        wait_out(errno_error(admitting, number));
    };
    if (starved && files.empty()) return try_later(EMFILE);
    if (*size == sizeof greeting && greeting.node == 0 && files.empty()) return answer_survey(socket);
    auto process = PeerProcess::of(socket);
    if (*size != sizeof greeting || greeting.node == 0 || greeting.node > last_node || greeting.node == node_ ||
        !process || files.empty() || sealed_size(files[0]) != sizeof(LinkMemory)) {
        return;
    }
    Result<Mapping> memory = Mapping::shared(files[0].get(), 0, sizeof(LinkMemory));
    if (!memory) return memory.error().code() == Errc::out_of_resources ? try_later(ENOMEM) : void();
    std::vector<UniqueFd> copies;
    socket.receive(std::as_writable_bytes(std::span(&greeting, 1)), copies);
    copies.clear();
    // The number may have been another process's, whose end has not been heard of yet.
    if (const Link* old = routes_[greeting.node]; old != nullptr && old->process().id != process->id) drop(old->node());
    if (Link* old = routes_[greeting.node]; old != nullptr && !hear(*old)) drop(old->node());

    Link& link = add(std::make_unique<Link>(Link::Side::accepting, greeting.node, std::move(*memory), std::move(socket),
                                            std::move(*process)));
    if (files.size() > 1) link.attach_peer_memory(std::move(files[1]));
    if (link.process().has_ended()) drop(greeting.node);
}

// In a file, since the socket might not take it all without waiting.
void Fabric::answer_survey(const Socket& socket) const {
    const std::vector<std::byte> answer = client_.describe();
    const Result<UniqueFd> file = create_sealed_file("rdmx-survey", answer.size());
    const Result<Mapping> memory = file ? Mapping::shared(file->get(), 0, answer.size()) : file.error();
    if (!memory) return logger_.log(LogLevel::info, memory.error().message());
    std::ranges::copy(answer, memory->bytes().begin());
    const Greeting greeting{node_};
    static_cast<void>(socket.send(std::as_bytes(std::span(&greeting, 1)), std::array{file->get()}));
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
        accept_all(publication->second.socket);
    } else if (strangers_.contains(fd)) {
        greet(fd);
    } else if (const auto found = by_descriptor_.find(fd); found != by_descriptor_.end()) {
        Link& link = *found->second;
        if (link.resting) wake(link);
        if (fd == link.socket().fd() ? !hear(link) : link.process().has_ended()) drop(link.node());
    }
}

void Fabric::drop(std::uint32_t node) {
    for (auto entry = links_.lower_bound(node); entry != links_.end() && entry->first == node; ++entry) {
        Link& link = *entry->second;
        if (link.broken()) {
            logger_.log(LogLevel::warn, "rdmx0 ends its connections with process ", link.process().id,
                        ": their shared memory is damaged, or that process sends and does not read");
        }
        // What the peer sent before it went still counts, and it is at most a ring's worth.
        for (std::uint32_t run = 0; run < Ring::slot_count && link.has_news() && !link.broken(); ++run) serve(link);
        read_pending_ack(link);
    }
    routes_[node] = nullptr;
    while (const auto entry = links_.extract(node)) {
        Link* const link = entry.mapped().get();
        link->revoke_references();
        for (const int fd : {link->socket().fd(), link->process().watch.get()}) {
            if (by_descriptor_.erase(fd) != 0) unwatch(fd);
        }
        std::erase(polled_, link);
        std::erase(ungreeted_, link);
        resting_lenders_.erase(link);
    }
    client_.lose(node);
}

Result<int> Fabric::publish(std::string_view name, Directory::Key key) {
    RDMX_ASSIGN(Socket socket, rendezvous_.listen(name));
    RDMX_ASSIGN(Listing listing, Listing::create(directory_, key));
    const int fd = socket.fd();
    if (!watch(fd, on_each_connection)) return errno_error("watch a Unix socket", errno);
    publications_.emplace(fd, Publication{std::move(socket), std::move(listing)});
    return fd;
}

void Fabric::withdraw(int publication) noexcept {
    if (publications_.contains(publication)) unwatch(publication);
    publications_.erase(publication);
}

}  // namespace rdmx::embedded
