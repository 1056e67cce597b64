#include <bit>
#include "compat/ibverbs/objects.hpp"
#include "providers/attributes.hpp"
#include "verbs/routing.hpp"

namespace rdmx::compat::ibverbs {
extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
    return pointer_call(__func__, [&]() -> Result<ibv_ah*> {
        RDMX_TRY(check_route(*own(pd).session, *attr));
        auto handle = std::make_unique<Object<ibv_ah>>();
        handle->session = own(pd).session;
        ib_uverbs_create_ah request{};
        request.pd_handle = pd->handle;
        provider::copy_route(request.attr, *attr);
        RDMX_ASSIGN(const auto reply, handle->session->run<uverbs::CreateAh>(request));
        static_cast<ibv_ah&>(*handle) = {pd->context, pd, reply->ah_handle};
        return handle.release();
    });
}

int ibv_destroy_ah(ibv_ah* ah) { return destroy_plain<uverbs::DestroyAh>(__func__, ah); }

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port_num, ibv_wc* wc, ibv_grh* grh, ibv_ah_attr* ah_attr) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto session, session_of(context));
        const Transport transport = session->device().transport;
        if ((wc->wc_flags & IBV_WC_GRH) != 0 ? grh == nullptr : transport != Transport::infiniband) {
            return refusal(EINVAL, "it needs the completion of a received datagram, and that datagram's header");
        }
        RDMX_ASSIGN(const auto table, session->gids(port_num));
        const std::span<const std::byte, datagram_header_size> header(reinterpret_cast<const std::byte*>(grh),
                                                                      datagram_header_size);
        RDMX_ASSIGN(const Route route, route_back("find the way back", {.number = port_num, .transport = transport},
                                                  table, std::bit_cast<detail::RawCompletion>(*wc), header));
        *ah_attr = {};
        provider::copy_route(*ah_attr, wire::encode(route));
        return {};
    });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, std::uint8_t port_num) {
    ibv_ah_attr route{};
    return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &route) == 0 ? ibv_create_ah(pd, &route) : nullptr;
}

}  // extern "C"

Result<> check_route(const Session& session, const ibv_ah_attr& route) {
    const Transport transport = session.device().transport;
    if (transport == Transport::roce ? route.is_global != 0 : transport == Transport::iwarp || route.dlid != 0)
        return {};
    const Error error = refusal(
        EINVAL, transport == Transport::roce
                    ? "rdmx0 is a RoCE device, so a route needs a GID; tell the program to use GID index 0, or set "
                      "RDMX_TRANSPORT=infiniband"
                    : "rdmx0 is an InfiniBand device, so a route needs a LID; give the peer the same RDMX_TRANSPORT");
    // Programs say only that they failed.
    static std::atomic_flag told;
    if (!told.test_and_set()) logger().log(LogLevel::warn, error.cause());
    return error;
}

}  // namespace rdmx::compat::ibverbs
