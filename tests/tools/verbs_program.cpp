// A parent and a child that know only rdma-core's C calls. With an argument, the parent reads a buffer too early.

#include <netinet/in.h>
#include <rdma/rdma_verbs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr std::size_t size = 100'000;
constexpr int rounds = 3;

void require(bool condition) {
    if (condition) return;
    std::perror("verbs_program");
    std::abort();
}

rdma_cm_id* make_end(int flags) {
    rdma_addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_port_space = RDMA_PS_TCP;
    rdma_addrinfo* address = nullptr;
    require(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address) == 0);
    ibv_qp_init_attr attributes{};
    attributes.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
    rdma_cm_id* id = nullptr;
    require(rdma_create_ep(&id, address, nullptr, &attributes) == 0);
    rdma_freeaddrinfo(address);
    return id;
}

void transfer(rdma_cm_id* id, bool sends, bool racy) {
    std::vector<char> buffer(size);
    ibv_mr* region = rdma_reg_msgs(id, buffer.data(), size);
    require(region != nullptr);
    for (char round = 1; round <= rounds; ++round) {
        // Short messages come through the ring, and long ones from the sender's memory.
        const std::size_t length = round == rounds ? size : 1000;
        ibv_wc completion{};
        if (sends) {
            std::ranges::fill(buffer, round);
            require(rdma_post_send(id, nullptr, buffer.data(), length, region, IBV_SEND_SIGNALED) == 0);
            require(rdma_get_send_comp(id, &completion) == 1);
        } else {
            require(rdma_post_recv(id, nullptr, buffer.data(), size, region) == 0);
            usleep(50'000);  // So that the device's thread does the work.
            while (racy && static_cast<volatile char&>(buffer[0]) != round) usleep(1000);
            require(rdma_get_recv_comp(id, &completion) == 1 && buffer[0] == round && buffer[length - 1] == round);
        }
        require(completion.status == IBV_WC_SUCCESS);
    }
    rdma_disconnect(id);
    rdma_dereg_mr(region);
    rdma_destroy_ep(id);
}

}  // namespace

int main(int argc, char** /*argv*/) {
    const pid_t child = fork();
    if (child == 0) {
        for (int attempt = 0; attempt < 100; ++attempt) {
            rdma_cm_id* id = make_end(0);
            if (rdma_connect(id, nullptr) == 0) {
                transfer(id, true, false);
                return 0;
            }
            rdma_destroy_ep(id);
        }
        return 1;
    }
    rdma_cm_id* listener = make_end(RAI_PASSIVE);
    rdma_cm_id* id = nullptr;
    require(rdma_listen(listener, 1) == 0 && rdma_get_request(listener, &id) == 0 && rdma_accept(id, nullptr) == 0);
    transfer(id, false, argc > 1);
    rdma_destroy_ep(listener);
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0 ? 0 : 1;
}
