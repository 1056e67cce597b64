#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "embedded/alarm.hpp"
#include "embedded/fabric/arrival.hpp"
#include "embedded/settings.hpp"

namespace rdmx::embedded {

/// A node's links to the others. Two nodes that connect at once get two links; each then sends on one and reads both,
/// so all that goes one way stays in order.
class Fabric {
public:
    /// Its calls come only from progress() and handle(), never from sending.
    class Client {
    public:
        virtual void deliver(const Arrival& arrival) = 0;
        /// One that came without a packet of its own.
        virtual void deliver(const Acknowledgement& acknowledgement) = 0;
        /// Follows each run of deliveries.
        virtual void finish_deliveries() = 0;
        /// There is room on the link that the queue pair was waiting for.
        virtual void resume(std::uint32_t queue_pair) = 0;
        /// All that the node had sent has been delivered.
        virtual void lose(std::uint32_t node) = 0;

    protected:
        ~Client() = default;
    };

    /// Short runs keep acknowledgements flowing, and let the application post receives as fast as they are used.
    static constexpr std::uint32_t run_length = 32;

    Fabric(Client& client, Deadlines& alarms, const Settings& settings);
    /// Takes a node number. `epoll` gets every descriptor that handle() is for.
    Result<> start(int epoll);

    [[nodiscard]] std::uint32_t node() const noexcept { return node_; }
    [[nodiscard]] const Rendezvous& rendezvous() const noexcept { return rendezvous_; }
    [[nodiscard]] LibraryMemory& library_memory() noexcept { return library_memory_; }

    /// The link to a node, which is made if need be without waiting for it; null if there is no such node. It lasts
    /// until the next progress() or handle().
    Link* route(std::uint32_t node) {
        if (node > last_node) return nullptr;
        return routes_[node] != nullptr ? routes_[node] : connect(node).value_or(nullptr);
    }
    [[nodiscard]] Link* existing_route(std::uint32_t node) const noexcept {
        return node <= last_node ? routes_[node] : nullptr;
    }
    /// As route(), with the reason for a failure.
    Result<Link*> connect(std::uint32_t node);

    /// Delivers a bounded amount from each link; true if anything moved.
    bool progress() {
        const bool moved = serve_all(Pace::thorough);
        return read_pending_acks() || moved;
    }
    /// The same for a caller that will soon be back. It leaves the pending acknowledgements, since looking slows the
    /// peers down.
    bool poll() {
        for (const auto& link : links_) {
            if (link->needs_service()) return serve_all(Pace::hurried);
        }
        return false;
    }
    bool read_pending_acks();
    /// Delivers all that the node has sent to itself, which no doorbell announces.
    void settle() {
        if (loop_->has_news() || loop_->congested()) [[unlikely]] {
            serve_self();
        }
    }
    /// Call when a descriptor is readable. One that has closed meanwhile does no harm.
    void handle(int fd);

    /// True if any peer had not been asked yet.
    bool request_doorbells() noexcept;
    void nudge_peers() noexcept;
    void revoke_references() noexcept;

    /// Listens under a name only so that others can see that this node holds it.
    Result<int> publish(std::string_view name);
    void withdraw(int publication) noexcept;

private:
    enum class Pace : std::uint8_t { thorough, hurried };

    bool serve_all(Pace pace);
    [[gnu::noinline]] void serve_self();
    bool serve(Link& link, Pace pace = Pace::thorough);
    bool read_pending_ack(Link& link);
    bool resume_senders(Link& link);
    Link& add(std::unique_ptr<Link> link);
    void accept_all(const Socket& listener);
    void await_greeting(Socket socket);
    void greet(int fd);
    bool hear(Link& link);
    void drop(std::uint32_t node);
    bool watch(int fd, std::uint32_t events) const noexcept;
    void unwatch(int fd) const noexcept;

    Client& client_;
    Rendezvous rendezvous_;
    LibraryMemory library_memory_;
    int epoll_ = -1;
    std::uint32_t node_ = 0;
    Socket listener_;
    Alarm accept_again_;
    std::map<int, Socket> publications_;
    std::map<int, Socket> strangers_;  // Accepted, and yet to say which node they are.
    std::vector<Socket> postponed_;    // Strangers whose greeting there was no descriptor or memory for.

    std::vector<std::unique_ptr<Link>> links_;
    std::array<Link*, last_node + 1> routes_{};
    Link* loop_ = nullptr;
    Arrival arrival_;  // Kept, because clearing a new one takes as long as delivering it.
};

}  // namespace rdmx::embedded
