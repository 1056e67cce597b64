#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "embedded/cm/cm_id.hpp"
#include "embedded/gid_table.hpp"
#include "embedded/settings.hpp"
#include "embedded/table.hpp"
#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

class Injector;

/// The rdma_cm half of a node. As in the kernel, it touches a queue pair only on iWARP. Commands return 0 or an errno.
class ConnectionManager {
public:
    explicit ConnectionManager(Adapter& adapter)
        : adapter_(adapter),
          fabric_(adapter.fabric),
          gids_(adapter.gids),
          settings_(adapter.settings),
          ports_(fabric_, settings_) {
        adapter.end_connection = [this](std::uint64_t name) { on_queue_pair_stopped(name); };
    }

    [[nodiscard]] CmId* find(std::uint32_t number) const noexcept { return ids_.find(number); }
    [[nodiscard]] const Table<CmId>& ids() const noexcept { return ids_; }
    /// Null at the limit.
    CmId* create(CmEvents& channel, std::uint16_t space, bool datagram);
    void destroy(CmId& id);
    /// Destroys all of a channel's ids.
    void close(const CmEvents& channel);
    void migrate(CmId& id, CmEvents& channel);
    std::optional<rdma_ucm_event_resp> take_event(CmEvents& channel);

    int bind(CmId& id, const Address& address);
    int resolve_address(CmId& id, const Address& source, const Address& destination);
    int resolve_route(CmId& id, std::chrono::milliseconds timeout);
    /// Takes a path without asking the subnet administrator.
    int set_route(CmId& id);
    int listen(CmId& id, std::uint32_t backlog);
    int resolve_service(CmId& id, const abi::cm::ResolveServiceRequest& request);
    int write_event(CmId& id, const abi::cm::WriteEventRequest& request);

    int connect(CmId& id, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
    int accept(CmId& id, const rdma_ucm_accept& request);
    int reject(CmId& id, std::uint8_t reason, std::span<const std::uint8_t> private_data);
    int disconnect(CmId& id);
    /// Data has arrived before the handshake's last step.
    int establish(CmId& id);

    int join(CmId& id, const Address& group, std::uint64_t uid, std::uint32_t& number);
    int leave(const CmEvents& channel, std::uint32_t number, std::uint32_t& events_reported);

    void deliver(const Arrival& arrival);
    void on_node_lost(std::uint32_t node);
    void set_present(bool present);
    /// Ends every multicast membership, as a subnet administrator does that has restarted.
    void forget_joins();

    Injector* faults = nullptr;
    /// Gives a listener a quarter of a second to appear. Programs that were written for adapters tell their peer to
    /// connect and only then listen, which works there since a connection takes milliseconds.
    bool awaits_listeners = false;

private:
    friend class Injector;

    using EventNumber = abi::cm::EventNumber;
    using Phase = CmId::Phase;
    using State = CmId::State;

    [[nodiscard]] CmId* named(std::uint64_t name) const noexcept {
        CmId* id = find(static_cast<std::uint32_t>(name));
        return id != nullptr && id->name == name ? id : nullptr;
    }
    [[nodiscard]] std::optional<GidEntry> own_address(const Address& address);
    int claim(CmId& id, const Address& address, bool published);
    void report(CmId& id, EventNumber number, std::int32_t status = 0, rdma_ucm_event_resp record = {});
    void admit_requests(CmId& listener);
    void retire(CmId& id);
    void leave_all(CmId& id);

    /// Every handshake message leaves through here.
    void transmit(std::uint32_t node, const Handshake& message);
    void put_on_link(std::uint32_t node, const Handshake& message);
    void send(const CmId& id, HandshakeStep step, std::uint8_t status = 0,
              std::span<const std::uint8_t> private_data = {});
    int send_request(CmId& id, const Handshake& request);
    bool ask_elsewhere(CmId& id);
    static bool ask_later(CmId& id);
    void enter(CmId& id, Phase phase);
    void abandon(CmId& id);
    void expire(CmId& id);

    void receive(std::uint32_t node, const Handshake& message);
    void on_request(std::uint32_t node, const Handshake& request);
    void refuse(std::uint32_t node, const Handshake& request, std::uint8_t reason, bool unclaimed = false);
    void on_message(CmId& id, const Handshake& message);
    void on_reply(CmId& id, const Handshake& reply);
    void on_lookup_reply(CmId& id, const Handshake& reply);
    void on_reject(CmId& id, const Handshake& message);
    void report_disconnect(CmId& id, std::int32_t status = 0);

    // iWARP.
    int take_queue_pair(CmId& id, const rdma_ucm_conn_param& parameters);
    [[nodiscard]] QueuePair* queue_pair_of(const CmId& id) const noexcept;
    static rdma_ucm_event_resp iwarp_event(const Handshake& message) noexcept;
    void start_iwarp(CmId& id, const Handshake& answer);
    void end_iwarp(CmId& id, bool tell_peer);
    void on_iwarp_message(CmId& id, const Handshake& message);
    void on_queue_pair_stopped(std::uint64_t name);

    Adapter& adapter_;
    Fabric& fabric_;
    GidTable& gids_;
    const Settings& settings_;
    Ports ports_;
    Table<CmId> ids_;
    struct Join {
        CmId* id;
        std::uint64_t uid;
        Gid group;
    };
    void report_join(std::uint32_t number, const Join& join, EventNumber event, std::int32_t status);
    Table<Join> joins_;
    std::uint32_t names_ = 0;
    bool present_ = true;

    // The ids that requests have made, while their handshake lasts: by the peer's name, and by its queue pair.
    using PeerKey = std::pair<std::uint32_t, std::uint64_t>;
    std::map<PeerKey, CmId*> by_peer_name_;
    std::map<PeerKey, CmId*> by_peer_queue_pair_;
};

}  // namespace rdmx::embedded
