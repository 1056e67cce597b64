// Path records, vendor options, the InfiniBand port spaces and addresses, and service look-up in one call.

#include <thread>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

constexpr QueuesOptions datagram_service{.queue_pair = {.type = QueuePairType::datagram}};

class Fabric : public DeviceTest {
protected:
    [[nodiscard]] Service listen_in(PortSpace space, QueuePairType type, const Address& local) const {
        Service service{new_channel(), {}, {}};
        service.id = service.channel.create_id(space, {.type = type}).value();
        service.id.listen(local).value();
        service.address = service.id.local_address().value();
        return service;
    }

    [[nodiscard]] Side ready_in(PortSpace space, QueuePairType type, const Address& peer) const {
        Side side{Queues(device, {.queue_pair = {.type = type}}), new_channel(), {}, {}};
        side.id = side.channel.create_id(space, {.type = type}).value();
        resolve(side.channel, side.id, peer);
        return side;
    }

    /// Looks the service up while another thread answers for `server`, then sends it a datagram.
    void expect_found(Service& service, std::size_t question_size) const {
        Queues server(device, datagram_service);
        server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
        Bytes question = pattern(question_size, 1);
        question[0] = question[1] = std::byte{0};
        const std::jthread answering([&] {
            auto request = next<cm::ConnectRequest>(service.channel);
            EXPECT_TRUE(same_bytes(request.private_data(), question));
            EXPECT_TRUE(succeeds(request.accept(server.queue_pair, {.private_data = pattern(20, 2)})));
        });
        const auto found = cm::find_service(context, service.address, {.private_data = question}, patience).value();
        EXPECT_EQ(found.device, device);
        EXPECT_TRUE(carries(found.private_data, pattern(20, 2)));

        Queues client(found.device, datagram_service);
        client.queue_pair.activate().value();
        const AddressHandle handle = client.domain.create_address_handle(found.destination).value();
        fill(client.memory.slice(0, 64).bytes(), 3);
        client.complete(SendTo{.local = client.memory.slice(0, 64), .to = &handle});
        EXPECT_EQ(next_success(server.completions).source_queue_pair(), client.queue_pair.number());
        EXPECT_TRUE(holds_pattern(server.memory.slice(datagram_header_size, 64).bytes(), 3));
    }

    /// False where Linux has no AF_IB, after checking that it is refused clearly.
    [[nodiscard]] bool has_infiniband_addresses() const {
        if ((context.backend() == Backend::embedded && !iwarp()) || infiniband()) return true;
        EXPECT_TRUE(fails(new_channel().create_id(PortSpace::ib)->bind(Address::infiniband(address.gid())),
                          Errc::not_supported, {"InfiniBand port", address.to_string()}));
        return false;
    }
    [[nodiscard]] Address own_gid() const { return Address::infiniband(device.gids()->front().gid); }
};

TEST_F(Fabric, APathThatWasReadCanReplaceTheRouteLookUp) {
    Service service = listen();
    const Side first = client_of(service.address);
    const std::vector<PathRecord> paths = first.id.paths().value();
    Side second{Queues(device), new_channel(), {}, {}};
    second.id = second.channel.create_id().value();
    EXPECT_TRUE(fails(second.id.set_path({}), Errc::invalid_state, {"AddressResolved"}));
    second.id.resolve_address(service.address).value();
    next<cm::AddressResolved>(second.channel);
    if (iwarp()) {
        EXPECT_TRUE(paths.empty());
        EXPECT_TRUE(fails(second.id.set_path({}), Errc::not_supported, {"iWARP"}));
        GTEST_SKIP() << "iWARP has no path records";
    }

    ASSERT_EQ(paths.size(), 1U);
    EXPECT_LE(paths[0].mtu, device.port()->active_mtu);
    if (device.info().transport == Transport::roce) {
        EXPECT_EQ(paths[0].mtu, device.port()->active_mtu);
        EXPECT_EQ(paths[0].destination_gid, address.gid());
    }
    PathRecord smaller = paths[0];
    smaller.mtu = Mtu::bytes_256;
    smaller.service_level = 16;
    EXPECT_TRUE(fails(second.id.set_path(smaller), Errc::invalid_argument, {"service_level", "4 bits"}));
    smaller.service_level = paths[0].service_level;
    second.id.set_path(smaller).value();
    next<cm::RouteResolved>(second.channel);
    second.id.connect(second.queue_pair).value();
    Pair pair = establish(std::move(second), service);
    EXPECT_EQ(pair.server.id.paths()->at(0).mtu, Mtu::bytes_256);
    EXPECT_EQ(pair.client.queue_pair.attributes()->path_mtu, Mtu::bytes_256);
    EXPECT_TRUE(works(pair));
}

TEST_F(Fabric, VendorOptionsCrossInBothDirections) {
    constexpr Ece offered{.vendor_id = 0x00005e, .options = 0xf0f0};
    constexpr Ece granted{.vendor_id = 0x00005e, .options = 0x00f0};
    Service service = listen();
    Side client = dial(service.address, {.ece = offered});
    auto request = next<cm::ConnectRequest>(service.channel);
    EXPECT_EQ(request.peer().ece, iwarp() ? Ece{} : offered);
    const Side server = accept(request, {.accept = {.ece = granted}});
    EXPECT_EQ(next<cm::Established>(client.channel).ece, iwarp() ? Ece{} : granted);

    Side refused = dial(service.address, {.ece = offered});
    next<cm::ConnectRequest>(service.channel).reject({}, cm::RejectReason::vendor_options).value();
    const Error error = next<cm::Rejected>(refused.channel).error;
    EXPECT_EQ(error.reject_reason(), iwarp() ? std::nullopt : std::optional<std::uint16_t>(35));
}

