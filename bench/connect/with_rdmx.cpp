#include <array>
#include <cstring>
#include <vector>

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/verbs/protection_domain.hpp>
#include <rdmx/verbs/queue_pair_pool.hpp>

#include "churn.hpp"

namespace bench {
namespace {

namespace cm = rdmx::cm;

class WithRdmx final : public ChannelChurn {
public:
    WithRdmx(const rdmx::Context& context, const Setting& setting)
        : channel_(cm::EventChannel::create(context).value()), slots_(setting.in_flight) {
        listener_.listen(setting.address, {.backlog = backlog}).value();
        address_ = listener_.local_address().value();
        const rdmx::Device device = listener_.device().value();
        domain_ = device.create_protection_domain().value();
        completions_ = device.create_completion_queue({.capacity = 256}).value();
        if (setting.pool_size == 0) return;
        for (rdmx::QueuePairPool& pool : pools_)
            pool = domain_.create_queue_pair_pool(completions_, {.size = setting.pool_size, .queue_pair = options})
                       .value();
    }

    void open(std::uint32_t slot) override {
        slots_[slot] = {};
        cm::Id& id = slots_[slot].ends[client].id = channel_.create_id().value();
        id.set_user_data(slot);
        id.resolve_address(address_).value();
    }

    std::uint32_t finish_one() override {
        for (;;) {
            cm::Event event = channel_.next().value();
            if (auto* const request = event.get_if<cm::ConnectRequest>()) {
                accept(*request);
                continue;
            }
            const auto number = static_cast<std::uint32_t>(event.user_data());
            handle(event, number);
            if (slots_[number].closed == 2) return number;
        }
    }

private:
    /// librdmacm has no deadlines, and a thousand handshakes at once can outlast ours under emulation.
    static constexpr std::chrono::minutes unhurried{2};
    static constexpr std::size_t client = 0;
    static constexpr std::size_t server = 1;
    static inline const rdmx::QueuePairOptions options{
        .capacity = {.send_depth = queue_depth, .receive_depth = queue_depth, .send_slices = 1, .receive_slices = 1}};

    struct End {
        rdmx::QueuePair queue_pair;
        cm::Id id;
    };
    struct Slot {
        std::array<End, 2> ends;
        int established = 0;
        int closed = 0;
    };

    void accept(cm::ConnectRequest& request) {
        std::uint32_t number = 0;
        std::memcpy(&number, request.private_data().data(), sizeof number);
        Slot& slot = slots_.at(number);
        cm::Id& id = slot.ends[server].id =
            request
                .accept(add_queue_pair(slot, server),
                        {.timeout = unhurried, .responder_resources = 1, .initiator_depth = 1})
                .value();
        id.set_user_data(number);
    }

    void handle(const cm::Event& event, std::uint32_t number) {
        Slot& slot = slots_[number];
        cm::Id& id = slot.ends[client].id;
        if (event.is<cm::AddressResolved>()) {
            id.resolve_route().value();
        } else if (event.is<cm::RouteResolved>()) {
            const cm::HandshakeOptions handshake{.private_data = std::as_bytes(std::span(&number, 1)),
                                                 .timeout = unhurried,
                                                 .responder_resources = 1,
                                                 .initiator_depth = 1};
            id.connect(add_queue_pair(slot, client), handshake).value();
        } else if (event.is<cm::Established>()) {
            if (++slot.established == 2) id.disconnect(unhurried).value();
        } else if (const auto* const closed = event.get_if<cm::Closed>()) {
            closed->reason.value();
            slot.ends[event.key() == id.key() ? client : server] = {};
            std::array<rdmx::Completion, 1> space{};
            require(completions_.poll(space).value().empty(), "cannot close");
            ++slot.closed;
        } else {
            // Closed follows any other failure, with its reason.
            require(!event.is<cm::AddressError>() && !event.is<cm::RouteError>(), "cannot resolve the address");
        }
    }

    rdmx::QueuePair& add_queue_pair(Slot& slot, std::size_t end) {
        return slot.ends[end].queue_pair =
                   (pools_[end] ? pools_[end].take() : domain_.create_queue_pair(completions_, options)).value();
    }

    cm::EventChannel channel_;
    cm::Id listener_ = channel_.create_id().value();
    rdmx::Address address_;
    rdmx::ProtectionDomain domain_;
    rdmx::CompletionQueue completions_;
    std::array<rdmx::QueuePairPool, 2> pools_;
    std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<Churn> with_rdmx(const rdmx::Context& context, const Setting& setting) {
    return std::make_unique<WithRdmx>(context, setting);
}

WaitingIds::WaitingIds(const rdmx::Context& context, const rdmx::Address& address, std::uint32_t count)
    : channel_(cm::EventChannel::create(context).value()), ids_(count) {
    for (cm::Id& id : ids_) {
        id = channel_.create_id().value();
        id.resolve_address(address.with_port(9)).value();
        require(channel_.next().value().is<cm::AddressResolved>(), "cannot resolve the address");
        id.resolve_route().value();
        require(channel_.next().value().is<cm::RouteResolved>(), "cannot resolve the route");
    }
    // Abandoning a handshake queues Closed at once.
    for (cm::Id& id : ids_) {
        id.connect({.number = 1}).value();
        id.disconnect().value();
    }
}

void WaitingIds::destroy() {
    for (std::size_t i = ids_.size() / 2; i < ids_.size(); ++i) {
        ids_[i] = {};
        ids_[ids_.size() - 1 - i] = {};
    }
}

}  // namespace bench
