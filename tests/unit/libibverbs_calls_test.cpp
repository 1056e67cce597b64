// What the libibverbs provider asks of a vendor's library, for the features that no software device has.

#include "providers/libibverbs/device.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <fcntl.h>
#include <rdma/ib_user_ioctl_verbs.h>

#include <tuple>

#include "providers/driver_quirks.hpp"
#include "support/process.hpp"
#include "support/results.hpp"

namespace rdmx::test {
namespace {

namespace wrapped = provider::libibverbs;

/// Stands in for an adapter. Each call finds it through the context, and records its arguments.
struct Vendor {
    verbs_context calls{};
    ibv_pd domain{};
    ibv_cq completions{};
    ibv_xrcd xrc{};
    ibv_srq shared{};
    ibv_qp pair{};
    ibv_mr region{};
    ibv_xrcd_init_attr xrc_request{};
    ibv_srq_init_attr_ex shared_request{};
    ibv_qp_init_attr_ex create_request{};
    ibv_qp_open_attr open_request{};

    static Vendor& of(ibv_context* context) { return *reinterpret_cast<Vendor*>(verbs_get_ctx(context)); }
};

class LibibverbsCalls : public ::testing::Test {
public:
    LibibverbsCalls() {
        vendor.calls.sz = sizeof vendor.calls;
        context->device = &kind;
        context->abi_compat = __VERBS_ABI_IS_EXTENDED;
        vendor.domain.context = vendor.completions.context = vendor.xrc.context = context;
        vendor.shared.context = vendor.pair.context = context;
    }

