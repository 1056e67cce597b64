// connect(): from a name to an established connection, over several addresses and several rounds.

#include <sys/random.h>

#include <algorithm>
#include <cerrno>

#include <rdmx/cm/name_lookup.hpp>

#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "net/connection_impl.hpp"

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

/// The address of a RoCE device that is most like `peer`. Other devices do not tell theirs.
Address source_on(const Device& device, const Address& peer) {
    Address best;
    std::ptrdiff_t best_likeness = -1;
    const Gid wanted = peer.gid();
    for (std::uint8_t port = device.info().port_count; port != 0 && device.info().transport == Transport::roce;
         --port) {
        for (const GidEntry& entry : device.gids(port).value_or(std::vector<GidEntry>())) {
            const Address candidate = Address::from_gid(entry.gid, entry.interface_index);
            if (candidate.family() != peer.family() || candidate.is_link_local() != peer.is_link_local()) continue;
            const auto likeness = std::ranges::mismatch(entry.gid.bytes, wanted.bytes).in1 - entry.gid.bytes.begin();
            if (likeness > best_likeness) best = candidate;
            best_likeness = std::max(best_likeness, likeness);
        }
    }
    return best;
}

/// Owned by its operation. A failure leads on through a deadline that is due at once, so that nothing is destroyed from
/// inside its own callback.
class Dialer final : public OperationOwner, private Timed, private Watcher {
public:
    Dialer(std::shared_ptr<LoopImpl> loop, std::string name, const Address& address, const ConnectionOptions& options)
        : loop_(std::move(loop)), name_(std::move(name)), address_(address), options_(options) {}
    ~Dialer() { stop(); }

    static Pending<Connection> start(Loop& loop, std::string_view name, const Address& address,
                                     const ConnectionOptions& options, const Wait& wait) {
        auto state = Internal::use<LoopImpl>(loop, "connect");
        if (!state) return refusal<Connection>(state.error());
        const auto dialer = std::make_shared<Dialer>(*state, std::string(name), address, options);
        Operation& operation = (*state)->begin("connect to", dialer.get());
        operation.attachment = dialer;
        dialer->operation_ = &operation;
        dialer->deadline_ = wait.deadline();
        if (options.timeout || wait.deadline() == never) {
            dialer->deadline_ = std::min(wait.deadline(), Wait(options.timeout.value_or(usual_timeout)).deadline());
        }
        if (const auto ready = dialer->prepare(options); !ready) {
            dialer->conclude(ready.error());
        } else {
            (*state)->limit(operation, Wait(dialer->deadline_, wait.stop_token()));
            dialer->begin_round();
        }
        return pending<Connection>(operation);
    }

    [[nodiscard]] std::string subject() const override {
        return address_.family() != AddressFamily::none ? address_.to_string() : quote(name_);
    }

    void give_up(Operation& /*operation*/, const Error& why) override {
        const bool late = why.code() == Errc::timed_out;
        std::string cause(why.cause());
        if (late && stage_ == Stage::name_lookup) cause += " during the name look-up; check DNS";
        if (late && stage_ == Stage::connect) cause += " with no answer; check that the peer runs and accepts";
        if (late && (stage_ == Stage::resolve_address || stage_ == Stage::resolve_route)) {
            cause += " while the path was being resolved; check that the peer can be pinged";
        }
        if (late && earlier_) cause += concat("; before that: ", earlier_->message());
        conclude(Error(why.code(), why.operation(), cause, {.system_errno = late ? ETIMEDOUT : 0, .stage = stage_}));
    }

private:
    Result<> prepare(const ConnectionOptions& options) {
        const std::string operation = operation_->describe();
        RDMX_TRY(check_connection_options(operation, options));
        if (!options.device.empty()) {
            RDMX_ASSIGN(device_, loop_->context.open_device(options.device));
        } else if (options.domain != nullptr) {
            device_ = share_handle(options.domain->device());
        }
        return {};
    }

    void begin_round() {
        failure_.reset();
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
        const Address peer = remaining_.back();
        remaining_.pop_back();
        check(resolve(peer));
    }

    /// For one step, which leaves the remaining addresses their share. It is rounded up generously, so that at the very
    /// end it is this object that says what it was waiting for.
    [[nodiscard]] milliseconds time_left(milliseconds most = std::chrono::hours(24)) const {
        const auto left = std::chrono::duration_cast<milliseconds>(deadline_ - Clock::now());
        const milliseconds share = left / static_cast<milliseconds::rep>(remaining_.size() + 1);
        return std::clamp(share + milliseconds(2), milliseconds(1), most);
    }

