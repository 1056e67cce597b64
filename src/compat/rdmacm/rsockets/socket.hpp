#pragma once

#include <sys/socket.h>

#include <list>

#include <rdmx/net/semaphore.hpp>

#include "compat/rdmacm/rsockets/engine.hpp"
#include "net/stream_core.hpp"

namespace rdmx::compat::rsockets {

/// What rsetsockopt() sets. An accepted socket begins with its listener's.
struct Options {
    int send_buffer = static_cast<int>(StreamOptions{}.send_buffer_size);
    int receive_buffer = static_cast<int>(StreamOptions{}.receive_buffer_size);
    int map_size = 0;
    int reuse_address = 0;
    int ipv6_only = 0;
    int type_of_service = 0;
    int keepalive = 0;
    int keepalive_idle = 7200;
    // These have no effect, and are only read back.
    int no_delay = 0;
    int oob_inline = 0;
    int linger = 0;
    int probe_count = 1;
    int probe_interval = 1;
    int segment_size = 2048;
    int send_depth = net::StreamCore::send_depth;
    int receive_depth = net::StreamFlow::credits;
    int inline_bytes = 64;

    [[nodiscard]] std::chrono::seconds keepalive_time() const noexcept {
        return std::chrono::seconds(keepalive != 0 ? keepalive_idle : 0);
    }
};

/// One rsocket. Everything here needs the engine's lock, and nothing waits.
class Socket : public Waitable {
public:
    enum class State : std::uint8_t { fresh, listening, connecting, connected, failed, closed };

    Socket(Engine& engine, AddressFamily family) noexcept : local(Address::any(family)), engine_(engine) {}

    Result<> bind(const Address& address);
    Result<> listen(int backlog);
    /// The descriptor of the next connection, if there is one.
    Result<std::optional<int>> accept();
    Result<> connect(const Address& address);
    Result<> shutdown(int how);
    /// Whether a shutdown is still on its way.
    [[nodiscard]] bool ending() const noexcept;
    /// Lets go of all that belongs to the loop, so that any thread can destroy the rest.
    void release() noexcept;

    /// The stream, or null while it is being connected.
    [[nodiscard]] Result<net::StreamCore*> stream() const;
    /// The same for a write, and also null until the peer has been told of every mapping.
    Result<net::StreamCore*> stream_to_write();
    /// Whether a read would not wait although no byte is available, and then its outcome.
    [[nodiscard]] std::optional<Result<>> end_of_input() const;
    /// As for poll().
    [[nodiscard]] unsigned events() const noexcept;
    /// For SO_ERROR.
    int take_error() noexcept;

    Result<std::uint64_t> map(std::span<std::byte> memory, bool writable, std::optional<std::uint64_t> offset);
    Result<> unmap(std::span<const std::byte> memory);

    State state = State::fresh;
    Address local;
    Address peer;
    Options options;
    bool non_blocking = false;
    int descriptor_flags = 0;
    std::optional<Error> failure;  ///< Of connecting, or of the listener's last attempt to accept.

private:
    class Core;
    struct Arrival {
        std::shared_ptr<Socket> socket;
        Permit place;
    };
    struct Mapping {
        std::span<std::byte> memory;
        std::uint64_t offset = 0;
        Buffer buffer{};  // Empty if the peer cannot write it.
        std::optional<std::uint32_t> index{};
        bool published = true;
    };

    [[nodiscard]] Result<net::StreamPlan> plan(const Address& source);
    Task<> admit();
    Task<> establish(Pending<Connection> connecting);
    void attach(Connection connection) noexcept;
    [[nodiscard]] bool broken() const noexcept;
    bool publish_mappings();

    Engine& engine_;
    cm::Id bound_;  // Holds the port until a listener or a connection takes it.
    Listener listener_;
    Semaphore places_;
    std::list<Arrival> arrivals_;
    Connection connection_;
    net::StreamCore* core_ = nullptr;
    std::list<Mapping> mappings_;
    Task<> task_;
    bool unpublished_ = false;
    bool reading_ = true;
    bool writing_ = true;
    bool error_taken_ = false;
};

/// Runs `body` on a descriptor's socket, under the lock.
template <class Body>
auto with_socket(int fd, Body body) -> decltype(body(std::declval<Socket&>())) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    const Engine::Lock lock(engine);
    RDMX_ASSIGN(const auto socket, engine.find(fd));
    return body(*socket);
}

}  // namespace rdmx::compat::rsockets
