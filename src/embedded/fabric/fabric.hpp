#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "embedded/alarm.hpp"
#include "embedded/fabric/arrival.hpp"
#include "embedded/fabric/directory.hpp"
#include "embedded/fabric/shortage.hpp"
#include "embedded/settings.hpp"

namespace rdmx::embedded {

/// A node's links to the others. Two nodes that connect at once get two links; each then sends on one and reads both,
/// so all that goes one way stays in order. Only links that are in use are polled; the others rest until their
/// doorbell rings.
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
        /// The answer to a survey.
        [[nodiscard]] virtual std::vector<std::byte> describe() const = 0;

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
    [[nodiscard]] Directory& directory() noexcept { return directory_; }
    [[nodiscard]] Directory::Key key_of(std::string_view name) const { return {rendezvous_.hash(name)}; }
    [[nodiscard]] LibraryMemory& library_memory() noexcept { return library_memory_; }

    /// The link to a node, which is made if need be without waiting for it; null if it cannot be. It lasts until the
    /// next progress() or handle().
    Link* route(std::uint32_t node) {
        Link* const link = existing_route(node);
        return link != nullptr ? link : first_route(node);
    }
    Link* existing_route(std::uint32_t node) noexcept {
        Link* const link = node <= last_node ? routes_[node] : nullptr;
        if (link != nullptr && link->resting) [[unlikely]] {
            wake(*link);
        }
        return link;
    }
    /// After route() has given null: the shortage that caused that, or null if there is no such node.
    [[nodiscard]] const Shortage* obstacle() const noexcept { return obstructed_ ? &shortage_ : nullptr; }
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
        for (Link* link : polled_) {
            if (link->needs_service()) return serve_all(Pace::hurried);
        }
        return false;
    }
    /// The one link that has news, if nothing else needs service and no peer streams.
    [[nodiscard]] Link* only_news() const noexcept {
        Link* found = nullptr;
        for (Link* link : polled_) {
            if (link->has_chores() || link->is_streamed_to() ||
                (link->has_news() && std::exchange(found, link) != nullptr)) [[unlikely]] {
                return nullptr;
            }
        }
        return found;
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

    /// Whether rest_idle_links() has anything to do. It needs no lock.
    [[nodiscard]] bool crowded() const noexcept { return crowded_.load(std::memory_order_relaxed); }
    /// Call every few milliseconds, once the pending acknowledgements have been read.
    void rest_idle_links();

    /// Listens under a name, and enters `key` in the directory, only so that others can see that this node holds it.
    Result<int> publish(std::string_view name, Directory::Key key);
    void withdraw(int publication) noexcept;

private:
    enum class Pace : std::uint8_t { thorough, hurried };

    struct Publication {
        Socket socket;
        Listing listing;
    };

    /// So many links never rest, which spares a node with few peers the wait for a doorbell.
    static constexpr std::size_t always_polled = 2;

    [[gnu::noinline]] Link* first_route(std::uint32_t node);
    [[gnu::noinline]] void wake(Link& link) noexcept;
    bool serve_all(Pace pace);
    [[gnu::noinline]] void serve_self();
    bool serve(Link& link, Pace pace = Pace::thorough);
    bool read_pending_ack(Link& link);
    bool resume_senders(Link& link);
    Link& add(std::unique_ptr<Link> link);
    void accept_all(const Socket& listener);
    void await_greeting(Socket socket);
    void greet(int fd);
    bool send_greeting(Link& link);
    void wait_out(const Error& shortage);
    void try_again();
    void answer_survey(const Socket& socket) const;
    bool hear(Link& link);
    void drop(std::uint32_t node);
    bool watch(int fd, std::uint32_t events) const noexcept;
    void unwatch(int fd) const noexcept;

    Client& client_;
    Logger logger_;
    Rendezvous rendezvous_;
    Directory directory_;
    LibraryMemory library_memory_;
    int epoll_ = -1;
    std::uint32_t node_ = 0;
    Socket listener_;
    std::map<int, Publication> publications_;
    std::map<int, Socket> strangers_;  // Accepted, and yet to say which node they are.

    Shortage shortage_;
    Alarm try_again_;
    bool waiting_out_ = false;
    bool obstructed_ = false;
    bool left_unaccepted_ = false;
    std::vector<Socket> postponed_;  // Strangers whose greeting there was no descriptor or memory for.
    std::vector<Link*> ungreeted_;

    std::multimap<std::uint32_t, std::unique_ptr<Link>> links_;  // By node, and without the loop.
    std::map<int, Link*> by_descriptor_;
    std::vector<Link*> polled_;
    std::set<Link*> resting_lenders_;  // Their peers have references yet to follow.
    std::atomic<bool> crowded_{false};
    Clock::time_point next_rest_;
    std::array<Link*, last_node + 1> routes_{};
    std::unique_ptr<Link> loop_;
    Arrival arrival_;  // Kept, because clearing a new one takes as long as delivering it.
};

}  // namespace rdmx::embedded
