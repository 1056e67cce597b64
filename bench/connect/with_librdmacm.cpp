// The calls that rdma_cm(7) lists for a client and a server, and no others.

#include <rdma/rdma_cma.h>

#include <array>
#include <cstring>
#include <vector>

#include "churn.hpp"

namespace bench {
namespace {

/// What is made once lasts until the process ends.
class WithLibrdmacm final : public ChannelChurn {
public:
    WithLibrdmacm(const rdmx::Address& address, std::uint32_t slots) : slots_(slots) {
        sockaddr_storage local{};
        std::memcpy(&local, address.as_sockaddr(), address.sockaddr_size());
        require(channel_ != nullptr && rdma_create_id(channel_, &listener_, nullptr, RDMA_PS_TCP) == 0 &&
                    rdma_bind_addr(listener_, reinterpret_cast<sockaddr*>(&local)) == 0 &&
                    listener_->verbs != nullptr && rdma_listen(listener_, backlog) == 0,
                "librdmacm cannot listen on a device at that address");
        domain_ = ibv_alloc_pd(listener_->verbs);
        completions_ = ibv_create_cq(listener_->verbs, 256, nullptr, nullptr, 0);
        require(domain_ != nullptr && completions_ != nullptr,
                "cannot make a protection domain and a completion queue");
    }

    void open(std::uint32_t slot) override {
        Slot& fresh = slots_[slot] = {};
        require(rdma_create_id(channel_, &fresh.client, &fresh, RDMA_PS_TCP) == 0 &&
                    rdma_resolve_addr(fresh.client, nullptr, rdma_get_local_addr(listener_), timeout_ms) == 0,
                "cannot resolve an address");
    }

    std::uint32_t finish_one() override {
        for (;;) {
            rdma_cm_event* event = nullptr;
            require(rdma_get_cm_event(channel_, &event) == 0 && event->status == 0, "a connection failed");
            rdma_cm_id* const id = event->id;
            const rdma_cm_event_type kind = event->event;
            if (kind == RDMA_CM_EVENT_CONNECT_REQUEST) {
                std::uint32_t number = 0;
                std::memcpy(&number, event->param.conn.private_data, sizeof number);
                id->context = &slots_.at(number);
            }
            rdma_ack_cm_event(event);
            Slot& slot = *static_cast<Slot*>(id->context);
            handle(kind, id, slot);
            if (slot.closed == 2) return number_of(slot);
        }
    }

private:
    static constexpr int timeout_ms = 2000;

    struct Slot {
        rdma_cm_id* client = nullptr;
        int established = 0;
        int closed = 0;
    };

    [[nodiscard]] std::uint32_t number_of(const Slot& slot) const {
        return static_cast<std::uint32_t>(&slot - slots_.data());
    }

    void handle(rdma_cm_event_type kind, rdma_cm_id* id, Slot& slot) {
        const std::uint32_t number = number_of(slot);
        rdma_conn_param parameters{};
        parameters.responder_resources = parameters.initiator_depth = 1;
        parameters.retry_count = parameters.rnr_retry_count = 7;
        switch (kind) {
            case RDMA_CM_EVENT_ADDR_RESOLVED:
                require(rdma_resolve_route(id, timeout_ms) == 0, "cannot resolve a route");
                break;
            case RDMA_CM_EVENT_ROUTE_RESOLVED:
                parameters.private_data = &number;
                parameters.private_data_len = sizeof number;
                require(add_queue_pair(id) && rdma_connect(id, &parameters) == 0, "cannot connect");
                break;
            case RDMA_CM_EVENT_CONNECT_REQUEST:
                require(add_queue_pair(id) && rdma_accept(id, &parameters) == 0, "cannot accept");
                break;
            case RDMA_CM_EVENT_ESTABLISHED:
                require(++slot.established < 2 || rdma_disconnect(slot.client) == 0, "cannot disconnect");
                break;
            case RDMA_CM_EVENT_DISCONNECTED:
                require(id == slot.client || rdma_disconnect(id) == 0, "cannot answer a disconnect");
                close(id);
                ++slot.closed;
                break;
            default: throw std::runtime_error(rdma_event_str(kind));
        }
    }

    bool add_queue_pair(rdma_cm_id* id) {
        ibv_qp_init_attr attributes{};
        attributes.send_cq = attributes.recv_cq = completions_;
        attributes.cap.max_send_wr = attributes.cap.max_recv_wr = queue_depth;
        attributes.cap.max_send_sge = attributes.cap.max_recv_sge = 1;
        attributes.qp_type = IBV_QPT_RC;
        return rdma_create_qp(id, domain_, &attributes) == 0;
    }

    void close(rdma_cm_id* id) {
        rdma_destroy_qp(id);
        std::array<ibv_wc, 1> space{};
        require(rdma_destroy_id(id) == 0 && ibv_poll_cq(completions_, 1, space.data()) == 0, "cannot close");
    }

    rdma_event_channel* channel_ = rdma_create_event_channel();
    rdma_cm_id* listener_ = nullptr;
    ibv_pd* domain_ = nullptr;
    ibv_cq* completions_ = nullptr;
    std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<Churn> with_librdmacm(const Setting& setting) {
    return std::make_unique<WithLibrdmacm>(setting.address, setting.in_flight);
}

}  // namespace bench