    Vendor vendor;
    ibv_device kind{};
    ibv_context* context = &vendor.calls.context;
    wrapped::Library library;
    wrapped::ProtectionDomain domain{library, &vendor.domain};
    wrapped::XrcDomain xrc{library, &vendor.xrc};
};

TEST_F(LibibverbsCalls, XrcObjectsNameTheirParents) {
    wrapped::Device device(library, context, wrapped::Ownership::borrowed);
    EXPECT_TRUE(fails(device.open_xrc_domain(5, O_CREAT), Errc::not_supported));
    EXPECT_TRUE(fails(device.open_xrc_target(xrc, std::nullopt), Errc::not_supported));
    vendor.calls.open_xrcd = [](ibv_context* own, ibv_xrcd_init_attr* request) {
        Vendor::of(own).xrc_request = *request;
        return &Vendor::of(own).xrc;
    };
    vendor.calls.create_srq_ex = [](ibv_context* own, ibv_srq_init_attr_ex* request) {
        Vendor::of(own).shared_request = *request;
        request->attr.max_wr = 127;
        return &Vendor::of(own).shared;
    };
    vendor.calls.get_srq_num = [](ibv_srq* /*queue*/, std::uint32_t* number) {
        *number = 0x1234;
        return 0;
    };
    vendor.calls.create_qp_ex = [](ibv_context* own, ibv_qp_init_attr_ex* request) {
        Vendor::of(own).create_request = *request;
        return &Vendor::of(own).pair;
    };
    vendor.calls.open_qp = [](ibv_context* own, ibv_qp_open_attr* request) {
        Vendor::of(own).open_request = *request;
        return &Vendor::of(own).pair;
    };

    EXPECT_EQ(device.open_xrc_domain(5, O_CREAT).value()->native(), &vendor.xrc);
    EXPECT_EQ(std::tuple(vendor.xrc_request.comp_mask, vendor.xrc_request.fd, vendor.xrc_request.oflags),
              std::tuple(3U, 5, O_CREAT));

    wrapped::CompletionQueue completions(library, &vendor.completions);
    const auto queue = device.create_shared_receive_queue({&domain, 100, 2, &xrc, &completions}).value();
    const ibv_srq_init_attr_ex& asked = vendor.shared_request;
    EXPECT_EQ(std::tuple(asked.comp_mask, asked.srq_type, asked.attr.max_wr, asked.pd, asked.xrcd, asked.cq),
              std::tuple(15U, IBV_SRQT_XRC, 100U, &vendor.domain, &vendor.xrc, &vendor.completions));
    EXPECT_EQ(queue->number, 0x1234U);
    EXPECT_EQ(queue->depth, 127U);

    device.open_xrc_target(xrc, std::nullopt).value();
    EXPECT_EQ(std::tuple(vendor.create_request.comp_mask, vendor.create_request.qp_type, vendor.create_request.xrcd),
              std::tuple(2U, IBV_QPT_XRC_RECV, &vendor.xrc));
    device.open_xrc_target(xrc, 0x77).value();
    EXPECT_EQ(std::tuple(vendor.open_request.comp_mask, vendor.open_request.qp_num, vendor.open_request.xrcd),
              std::tuple(11U, 0x77U, &vendor.xrc));
}

TEST_F(LibibverbsCalls, DmaBufferKeepsTheAddressesThatItWasGiven) {
    library.reg_dmabuf_mr = [](ibv_pd* own, std::uint64_t offset, std::size_t size, std::uint64_t address, int fd,
                               int access) {
        EXPECT_EQ(std::tuple(offset, size, address, fd, access), std::tuple(0x10U, 100U, 0x5010U, 7, 5));
        return &Vendor::of(own->context).region;
    };
    wrapped::Device device(library, context, wrapped::Ownership::borrowed);
    const std::span addresses(reinterpret_cast<std::byte*>(0x5010), 100);
    EXPECT_EQ(device.register_dma_buffer(domain, 7, 0x10, addresses, Access::remote_read).value()->bytes.data(),
              addresses.data());
}

TEST_F(LibibverbsCalls, CapacitiesAreWhatTheVendorRoundedThemUpTo) {
    library.create_cq = [](ibv_context* own, int /*capacity*/, void* /*user*/, ibv_comp_channel* /*channel*/,
                           int /*vector*/) {
        Vendor::of(own).completions.cqe = 127;
        return &Vendor::of(own).completions;
    };
    library.create_qp = [](ibv_pd* own, ibv_qp_init_attr* request) {
        request->cap = {128, 256, 4, 2, 60};
        return &Vendor::of(own->context).pair;
    };
    wrapped::Device device(library, context, wrapped::Ownership::borrowed);
    const auto completions = device.create_completion_queue(100, nullptr, 0).value();
    EXPECT_EQ(completions->capacity, 127U);
    const QueuePairCapacity got =
        device.create_queue_pair({&domain, completions.get(), completions.get()}).value()->capacity;
    EXPECT_EQ(std::tuple(got.send_depth, got.receive_depth, got.send_slices, got.receive_slices, got.inline_bytes),
              std::tuple(128U, 256U, 4U, 2U, 60U));
}

/// Every call but the query is null, so that trying one crashes.
TEST_F(LibibverbsCalls, OpeningTriesNothingAndClaimsOnlyWhatTheProviderHasCallsFor) {
    library.query_device = [](ibv_context* /*own*/, ibv_device_attr* attributes) {
        attributes->device_cap_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        return 0;
    };
    for (const ibv_transport_type transport : {IBV_TRANSPORT_IB, IBV_TRANSPORT_UNSPECIFIED}) {
        kind.transport_type = transport;
        wrapped::Device device(library, context, wrapped::Ownership::borrowed);
        device.start().value();
        EXPECT_FALSE(device.capabilities.domain_windows || device.capabilities.connection_windows);
        EXPECT_EQ(device.capabilities.reliable_connected, transport == IBV_TRANSPORT_IB);
        EXPECT_TRUE(device.capabilities.datagrams);
    }
}

TEST_F(LibibverbsCalls, TheDriversTableCorrectsWhatNoFlagTells) {
    const auto corrected = [this](std::uint32_t driver, DeviceCapabilities claimed) {
        wrapped::Device device(library, context, wrapped::Ownership::borrowed);
        device.capabilities = claimed;
        provider::apply_driver_quirks({.driver_id = driver}, device);
        return device.capabilities;
    };
    constexpr DeviceCapabilities usual{
        .unreliable_connected = true, .last_receive_event = true, .resize_completion_queue = true};
    EXPECT_TRUE(corrected(RDMA_DRIVER_MLX5, usual).unreliable_connected);
    EXPECT_FALSE(corrected(RDMA_DRIVER_HNS, usual).unreliable_connected);
    EXPECT_FALSE(corrected(RDMA_DRIVER_QEDR, usual).last_receive_event);
    EXPECT_EQ(corrected(RDMA_DRIVER_BNXT_RE, usual).resize_completion_queue, linux_version() >= std::pair(6, 4));
    EXPECT_FALSE(corrected(RDMA_DRIVER_CXGB4, usual).immediates);
    constexpr std::uint32_t erdma = RDMA_DRIVER_SIW + 1;
    EXPECT_TRUE(corrected(erdma, usual).immediates);
    EXPECT_TRUE(corrected(1000, usual).resize_completion_queue);
}

TEST_F(LibibverbsCalls, ASlotWithOnlyTheSubnetPrefixIsNoGid) {
    library.query_gid_table = [](ibv_context* /*own*/, ibv_gid_entry* table, std::size_t /*room*/,
                                 std::uint32_t /*flags*/, std::size_t /*size*/) -> ssize_t {
        table[0] = {{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2}}, 0, 1, IBV_GID_TYPE_IB, 0};
        table[1] = {{{0xfe, 0x80}}, 1, 1, IBV_GID_TYPE_IB, 0};
        return 2;
    };
    EXPECT_EQ(wrapped::Device(library, context, wrapped::Ownership::borrowed).query_gids(1).value().size(), 1U);
}

TEST_F(LibibverbsCalls, AFailureWithNoErrnoIsNotGivenAnEarlierOne) {
    library.alloc_pd = [](ibv_context* /*own*/) -> ibv_pd* { return nullptr; };
    wrapped::Device device(library, context, wrapped::Ownership::borrowed);
    errno = EIO;
    EXPECT_TRUE(fails(device.create_protection_domain(), Errc::system_error, {"ibv_alloc_pd", "no reason"}));
}

TEST_F(LibibverbsCalls, EceGivesBackWhatTheVendorAccepted) {
    wrapped::QueuePair pair(library, &vendor.pair, {});
    EXPECT_TRUE(fails(pair.query_ece(), Errc::not_supported));
    library.query_ece = [](ibv_qp* /*pair*/, ibv_ece* ece) {
        *ece = {0x15b3, 6, 0};
        return 0;
    };
    library.set_ece = [](ibv_qp* /*pair*/, ibv_ece* ece) {
        ece->options &= 6U;
        return 0;
    };
    EXPECT_EQ(pair.query_ece().value(), (Ece{0x15b3, 6}));
    EXPECT_EQ(pair.set_ece({0x15b3, 3}).value(), (Ece{0x15b3, 2}));
}

}  // namespace
}  // namespace rdmx::test

#endif
