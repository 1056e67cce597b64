// connect(): from a name to an established connection, over several addresses and several rounds.

#include <sys/random.h>

#include <algorithm>
#include <cerrno>

#include <rdmx/cm/name_lookup.hpp>

#include "base/host_port.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "cm/address_diagnosis.hpp"
#include "net/connection_impl.hpp"
#include "net/process_context.hpp"
#include "verbs/device_impl.hpp"

namespace rdmx::net {
namespace {

using std::chrono::milliseconds;

/// Between half of `longest` and all of it, so that clients which failed together do not return together.
std::chrono::duration<double> jittered(std::chrono::duration<double> longest) {
    const NoCancel no_cancel;
    auto random = static_cast<std::uint16_t>(Clock::now().time_since_epoch().count());
    // If this fails, the clock's value serves.
    [[maybe_unused]] const auto filled = getrandom(&random, sizeof random, GRND_NONBLOCK);
    return longest * (0.5 + (0.5 * random / UINT16_MAX));
}

/// The addresses of a RoCE device in this network namespace. Other devices do not tell theirs.
std::vector<Address> addresses_on(const Device& device) {
    if (device.info().transport != Transport::roce) return {};
    std::vector<GidEntry> gids;
    for (std::uint8_t port = device.info().port_count; port != 0; --port) {
        std::ranges::copy(device.gids(port).value_or(std::vector<GidEntry>()), std::back_inserter(gids));
    }
    const NoCancel no_cancel;
    const DeviceImpl& own = *Internal::peek<DeviceImpl>(device);
    return own.context().platform().addresses(own.record(), gids);
}

/// The one of them that the route to `peer` uses, or else the one that is most like it.
Address source_on(const Device& device, const Address& peer) {
    const std::vector<Address> candidates = addresses_on(device);
    if (candidates.size() > 1) {
        const NoCancel no_cancel;
        const auto routed = Internal::peek<DeviceImpl>(device)->context().platform().source_towards(peer);
        const auto found = std::ranges::find(candidates, routed.value_or(Address()).with_port(0));
        if (found != candidates.end()) return *found;
    }
    Address best;
    std::ptrdiff_t best_likeness = -1;
    const Gid wanted = peer.gid();
    for (const Address& candidate : candidates) {
        if (candidate.family() != peer.family() || candidate.is_link_local() != peer.is_link_local()) continue;
        const Gid own = candidate.gid();
        const auto likeness = std::ranges::mismatch(own.bytes, wanted.bytes).in1 - own.bytes.begin();
        if (likeness > best_likeness) best = candidate;
        best_likeness = std::max(best_likeness, likeness);
    }
    return best;
}

/// For an id that has the address `local` on `found`, when `wanted` was asked for.
Error wrong_device_error(std::string_view operation, const Device& wanted, const Device& found, const Address& local,
                         const Address& peer) {
    const std::string asked = quote(wanted.info().name);
    const std::string other = quote(found.info().name);
    const auto error = [operation](const std::string& cause, bool passes) {
        return Error(Errc::address_unavailable, operation, cause,
                     {.stage = Stage::resolve_address, .retryable = passes});
    };
    if (std::ranges::count(addresses_on(wanted), local.gid(), &Address::gid) != 0) {
        return error(concat("both ", asked, " and ", other, " have the address ", local.with_port(0).to_string(),
                            ", and the kernel takes ", other, " for it; give each an address of its own"),
                     false);
    }
    if (wanted.info().transport == Transport::roce && source_on(wanted, peer).family() == AddressFamily::none) {
        return error(
            concat(asked, " has no address of the peer's kind in this network namespace, so the route leads through ",
                   other, "; give its interface one"),
            true);
    }
    return error(
        concat("the route leads through ", other, ", not ", asked, "; set `source` to an address of that device"),
        false);
}

/// Owned by its operation. A failure leads on through a deadline that is due at once, so that nothing is destroyed from
/// inside its own callback.
class Dialer final : public OperationOwner, private Timed, private Watcher {
public:
    Dialer(std::shared_ptr<LoopImpl> loop, std::string name, const Address& address, const ConnectionOptions& options,
           const ProtocolMaker& maker)
        : loop_(std::move(loop)), name_(std::move(name)), address_(address), options_(options, maker) {}
    ~Dialer() { stop(); }

