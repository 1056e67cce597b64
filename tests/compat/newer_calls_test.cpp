// librdmacm's calls of rdma-core 60, which need Linux 6.18 or the embedded device.

#include <cstring>

#include "compat/fixture.hpp"

namespace rdmx::test {
namespace {

class ManagerNewerCalls : public Ids {
protected:
    enum Event : std::uint32_t { addrinfo_resolved = 16, addrinfo_error, user };

    struct Taken {
        std::uint32_t number = 0;
        int status = 0;
        std::uint64_t arg = 0;
    };

    ManagerNewerCalls() { must(rdma_create_id(active, &client, nullptr, RDMA_PS_TCP)); }

    static bool is_too_old() {
        return std::getenv("RDMX_TEST_ADDRESS") != nullptr && linux_version() < std::pair(6, 18);
    }
    Taken take() {
        rdma_cm_event* event = nullptr;
        must(becomes_readable(active->fd) ? rdma_get_cm_event(active, &event) : -1);
        Taken taken{.status = event->status};
        std::memcpy(&taken.number, &event->event, sizeof taken.number);
        std::memcpy(&taken.arg, &event->param, sizeof taken.arg);
        rdma_ack_cm_event(event);
        return taken;
    }
};

TEST_F(ManagerNewerCalls, WrittenEventComesBack) {
    const auto write =
        newer_call<int(rdma_cm_id*, std::uint32_t, int, std::uint64_t)>("rdma_write_cm_event", "RDMACM_1.4");
    EXPECT_EQ(failure(write(client, RDMA_CM_EVENT_ESTABLISHED, 0, 0)), EINVAL);
    ASSERT_EQ(failure(write(client, user, -5, UINT64_MAX - 1)), is_too_old() ? EOPNOTSUPP : 0);
    if (is_too_old()) return;
    const Taken taken = take();
    EXPECT_EQ(taken.number, user);
    EXPECT_EQ(taken.status, -5);
    EXPECT_EQ(taken.arg, UINT64_MAX - 1);
}

TEST_F(ManagerNewerCalls, AddressInfoIsResolvedInTheBackground) {
    const auto look_up = newer_call<int(rdma_cm_id*, const char*, const char*, const rdma_addrinfo*)>(
        "rdma_resolve_addrinfo", "RDMACM_1.4");
    const auto query = newer_call<int(rdma_cm_id*, rdma_addrinfo**)>("rdma_query_addrinfo", "RDMACM_1.4");
    rdma_addrinfo hints{};
    hints.ai_flags = RAI_NUMERICHOST;
    ASSERT_EQ(failure(look_up(client, "not a number", "7471", &hints)), is_too_old() ? EOPNOTSUPP : 0);
    if (is_too_old()) return;
    EXPECT_EQ(take().number, addrinfo_error);
    rdma_addrinfo* found = nullptr;
    EXPECT_EQ(failure(query(client, &found)), ENODATA);
    must(look_up(client, own_host(), "7471", &hints));
    EXPECT_EQ(take().number, addrinfo_resolved);
    must(query(client, &found));
    EXPECT_EQ(std::memcmp(found->ai_dst_addr, SocketAddress(htons(7471)).get(), sizeof(sockaddr_in)), 0);
    rdma_freeaddrinfo(found);
}

}  // namespace
}  // namespace rdmx::test
