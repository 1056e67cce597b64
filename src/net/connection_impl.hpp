#pragma once

#include <functional>
#include <string>
#include <vector>

#include "net/message_queue_pair.hpp"

namespace rdmx::net {

/// ConnectionOptions that own what they point to.
class KeptOptions : public ConnectionOptions {
public:
    explicit KeptOptions(const ConnectionOptions& options);
    KeptOptions(const KeptOptions&) = delete;
    KeptOptions& operator=(const KeptOptions&) = delete;
    ~KeptOptions() = default;

private:
    std::vector<std::byte> private_data_;
    std::vector<BufferView> lend_;
    Domain domain_;
    std::string device_;
};

inline constexpr std::chrono::seconds usual_timeout{10};

/// Checks what can be checked without a device.
Result<> check_connection_options(std::string_view operation, const ConnectionOptions& options);

class ConnectionImpl final : public MessageQueuePair, private Timed {
public:
    using MessageQueuePair::MessageQueuePair;

    /// A connection with its resources, ready for the handshake of `source`: a cm::Id or a cm::ConnectRequest.
    template <class Source>
    static Result<Connection> prepare(std::shared_ptr<LoopImpl> loop, const Source& source,
                                      const ConnectionOptions& options) {
        RDMX_ASSIGN(const Device device, source.device());
        RDMX_ASSIGN(const std::uint8_t port, source.device_port());
        const auto state = std::make_shared<ConnectionImpl>(std::move(loop));
        auto connection = Internal::wrap<Connection>(state);
        RDMX_ASSIGN(state->local, source.local_address());
        RDMX_ASSIGN(state->peer, source.peer_address());
        RDMX_TRY(state->configure(device, port, options));
        return connection;
    }
    static cm::HandshakeOptions handshake_options(const ConnectionOptions& options, std::chrono::milliseconds timeout);
    /// Takes the id, whose handshake has begun.
    void attach(cm::Id id);

    Operation& close(const Wait& wait);

    [[nodiscard]] std::string subject() const override { return peer.to_string(); }
    void give_up(Operation& operation, const Error& why) override;

    Address local;
    Address peer;
    std::vector<std::byte> private_data;
    cm::ReadDepths depths;
    /// Called once, when the handshake has succeeded or reason() says why not. It must not destroy the connection.
    std::function<void()> on_handshake;

private:
    Result<> configure(const Device& device, std::uint8_t port, const ConnectionOptions& options);
    [[nodiscard]] std::string name() const override { return "connection with " + subject(); }
    void on_established(cm::Established event);
    void on_closed(const Result<>& why);
    [[nodiscard]] Error explain_end(const Error& error) const;
    void on_flushing() override;
    void on_sends_finished() override;
    void on_ended() override;
    void on_deadline() override;
    void keep_alive();
    void look_again_later();

    cm::Id id_;
    List<Operation> closers_;
    std::chrono::milliseconds keepalive_{};
    bool established_ = false;
    bool closing_ = false;
    bool disconnecting_ = false;
    bool flushing_ = false;
    bool probing_ = false;
};

}  // namespace rdmx::net