    static Operation& start(Loop& loop, std::string_view name, const Address& address, const ConnectionOptions& options,
                            const ProtocolMaker& maker, const Wait& wait) {
        auto state = Internal::use<LoopImpl>(loop, "connect");
        if (!state) return Operation::refused(state.error());
        const auto dialer = std::make_shared<Dialer>(*state, std::string(name), address, options, maker);
        Operation& operation = (*state)->begin("connect to", dialer.get());
        operation.attachment = dialer;
        dialer->operation_ = &operation;
        dialer->deadline_ = wait.deadline();
        if (options.timeout || wait.deadline() == never) {
            dialer->deadline_ = std::min(wait.deadline(), Wait(options.timeout.value_or(usual_timeout)).deadline());
        }
        if (const auto ready = check_connection_options(operation.describe(), options); !ready) {
            dialer->conclude(ready.error());
        } else {
            (*state)->limit(operation, Wait(dialer->deadline_, wait.stop_token()));
            dialer->begin_round();
        }
        return operation;
    }

    [[nodiscard]] std::string subject() const override {
        return address_.family() != AddressFamily::none ? address_.to_string() : quote(name_);
    }

    void give_up(Operation& /*operation*/, const Error& why) override {
        const bool late = why.code() == Errc::timed_out;
        std::string cause(why.cause());
        if (late && stage_ == Stage::name_lookup) cause += " during the name look-up; check DNS";
        if (late && stage_ == Stage::connect) {
            cause += " with no answer";
            if (const Device& device = connection_.domain().device()) {
                const DeviceImpl& own = *Internal::peek<DeviceImpl>(device);
                cause += concat("; ", cm::silence_advice(own.context(), own.record()));
            }
        }
        if (late && (stage_ == Stage::resolve_address || stage_ == Stage::resolve_route)) {
            cause += " while the path was being resolved; check that the peer can be pinged";
        }
        if (late && earlier_) cause += concat("; before that: ", earlier_->message());
        conclude(Error(why.code(), why.operation(), cause, {.system_errno = late ? ETIMEDOUT : 0, .stage = stage_}));
    }

private:
    /// What to try when the deadline is due.
    enum class Next : std::uint8_t { same_address, other_address, round };

    /// In each round, since a device that comes back is a new one.
    Result<> choose_device() {
        if (!options_.device.empty()) {
            RDMX_ASSIGN(device_, loop_->context.open_device(options_.device));
        } else if (options_.domain != nullptr) {
            device_ = share_handle(options_.domain->device());
        }
        if (!device_ || device_.info().transport != Transport::unknown) return {};
        return Error(Errc::not_supported, operation_->describe(),
                     concat(quote(device_.info().name),
                            " is neither InfiniBand, RoCE nor iWARP, so like EFA it has no "
                            "connection manager and no reliable queue pairs; choose another device"));
    }

    void begin_round() {
        failure_.reset();
        stage_ = Stage::none;
        if (const auto chosen = choose_device(); !chosen) return fail(chosen.error());
        if (address_.family() != AddressFamily::none) {
            remaining_ = {address_};
            return try_next_address();
        }
        stage_ = Stage::name_lookup;
        auto started = cm::NameLookup::start(loop_->context, name_);
        if (!started) return fail(started.error());
        lookup_ = std::move(*started);
        if (const auto watching = loop_->watch(*this, lookup_.fd()); !watching) fail(watching.error());
    }

    void on_readable() override {
        const auto found = lookup_.try_get();
        if (found && !*found) return;
        stop();
        if (!found) return fail(found.error());
        remaining_.assign((*found)->rbegin(), (*found)->rend());
        try_next_address();
    }

    void try_next_address() {
        peer_ = unmapped(remaining_.back());
        remaining_.pop_back();
        path_.reset();
        path_refusal_.reset();
        check(resolve());
    }

    /// For one step, which leaves the remaining addresses their share. It is rounded up generously, so that at the very
    /// end it is this object that says what it was waiting for.
    [[nodiscard]] milliseconds time_left(milliseconds most = std::chrono::hours(24)) const {
        const auto left = std::chrono::duration_cast<milliseconds>(deadline_ - Clock::now());
        const milliseconds share = left / static_cast<milliseconds::rep>(remaining_.size() + 1);
        return std::clamp(share + milliseconds(2), milliseconds(1), most);
    }

