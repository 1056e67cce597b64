// An id's life before the handshake: options, binding, listening and resolving.

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "cm/address_diagnosis.hpp"
#include "cm/id_impl.hpp"
#include "cm/resolver.hpp"

namespace rdmx::cm {
namespace {

Result<std::uint32_t> kernel_timeout(std::string_view operation, std::chrono::milliseconds timeout) {
    if (timeout.count() <= 0) return Error(Errc::invalid_argument, operation, "the timeout must be at least 1 ms");
    return static_cast<std::uint32_t>(std::min<std::int64_t>(timeout.count(), INT_MAX));
}

constexpr std::string_view resolving = "resolve";
constexpr std::string_view resolve_once = "resolve a new or a bound id, once";

}  // namespace

std::uint16_t IdImpl::store_address(__kernel_sockaddr_storage& storage, const Address& address) const {
    Address whole = address;
    if (!manual_ && address.family() == AddressFamily::infiniband && address.service_id() == address.port()) {
        const auto prefix = static_cast<std::uint64_t>(kind_.space) << 16U;
        whole = Address::infiniband(address.gid(), prefix | address.port(), address.pkey());
    }
    std::memcpy(&storage, whole.as_sockaddr(), whole.sockaddr_size());
    return static_cast<std::uint16_t>(whole.sockaddr_size());
}

Result<> IdImpl::set_option(std::string_view operation, Option option) {
    const bool before_bind = option.name == RDMA_OPTION_ID_REUSEADDR || option.name == RDMA_OPTION_ID_AFONLY;
    if (before_bind) {
        RDMX_TRY(require(operation, {Phase::idle}, "set this before bind(), listen() or resolve_address()"));
    } else {
        RDMX_TRY(require(operation, {Phase::idle, Phase::bound, Phase::resolving_address, Phase::address_resolved},
                         "set this before listen() or resolve_route()"));
    }
    if (option.name == RDMA_OPTION_ID_ACK_TIMEOUT && is_datagram()) {
        return Error(Errc::invalid_argument, operation, "datagrams are not acknowledged", {.system_errno = EINVAL});
    }
    if (stale_kernel_id_ && phase_ == Phase::idle) RDMX_TRY(renew_kernel_id());
    if (const auto sent = send_option(option); !sent) return during(operation, sent.error());
    std::erase_if(options_, [&option](const Option& old) { return old.name == option.name; });
    options_.push_back(option);
    return {};
}

Result<> IdImpl::send_option(Option option) const {
    // The kernel takes flags as an int and the rest as a byte, and insists on the exact size.
    const std::int32_t flag = option.value;
    const bool is_flag = option.name == RDMA_OPTION_ID_REUSEADDR || option.name == RDMA_OPTION_ID_AFONLY;
    const std::span<const std::byte> value =
        is_flag ? std::as_bytes(std::span(&flag, 1)) : std::as_bytes(std::span(&option.value, 1));
    RDMX_TRY(kernel_->run<abi::cm::SetOption>({.optval = reinterpret_cast<std::uintptr_t>(value.data()),
                                               .id = 0,
                                               .level = RDMA_OPTION_ID,
                                               .optname = option.name,
                                               .optlen = static_cast<std::uint32_t>(value.size())}));
    return {};
}

Result<> IdImpl::bind(const Address& address) {
    const std::string operation = concat("bind to ", address.to_string());
    RDMX_TRY(require(operation, {Phase::idle}, "only a new id can be bound"));
    if (!manual_) RDMX_TRY(check_address(*context_, operation, address, Stage::none));
    if (!manual_ && kind_.space == PortSpace::ipoib) RDMX_TRY(check_ipoib(*context_, operation, Stage::none));
    if (stale_kernel_id_) RDMX_TRY(renew_kernel_id());
    rdma_ucm_bind request{};
    request.addr_size = store_address(request.addr, address);
    if (const auto bound = kernel_->run<abi::cm::Bind>(request); !bound) {
        return bind_error(*context_, operation, address, bound.error());
    }
    phase_ = Phase::bound;
    location_.reset();
    return {};
}

Result<> IdImpl::listen(const ListenOptions& options) {
    RDMX_TRY(require("listen", {Phase::idle, Phase::bound}, "only a new or a bound id can listen"));
    if (stale_kernel_id_) RDMX_TRY(renew_kernel_id());
    location_.reset();
    const auto done =
        kernel_->run<abi::cm::Listen>({.id = 0, .backlog = std::min<std::uint32_t>(options.backlog, INT_MAX)});
    if (!done) {
        const Address local = locate("listen").value_or(Location{}).local;
        return bind_error(*context_, concat("listen on ", local.to_string()), local, done.error());
    }
    phase_ = Phase::listening;
    return {};
}

Result<> IdImpl::listen_at(const Address& address, const ListenOptions& options) {
    RDMX_TRY(bind(address));
    const Result<> listening = listen(options);
    if (listening || manual_) return listening;
    phase_ = Phase::idle;
    stale_kernel_id_ = true;
    location_.reset();
    // Renewed at once if that can be done, so that the port is not held meanwhile.
    static_cast<void>(renew_kernel_id());
    return listening;
}

Result<> IdImpl::resolve_address(const Address& peer, const ResolveOptions& options) {
    RDMX_TRY(naming_peer(resolving, peer, require(resolving, {Phase::idle, Phase::bound}, resolve_once)));
    RDMX_TRY(send_resolve(peer, options));
    resolution_ = {.options = options, .before = phase_};
    phase_ = Phase::resolving_address;
    return {};
}

Result<> IdImpl::send_resolve(const Address& peer, const ResolveOptions& options) {
    return naming_peer(resolving, peer, check_and_resolve(resolving, peer, options));
}

Result<> IdImpl::check_and_resolve(std::string_view operation, const Address& peer, const ResolveOptions& options) {
    constexpr Stage stage = Stage::resolve_address;
    if (!manual_) RDMX_TRY(check_address(*context_, operation, peer, stage));
    if (!manual_ && kind_.space == PortSpace::ipoib) RDMX_TRY(check_ipoib(*context_, operation, stage));
    if (!manual_ && options.source.family() != AddressFamily::none) {
        RDMX_TRY(
            check_address(*context_, concat(operation, " from ", options.source.to_string()), options.source, stage));
        if (options.source.family() != peer.family()) {
            return Error(Errc::invalid_argument, operation,
                         concat("the source ", options.source.to_string(), " is of another address family"),
                         {.stage = stage});
        }
    }
    rdma_ucm_resolve_addr request{};
    RDMX_ASSIGN(request.timeout_ms, kernel_timeout(operation, options.timeout));
    request.src_size = store_address(request.src_addr, options.source);
    request.dst_size = store_address(request.dst_addr, peer);
    if (stale_kernel_id_) RDMX_TRY(renew_kernel_id());
    location_.reset();
    // Even a failed attempt binds the id, to this peer's family.
    stale_kernel_id_ = !manual_ && (resolution_ ? resolution_->before : phase_) == Phase::idle;
    if (const auto sent = kernel_->run<abi::cm::ResolveAddr>(request); !sent) {
        return resolve_error(*context_, operation, options.source, sent.error().system_errno(), stage);
    }
    peer_ = peer;
    return {};
}

Result<> IdImpl::renew_kernel_id() {
    RDMX_ASSIGN(kernel_, KernelId::create(channel_->file, kind_, static_cast<std::uint64_t>(key)));
    stale_kernel_id_ = false;
    for (const Option& option : options_) RDMX_TRY(send_option(option));
    return {};
}

Result<> IdImpl::resolve_name(std::string_view name, const ResolveOptions& options) {
    RDMX_ASSIGN(const auto numeric, numeric_address(name));
    if (numeric) return resolve_address(*numeric, options);
    const std::string operation = concat("resolve ", quote(name));
    if (manual_) return Error(Errc::invalid_argument, operation, "a manual id takes no host name; use NameLookup");
    RDMX_TRY(require(operation, {Phase::idle, Phase::bound}, resolve_once));
    RDMX_TRY(kernel_timeout(operation, options.timeout));

    const std::uint64_t serial = context_->next_serial();
    resolution_ = {.serial = serial, .options = options, .before = phase_, .name = std::string(name)};
    phase_ = Phase::resolving_address;
    set_timeout(options.timeout);
    channel_->defer([context = context_, weak = weak_from_this(), serial, text = std::string(name)] {
        look_up(context->workers(), text, [weak, serial](const Result<std::vector<Address>>& found) {
            if (const auto id = weak.lock()) {
                const ChannelImpl::Lock lock(*id);
                id->on_name_found(serial, found);
            }
        });
    });
    return {};
}

void IdImpl::on_name_found(std::uint64_t serial, const Result<std::vector<Address>>& found) {
    if (phase_ != Phase::resolving_address || !resolution_ || resolution_->serial != serial) return;
    channel_->set_deadline(*this, Clock::time_point::max());
    resolution_->name.clear();
    if (found) resolution_->remaining.assign(found->rbegin(), found->rend());
    try_next_address(found ? std::nullopt : std::optional(found.error()));
}

void IdImpl::try_next_address(std::optional<Error> failure) {
    if (!resolution_) return;
    Resolution& resolution = *resolution_;
    // The error that is reported is that of the resolver's first choice.
    if (!resolution.failure) resolution.failure = std::move(failure);
    while (!resolution.remaining.empty()) {
        const Address next = resolution.remaining.back();
        resolution.remaining.pop_back();
        const auto sent = send_resolve(next, resolution.options);
        if (sent) return;
        if (!resolution.failure) resolution.failure = sent.error();
    }
    phase_ = resolution.before;
    if (resolution.failure) emit(AddressError{*resolution.failure});
    resolution_.reset();
}

void IdImpl::on_address_event(int status, bool resolved) {
    if (phase_ != Phase::resolving_address || !resolution_ || !resolution_->name.empty()) return;
    if (!resolved) {
        try_next_address(resolve_error(*context_, concat("resolve ", peer_.to_string()), resolution_->options.source,
                                       -status, Stage::resolve_address));
        return;
    }
    resolution_.reset();
    stale_kernel_id_ = false;
    phase_ = Phase::address_resolved;
    emit(AddressResolved{});
}

Result<> IdImpl::resolve_route(std::chrono::milliseconds timeout) {
    constexpr std::string_view operation = "resolve the route to";
    const auto send = [&]() -> Result<> {
        RDMX_TRY(require(operation, {Phase::address_resolved}, "resolve the route once, after AddressResolved"));
        RDMX_ASSIGN(const std::uint32_t milliseconds, kernel_timeout(operation, timeout));
        if (const auto sent = kernel_->run<abi::cm::ResolveRoute>({.id = 0, .timeout_ms = milliseconds}); !sent) {
            return resolve_error(*context_, operation, {}, sent.error().system_errno(), Stage::resolve_route);
        }
        phase_ = Phase::resolving_route;
        return {};
    };
    return naming_peer(operation, peer_, send());
}

void IdImpl::on_route_event(int status, bool resolved) {
    if (phase_ != Phase::resolving_route) return;
    phase_ = resolved ? Phase::route_resolved : Phase::address_resolved;
    if (resolved) {
        emit(RouteResolved{});
        return;
    }
    const std::string operation = concat("resolve the route to ", peer_.to_string());
    // The command was taken, so this is the kernel's word for any refusal by the subnet administrator.
    emit(RouteError{status == -EINVAL
                        ? Error(Errc::unreachable, operation,
                                "the subnet administrator has no path; check that both ports are in the partition",
                                {.system_errno = EINVAL, .stage = Stage::resolve_route})
                        : resolve_error(*context_, operation, {}, -status, Stage::resolve_route)});
}

}  // namespace rdmx::cm
