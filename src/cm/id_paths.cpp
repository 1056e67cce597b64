// Reading an id's path records, and setting one in place of a route look-up.

#include <algorithm>
#include <cstring>

#include "cm/id_impl.hpp"

namespace rdmx::cm {

Result<std::vector<PathRecord>> IdImpl::paths() {
    constexpr std::string_view operation = "get an id's paths";
    using enum Phase;
    RDMX_TRY(require(operation,
                     {route_resolved, requested, connecting, responded, accepting, established, disconnecting},
                     "ask after RouteResolved"));
    RDMX_TRY(locate(operation));
    if (is_iwarp()) return std::vector<PathRecord>();
    const auto reply = kernel_->run<abi::cm::QueryPath>({.response = 0, .id = 0, .option = RDMA_USER_CM_QUERY_PATH});
    if (!reply) return during(operation, reply.error());
    std::vector<PathRecord> records;
    const std::size_t count = std::min<std::size_t>(reply->num_paths, reply->paths.size());
    for (const ib_path_rec_data& raw : std::span(reply->paths).first(count)) {
        RDMX_ASSIGN(records.emplace_back(), PathRecord::decode(std::as_bytes(std::span(raw.path_rec))));
    }
    return records;
}

Result<> IdImpl::set_path(const PathRecord& path) {
    constexpr std::string_view operation = "set an id's path";
    RDMX_TRY(
        require(operation, {Phase::address_resolved}, "set it after AddressResolved, in place of resolve_route()"));
    RDMX_TRY(locate(operation));
    if (is_iwarp()) return Error(Errc::not_supported, operation, "iWARP has no path records; use resolve_route()");
    RDMX_ASSIGN(const auto encoded, path.encode());
    ib_path_rec_data raw{};
    raw.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    std::memcpy(raw.path_rec, encoded.data(), encoded.size());
    const auto sent = kernel_->run<abi::cm::SetOption>({.optval = reinterpret_cast<std::uintptr_t>(&raw),
                                                        .id = 0,
                                                        .level = RDMA_OPTION_IB,
                                                        .optname = RDMA_OPTION_IB_PATH,
                                                        .optlen = sizeof raw});
    if (!sent) return during(operation, sent.error());
    phase_ = Phase::resolving_route;
    return {};
}

}  // namespace rdmx::cm