    Result<> resolve() {
        constexpr milliseconds longest_resolution{2000};
        stage_ = Stage::resolve_address;
        RDMX_ASSIGN(id_, loop_->channel.create_id());
        if (options_.type_of_service) RDMX_TRY(id_.set_type_of_service(*options_.type_of_service));
        if (options_.ack_timeout) RDMX_TRY(id_.set_ack_timeout(*options_.ack_timeout));
        id_.on<cm::AddressError>([this](const cm::AddressError& event) { fail(event.error); });
        id_.on<cm::RouteError>([this](const cm::RouteError& event) { fail(event.error); });
        id_.on<cm::DeviceRemoved>([this](const cm::DeviceRemoved&) {
            fail(Error(Errc::device_removed, operation_->describe(), "the device has been removed"));
        });
        id_.on<cm::AddressResolved>([this, longest_resolution](const cm::AddressResolved&) {
            stage_ = Stage::resolve_route;
            check(path_ ? id_.set_path(*path_) : id_.resolve_route(time_left(longest_resolution)));
        });
        id_.on<cm::RouteResolved>(
            [this](const cm::RouteResolved&) { check(path_refusal_ && !path_ ? take_path() : shake_hands()); });
        const bool choose = device_ && options_.source.family() == AddressFamily::none;
        return id_.resolve_address(peer_, {.source = choose ? source_on(device_, peer_) : options_.source,
                                           .timeout = time_left(longest_resolution)});
    }

    Result<> shake_hands() {
        stage_ = Stage::connect;
        // The id outlives this object, and from here on its connection reports a removal.
        id_.on<cm::DeviceRemoved>([](const cm::DeviceRemoved&) {});
        RDMX_ASSIGN(const Device device, id_.device());
        if (!options_.device.empty() && device != device_) {
            RDMX_ASSIGN(const Address local, id_.local_address());
            return wrong_device_error(operation_->describe(), device_, device, local, peer_);
        }
        RDMX_ASSIGN(connection_, ConnectionImpl::prepare(loop_, id_, options_, options_.maker));
        ConnectionImpl& state = *Internal::peek<ConnectionImpl>(connection_);
        RDMX_TRY(state.connect(id_, options_, time_left()));
        state.on_handshake = [this,
                              roce = device.info().transport == Transport::roce](const std::optional<Error>& failure) {
            if (!failure) return conclude(std::move(connection_));
            if (!roce || failure->reject_reason() != static_cast<std::uint16_t>(cm::RejectReason::vendor_options))
                return fail(*failure);
            // This is how a Listener turns down packets that its port cannot take.
            path_refusal_ = failure;
            path_ ? check(narrow_path()) : go_on(Next::same_address);
        };
        return {};
    }

    /// A path can be read only after it was resolved, and set only before, so this id serves just to learn it.
    Result<> take_path() {
        RDMX_ASSIGN(const std::vector<PathRecord> paths, id_.paths());
        if (paths.empty()) return *path_refusal_;
        path_ = paths.front();
        return narrow_path();
    }

    Result<> narrow_path() {
        stage_ = Stage::connect;
        if (path_->mtu <= plain_ethernet_mtu) return *path_refusal_;
        path_->mtu = static_cast<Mtu>(static_cast<std::uint16_t>(path_->mtu) / 2);
        go_on(Next::same_address);
        return {};
    }

    void check(const Result<>& step) {
        if (!step) fail(step.error());
    }

    void fail(const Error& found) {
        // The next round opens the device anew, but it cannot make the caller a new Domain.
        const bool of_device = found.code() == Errc::no_device || found.code() == Errc::device_removed;
        const bool domain_lost = options_.domain != nullptr && options_.domain->device().removed();
        const Error error = of_device ? with_retryable(found, !domain_lost) : found;
        const auto device = stage_ == Stage::resolve_route ? id_.device_info() : DeviceInfo{};
        asked_administrator_ = device && device->transport == Transport::infiniband;
        if (!failure_ || stage_ > failure_stage_) {
            failure_ = error;
            failure_stage_ = stage_;
        }
        // An application that gives its reason speaks for all its addresses. A bare rejection is also the kernel's
        // answer when the port has a listener on another of them.
        if (std::ranges::any_of(error.private_data(), [](std::byte byte) { return byte != std::byte{}; })) {
            failure_ = error;
            remaining_.clear();
        }
        go_on(Next::other_address);
    }

