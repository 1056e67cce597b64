#pragma once

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

#include "support/process.hpp"
#include "support/waiting.hpp"

namespace rdmx::test {

/// For steps that only prepare a test.
inline void must(int status, int line = __builtin_LINE()) {
    if (status != 0) throw std::system_error(errno, std::generic_category(), "line " + std::to_string(line));
}
template <class T>
T* must(T* made, int line = __builtin_LINE()) {
    must(made == nullptr ? -1 : 0, line);
    return made;
}

/// The errno of a call that returned -1 or null; otherwise 0.
inline int failure(int status) { return status == -1 ? errno : 0; }
inline int failure(const void* made) { return made == nullptr ? errno : 0; }

/// A call that the system's headers and libraries may be too old for.
template <class Signature>
Signature* newer_call(const char* name, const char* version) {
    return reinterpret_cast<Signature*>(must(dlvsym(RTLD_DEFAULT, name, version)));
}

inline void make_non_blocking(int fd) { must(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK)); }

inline const char* own_host() {
    const char* given = std::getenv("RDMX_TEST_ADDRESS");
    return given != nullptr ? given : "127.0.0.1";
}

struct SocketAddress {
    explicit SocketAddress(__be16 port = 0, const char* host = own_host())
        : raw{AF_INET, port, {inet_addr(host)}, {}} {}
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&raw); }

    sockaddr_in raw;
};

inline ibv_wc next_work(ibv_cq* queue) {
    ibv_wc work{};
    if (!eventually([&] { return ibv_poll_cq(queue, 1, &work) == 1; })) throw std::runtime_error("no completion came");
    return work;
}

using HeldEvent = std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)>;

/// The channel's next event, which must be of this type. The end of a time-wait is passed over.
inline HeldEvent expect_event(rdma_event_channel* channel, rdma_cm_event_type type) {
    for (;;) {
        if (!becomes_readable(channel->fd)) throw std::runtime_error(std::string("no ") + rdma_event_str(type));
        rdma_cm_event* raw = nullptr;
        must(rdma_get_cm_event(channel, &raw));
        HeldEvent event(raw, rdma_ack_cm_event);
        if (event->event == type) return event;
        if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) throw std::runtime_error(rdma_event_str(event->event));
    }
}

inline ibv_qp_init_attr small_queue_pair(ibv_qp_type type = IBV_QPT_RC) {
    return {nullptr, nullptr, nullptr, nullptr, {4, 4, 1, 1, 16}, type, 1};
}

/// A listener and a client on two channels, with what is left destroyed at the end.
class Ids : public ::testing::Test {
protected:
    ~Ids() override {
        for (rdma_cm_id* id : {client, server, listener}) {
            if (id != nullptr) rdma_destroy_ep(id);
        }
        rdma_destroy_event_channel(active);
        rdma_destroy_event_channel(passive);
    }

    void listen(rdma_port_space space = RDMA_PS_TCP) {
        must(rdma_create_id(passive, &listener, this, space));
        must(rdma_bind_addr(listener, SocketAddress().get()));
        must(rdma_listen(listener, 0));
    }
    void resolve(rdma_port_space space = RDMA_PS_TCP) {
        must(rdma_create_id(active, &client, nullptr, space));
        must(rdma_resolve_addr(client, nullptr, SocketAddress(rdma_get_src_port(listener)).get(), 2000));
        expect_event(active, RDMA_CM_EVENT_ADDR_RESOLVED);
        must(rdma_resolve_route(client, 2000));
        expect_event(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
    }
    static void give_queue_pair(rdma_cm_id* id) {
        ibv_qp_init_attr wanted = small_queue_pair(id->qp_type);
        must(rdma_create_qp(id, nullptr, &wanted));
    }
    HeldEvent request(rdma_conn_param* parameters = nullptr, rdma_port_space space = RDMA_PS_TCP) {
        listen(space);
        resolve(space);
        give_queue_pair(client);
        must(rdma_connect(client, parameters));
        HeldEvent event = expect_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
        server = event->id;
        return event;
    }
    void connect() {
        request();
        give_queue_pair(server);
        must(rdma_accept(server, nullptr));
        expect_event(active, RDMA_CM_EVENT_ESTABLISHED);
        expect_event(passive, RDMA_CM_EVENT_ESTABLISHED);
    }
    /// One word, sent inline.
    static std::uint64_t carried(rdma_cm_id* from, rdma_cm_id* to, std::uint64_t word) {
        std::uint64_t received = 0;
        const std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region(must(rdma_reg_msgs(to, &received, sizeof received)),
                                                               ibv_dereg_mr);
        must(rdma_post_recv(to, nullptr, &received, sizeof received, region.get()));
        must(rdma_post_send(from, nullptr, &word, sizeof word, nullptr, IBV_SEND_INLINE));
        ibv_wc work{};
        must(rdma_get_send_comp(from, &work) - 1);
        must(rdma_get_recv_comp(to, &work) - 1);
        return received;
    }

    rdma_event_channel* active = must(rdma_create_event_channel());
    rdma_event_channel* passive = must(rdma_create_event_channel());
    rdma_cm_id* listener = nullptr;
    rdma_cm_id* client = nullptr;
    rdma_cm_id* server = nullptr;
};

}  // namespace rdmx::test