    Result<> resolve(const Address& peer) {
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
            check(id_.resolve_route(time_left(longest_resolution)));
        });
        id_.on<cm::RouteResolved>([this](const cm::RouteResolved&) { check(shake_hands()); });
        const bool choose = device_ && options_.source.family() == AddressFamily::none;
        return id_.resolve_address(peer, {.source = choose ? source_on(device_, peer) : options_.source,
                                          .timeout = time_left(longest_resolution)});
    }

    Result<> shake_hands() {
        stage_ = Stage::connect;
        // The id outlives this object, and from here on its connection reports a removal.
        id_.on<cm::DeviceRemoved>([](const cm::DeviceRemoved&) {});
        RDMX_ASSIGN(const Device device, id_.device());
        if (!options_.device.empty() && device != device_) {
            return Error(Errc::address_unavailable, operation_->describe(),
                         concat("the route leads through ", quote(device.info().name), ", not ", quote(options_.device),
                                "; set `source` to an address of that device"),
                         {.stage = Stage::resolve_route});
        }
        RDMX_ASSIGN(connection_, ConnectionImpl::prepare(loop_, id_, options_));
        ConnectionImpl& state = *Internal::peek<ConnectionImpl>(connection_);
        RDMX_TRY(id_.connect(state.queue_pair, ConnectionImpl::handshake_options(options_, time_left())));
        state.attach(std::move(id_));
        state.on_handshake = [this, &state] {
            if (state.reason()) return fail(*state.reason());
            conclude(std::move(connection_));
        };
        return {};
    }

    void check(const Result<>& step) {
        if (!step) fail(step.error());
    }

    void fail(const Error& error) {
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
        id_ = {};
        loop_->set_deadline(*this, Clock::now());
    }

    void on_deadline() override {
        stop();
        if (std::exchange(pausing_, false)) return begin_round();
        if (!remaining_.empty()) return try_next_address();
        if (!failure_->retryable() || rounds_ == options_.retries) return conclude(*failure_);
        constexpr std::uint32_t most_doublings = 5;
        const std::chrono::duration<double> first = options_.retry_delay;
        const Clock::time_point again = Wait(jittered(first * (1U << std::min(rounds_++, most_doublings)))).deadline();
        if (again >= deadline_) return conclude(*failure_);
        earlier_ = failure_;
        pausing_ = true;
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
        loop_->finish_with(*operation_, std::move(outcome));
    }

    const std::shared_ptr<LoopImpl> loop_;
    const std::string name_;  // Only if there is no address.
    const Address address_;
    const KeptOptions options_;
    Operation* operation_ = nullptr;
    Clock::time_point deadline_;
    Device device_;

    std::uint32_t rounds_ = 0;
    bool pausing_ = false;
    std::optional<Error> earlier_;    // Of the round before.
    std::optional<Error> failure_;    // Of this round.
    std::vector<Address> remaining_;  // Last first.
    Stage stage_ = Stage::none;
    Stage failure_stage_ = Stage::none;
    cm::NameLookup lookup_;
    cm::Id id_;
    Connection connection_;
};

}  // namespace
}  // namespace rdmx::net

namespace rdmx {

Pending<Connection> connect(Loop& loop, std::string_view peer, const ConnectionOptions& options, const Wait& wait) {
    return net::Dialer::start(loop, peer, Address::parse(peer).value_or(Address()), options, wait);
}

Pending<Connection> connect(Loop& loop, const Address& peer, const ConnectionOptions& options, const Wait& wait) {
    if (peer.family() == AddressFamily::none) {
        return net::refusal<Connection>(Error(Errc::invalid_argument, "connect", "the peer's Address is empty"));
    }
    return net::Dialer::start(loop, {}, peer, options, wait);
}

Result<Connection> connect(std::string_view peer, const ConnectionOptions& options, const Wait& wait) {
    const bool has_domain = options.domain != nullptr && *options.domain;
    RDMX_ASSIGN(Loop loop, has_domain ? Loop::create(options.domain->device().context()) : Loop::create());
    return connect(loop, peer, options, wait).wait();
}

}  // namespace rdmx