    void go_on(Next next) {
        id_ = {};
        next_ = next;
        loop_->set_deadline(*this, Clock::now());
    }

    void on_deadline() override {
        stop();
        if (next_ == Next::round) return begin_round();
        if (next_ == Next::same_address) return check(resolve());
        if (!remaining_.empty()) return try_next_address();
        // The kernel asks InfiniBand's subnet administrator once, and that is often busy when a whole job starts.
        constexpr std::uint32_t least_path_retries = 3;
        const bool path_failed = asked_administrator_ && failure_stage_ == Stage::resolve_route;
        const std::uint32_t retries =
            std::max(failure_->retryable() ? options_.retries : 0, path_failed ? least_path_retries : 0);
        if (rounds_ >= retries) return conclude(*failure_);
        constexpr std::uint32_t most_doublings = 5;
        const std::chrono::duration<double> first = options_.retry_delay;
        const Clock::time_point again = Wait(jittered(first * (1U << std::min(rounds_++, most_doublings)))).deadline();
        if (again >= deadline_) return conclude(*failure_);
        earlier_ = failure_;
        next_ = Next::round;
        loop_->set_deadline(*this, again);
    }

    /// Drops whatever is under way.
    void stop() noexcept {
        if (lookup_) loop_->unwatch(*this, lookup_.fd());
        lookup_ = {};
        id_ = {};
        if (connection_) Internal::peek<ConnectionImpl>(connection_)->on_handshake = nullptr;
        connection_ = {};
        loop_->set_deadline(*this, never);
    }

    void conclude(Result<Connection> outcome) {
        stop();
        hand_over(*operation_, std::move(outcome));
    }

    const std::shared_ptr<LoopImpl> loop_;
    const std::string name_;  // Only if there is no address.
    const Address address_;
    const KeptOptions options_;
    Operation* operation_ = nullptr;
    Clock::time_point deadline_;
    Device device_;

    std::uint32_t rounds_ = 0;
    Next next_ = Next::round;
    bool asked_administrator_ = false;
    std::optional<Error> earlier_;    // Of the round before.
    std::optional<Error> failure_;    // Of this round.
    std::vector<Address> remaining_;  // Last first.
    Address peer_;
    std::optional<Error> path_refusal_;  // The peer has turned down the path that the kernel chose,
    std::optional<PathRecord> path_;     // and this one is tried in its place.
    Stage stage_ = Stage::none;
    Stage failure_stage_ = Stage::none;
    cm::NameLookup lookup_;
    cm::Id id_;
    Connection connection_;
};

}  // namespace

Operation& dial(Loop& loop, std::string_view name, const Address& address, const ConnectionOptions& options,
                const ProtocolMaker& maker, const Wait& wait) {
    return Dialer::start(loop, name, address, options, maker, wait);
}

Result<Loop> private_loop(const Domain* domain) {
    RDMX_ASSIGN(const Context context, domain != nullptr && *domain ? domain->device().context() : process_context());
    return Loop::create(context);
}

}  // namespace rdmx::net

namespace rdmx {

Pending<Connection> connect(Loop& loop, std::string_view peer, const ConnectionOptions& options, const Wait& wait) {
    return net::pending<Connection>(net::dial(loop, peer, Address::parse(peer).value_or(Address()), options, {}, wait));
}

Pending<Connection> connect(Loop& loop, const Address& peer, const ConnectionOptions& options, const Wait& wait) {
    if (peer.family() == AddressFamily::none) {
        return net::refusal<Connection>(Error(Errc::invalid_argument, "connect", "the peer's Address is empty"));
    }
    return net::pending<Connection>(net::dial(loop, {}, peer, options, {}, wait));
}

Result<Connection> connect(std::string_view peer, const ConnectionOptions& options, const Wait& wait) {
    RDMX_ASSIGN(Loop loop, net::private_loop(options.domain));
    return connect(loop, peer, options, wait).wait();
}

}  // namespace rdmx