TEST_F(Fabric, TheTcpPortSpaceHasNoChoiceOfType) {
    EXPECT_TRUE(fails(new_channel().create_id(PortSpace::tcp, {.type = QueuePairType::datagram}),
                      Errc::invalid_argument, {"PortSpace::ib"}));
}

TEST_F(Fabric, TheInfinibandPortSpaceHasAChoiceOfType) {
    if (!device.capabilities().unreliable_connected) GTEST_SKIP() << "the device has no unreliable connections";
    for (const QueuePairType type : {QueuePairType::reliable, QueuePairType::unreliable}) {
        Service service = listen_in(PortSpace::ib, type, address);
        Side client = ready_in(PortSpace::ib, type, service.address);
        client.id.connect(client.queue_pair).value();
        Pair pair = establish(std::move(client), service, {.server = {.queue_pair = {.type = type}}});
        EXPECT_TRUE(works(pair)) << to_string(type);
    }
}

TEST_F(Fabric, TheIpoibPortSpaceNeedsInfiniband) {
    const cm::EventChannel channel = new_channel();
    cm::Id id = channel.create_id(PortSpace::ipoib).value();
    const auto bound = id.bind(address);
    if (device.info().transport == Transport::infiniband) {
        EXPECT_TRUE(succeeds(bound));
    } else {
        EXPECT_TRUE(fails(bound, Errc::not_supported, {"PortSpace::udp"}));
    }
}

TEST_F(Fabric, OneCallFindsADatagramService) {
    if (!device.capabilities().datagrams) {
        EXPECT_TRUE(fails(cm::find_service(context, address.with_port(9), {}, patience), Errc::not_supported));
        GTEST_SKIP() << "the device has no datagrams";
    }
    Service service = listen({}, PortSpace::udp);
    expect_found(service, 180);
    EXPECT_TRUE(fails(cm::find_service(context, service.address, {}, moment), Errc::timed_out, {"find the service"}));
    service.id = {};
    EXPECT_TRUE(fails(cm::find_service(context, service.address, {}, patience), Errc::connection_refused));
}

TEST_F(Fabric, AConnectionByGidAndServiceIdCarries92Bytes) {
    if (!has_infiniband_addresses()) GTEST_SKIP() << "Linux has AF_IB only on InfiniBand ports";
    Service service = listen_in(PortSpace::ib, QueuePairType::reliable, own_gid());
    EXPECT_EQ(service.address.gid(), own_gid().gid());
    EXPECT_EQ(service.address.service_id() >> 16U, 0x13fU);
    Side client = ready_in(PortSpace::ib, QueuePairType::reliable, own_gid().with_port(service.address.port()));
    EXPECT_TRUE(fails(client.id.connect(client.queue_pair, {.private_data = Bytes(93)}), Errc::limit_exceeded, {"92"}));
    Bytes hello = pattern(92, 1);
    hello[0] = hello[1] = std::byte{0};
    client.id.connect(client.queue_pair, {.private_data = hello}).value();

    auto request = next<cm::ConnectRequest>(service.channel);
    EXPECT_TRUE(same_bytes(request.private_data(), hello));
    EXPECT_EQ(request.peer_address()->family(), AddressFamily::infiniband);
    Pair pair{std::move(client), accept(request)};
    next<cm::Established>(pair.client.channel);
    next<cm::Established>(pair.server.channel);
    EXPECT_TRUE(works(pair));
}

TEST_F(Fabric, AConnectionByGidIsRejectedOrEstablishedByHandAndThenEnded) {
    if (!has_infiniband_addresses()) GTEST_SKIP() << "Linux has AF_IB only on InfiniBand ports";
    Service service = listen_in(PortSpace::ib, QueuePairType::reliable, own_gid());
    const Address target = own_gid().with_port(service.address.port());
    Side unwanted = ready_in(PortSpace::ib, QueuePairType::reliable, target);
    unwanted.id.connect(unwanted.queue_pair).value();
    next<cm::ConnectRequest>(service.channel).reject(pattern(20, 1)).value();
    EXPECT_TRUE(carries(next<cm::Rejected>(unwanted.channel).error.private_data(), pattern(20, 1)));

    for (const bool notify : {false, true}) {
        using enum QueuePairState;
        Side client = ready_in(PortSpace::ib, QueuePairType::reliable, target);
        client.id.connect(cm::ExternalQueuePair{.number = client.queue_pair.number()}).value();
        auto request = next<cm::ConnectRequest>(service.channel);
        Side server = accept(request);
        next<cm::ConnectResponse>(client.channel);
        for (const QueuePairState state : {init, ready_to_receive, ready_to_send}) {
            client.queue_pair.modify(client.id.queue_pair_attributes(state).value()).value();
        }
        EXPECT_TRUE(succeeds(notify ? server.id.notify_established() : client.id.establish()));
        next<cm::Established>(server.channel);
        EXPECT_TRUE(delivers(client, server));
        if (notify) continue;
        next<cm::Established>(client.channel);
        client.id.disconnect().value();
        EXPECT_TRUE(succeeds(close_reason(server.channel)));
        EXPECT_TRUE(succeeds(close_reason(client.channel)));
    }
}

TEST_F(Fabric, ADatagramServiceIsFoundByGidAndServiceId) {
    if (!has_infiniband_addresses()) GTEST_SKIP() << "Linux has AF_IB only on InfiniBand ports";
    Service service = listen_in(PortSpace::ib, QueuePairType::datagram, own_gid());
    expect_found(service, 216);
    EXPECT_TRUE(fails(new_channel().create_id(PortSpace::ib)->bind(Address::infiniband(own_gid().gid(), 0x55'0001)),
                      Errc::invalid_argument, {"port space"}));
}

}  // namespace
}  // namespace rdmx::test
