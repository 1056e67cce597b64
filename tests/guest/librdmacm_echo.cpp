// An echo peer that knows only librdmacm: `librdmacm-echo HOST PORT` serves one client, and with messages after the
// port it is the client, and prints their echoes.

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr std::size_t message_size = 4096;

void require(bool succeeded, const char* call) {
    if (succeeded) return;
    std::perror(call);
    std::exit(1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
}

rdma_cm_id* make_endpoint(const char* host, const char* port, bool server) {
    rdma_addrinfo hints{};
    hints.ai_flags = server ? RAI_PASSIVE : 0;
    hints.ai_port_space = RDMA_PS_TCP;
    rdma_addrinfo* found = nullptr;
    require(rdma_getaddrinfo(host, port, &hints, &found) == 0, "rdma_getaddrinfo");
    ibv_qp_init_attr attributes{};
    attributes.cap = {.max_send_wr = 1, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
    attributes.sq_sig_all = 1;
    rdma_cm_id* id = nullptr;
    require(rdma_create_ep(&id, found, nullptr, &attributes) == 0, "rdma_create_ep");
    rdma_freeaddrinfo(found);
    if (!server) return id;
    require(rdma_listen(id, 1) == 0 && rdma_get_request(id, &id) == 0, "rdma_get_request");
    return id;
}

}  // namespace

int main(int argc, char** argv) {
    require(argc >= 3, "usage: librdmacm-echo HOST PORT [MESSAGE...]");
    const bool server = argc == 3;
    rdma_cm_id* const id = make_endpoint(argv[1], argv[2], server);
    static std::array<char, 2 * message_size> memory;
    char* const incoming = memory.data();
    char* const outgoing = incoming + message_size;
    ibv_mr* const region = rdma_reg_msgs(id, memory.data(), memory.size());
    require(region != nullptr, "rdma_reg_msgs");

    ibv_wc done{};
    const auto expect = [&] { require(rdma_post_recv(id, nullptr, incoming, message_size, region) == 0, "post"); };
    const auto receive = [&] { return rdma_get_recv_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS; };
    const auto send = [&](std::size_t size) {
        require(rdma_post_send(id, nullptr, outgoing, size, region, 0) == 0, "rdma_post_send");
        require(rdma_get_send_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "rdma_get_send_comp");
    };

    expect();
    require((server ? rdma_accept(id, nullptr) : rdma_connect(id, nullptr)) == 0, "the handshake");
    // The server cannot wait for both a message and the disconnect, so the word "bye" is its last.
    for (bool last = !server; !last;) {
        require(receive(), "rdma_get_recv_comp");
        const std::size_t size = done.byte_len;
        last = size == 3 && std::memcmp(incoming, "bye", size) == 0;
        std::memcpy(outgoing, incoming, size);
        expect();
        send(size);
    }
    for (int i = 3; i < argc; ++i) {
        const std::size_t size = strnlen(argv[i], message_size);
        std::memcpy(outgoing, argv[i], size);
        send(size);
        require(receive(), "rdma_get_recv_comp");
        std::printf("%.*s\n", static_cast<int>(done.byte_len), incoming);
        expect();
    }
    if (server) {
        rdma_cm_event* event = nullptr;
        require(rdma_get_cm_event(id->channel, &event) == 0 && event->event == RDMA_CM_EVENT_DISCONNECTED, "the close");
        rdma_ack_cm_event(event);  // Exiting answers it.
    } else {
        require(rdma_disconnect(id) == 0, "rdma_disconnect");
    }
}
