#pragma once

#include <functional>
#include <string>
#include <vector>

#include "net/message_queue_pair.hpp"

namespace rdmx::net {

/// ConnectionOptions that own what they point to.
class KeptOptions : public ConnectionOptions {
public:
    KeptOptions(const ConnectionOptions& options, ProtocolMaker own_maker);
    KeptOptions(const KeptOptions&) = delete;
    KeptOptions& operator=(const KeptOptions&) = delete;
    ~KeptOptions() = default;

    const ProtocolMaker maker;

private:
    std::vector<std::byte> private_data_;
    std::vector<BufferView> lend_;
    Domain domain_;
    std::string device_;
};

inline constexpr std::chrono::seconds usual_timeout{10};

/// Checks what can be checked without a device.
Result<> check_connection_options(std::string_view operation, const ConnectionOptions& options);

/// Finishes a connect or an accept.
void hand_over(Operation& operation, Result<Connection> outcome);

class ConnectionImpl final : public MessageQueuePair, private Timed {
public:
    using MessageQueuePair::MessageQueuePair;

    /// A connection with its resources, ready for the handshake of `source`: a cm::Id or a cm::ConnectRequest.
    template <class Source>
    static Result<Connection> prepare(std::shared_ptr<LoopImpl> loop, const Source& source,
                                      const ConnectionOptions& options, const ProtocolMaker& maker) {
        RDMX_ASSIGN(const Device device, source.device());
        RDMX_ASSIGN(const std::uint8_t port, source.device_port());
        const auto state = std::make_shared<ConnectionImpl>(std::move(loop));
        auto connection = Internal::wrap<Connection>(state);
        RDMX_ASSIGN(state->local, source.local_address());
        RDMX_ASSIGN(state->peer, source.peer_address());
        // A security policy may deny the partition at index 0, so the queue pair is born in the id's.
        QueuePairAttributes place;
        if (device.info().transport == Transport::infiniband) {
            RDMX_ASSIGN(place, source.queue_pair_attributes(QueuePairState::init));
        }
        RDMX_TRY(state->configure(device, port, place.pkey_index.value_or(0), options));
        if (maker) {
            RDMX_ASSIGN(state->protocol, maker(*state));
        }
        return connection;
    }
    /// These begin the handshake, and take the id.
    Result<> connect(cm::Id& id, const ConnectionOptions& options, std::chrono::milliseconds timeout);
    Result<> accept(cm::ConnectRequest& request, const ConnectionOptions& options);

    Operation& close(const Wait& wait);
    /// Posts an empty request that the peer's device answers by itself.
    void probe();
    void set_keepalive(std::chrono::milliseconds time);
    [[nodiscard]] const cm::Id& id() const noexcept { return id_; }

    [[nodiscard]] std::string subject() const override { return peer.to_string(); }
    void give_up(Operation& operation, const Error& why) override;

    Address local;
    Address peer;
    std::vector<std::byte> private_data;
    cm::ReadDepths depths;
    /// Called once, when the handshake has succeeded, or with why not. It must not destroy the connection.
    std::function<void(const std::optional<Error>&)> on_handshake;

private:
    Result<> configure(const Device& device, std::uint8_t port, std::uint16_t pkey_index,
                       const ConnectionOptions& options);
    void attach(cm::Id id);
    [[nodiscard]] std::string name() const override { return "connection with " + subject(); }
    void on_established(cm::Established event);
    [[nodiscard]] bool opens_by_reading() const noexcept { return !accepted_ && !protocol; }
    void begin_opening();
    void go_on_opening();
    void finish_opening();
    void on_closed(const Result<>& why);
    [[nodiscard]] bool has_refused_the_peer() const;
    [[nodiscard]] Error explain_end(const Error& error) const;
    void on_flushing() override;
    void on_sends_finished() override;
    void on_ended() override;
    void on_deadline() override;
    [[nodiscard]] Error unexplained_failure() const;
    void keep_alive();
    void look_again_later();

    cm::Id id_;
    List<Operation> closers_;
    std::chrono::milliseconds keepalive_{};
    std::chrono::milliseconds opening_pause_{};  // Not zero between the handshake and the first safe message on siw.
    bool accepted_ = false;
    bool established_ = false;
    bool closing_ = false;
    bool disconnecting_ = false;
    bool flushing_ = false;
    bool failed_by_itself_ = false;  // The flushing began with no disconnect to cause it.
    bool probing_ = false;
};

}  // namespace rdmx::net
