// Making, changing and destroying verbs objects, in any order and with arguments that are often wrong.

#include <array>
#include <cstring>

#include "differential/verbs_player.hpp"
#include "providers/native/objects.hpp"
#include "verbs/wire.hpp"

namespace rdmx::test {
namespace {

namespace uverbs = abi::uverbs;
namespace mask = wire::mask;

/// What the specification requires for a step up to `state`.
std::uint32_t required_for(QueuePairType type, QueuePairState state) {
    const bool reliable = type == QueuePairType::reliable;
    const bool datagram = type == QueuePairType::datagram;
    if (state == QueuePairState::init) return mask::pkey_index | mask::port | (datagram ? mask::qkey : mask::access);
    if (state == QueuePairState::ready_to_receive && !datagram) {
        return mask::route | mask::path_mtu | mask::remote_queue_pair | mask::receive_psn |
               (reliable ? mask::responder_resources | mask::receiver_not_ready_delay : 0);
    }
    if (state != QueuePairState::ready_to_send) return 0;
    constexpr std::uint32_t retries = mask::ack_timeout | mask::retry_count | mask::receiver_not_ready_retry_count;
    return mask::send_psn | (reliable ? retries | mask::initiator_depth : 0);
}

class ObjectPlayer final : public VerbsPlayer {
public:
    ObjectPlayer(discovery::Platform& platform, std::uint64_t seed) : VerbsPlayer(platform, seed) {}

    std::string step() override {
        const std::uint32_t slot = below(2);
        const std::uint32_t choice = below(16);
        auto& domain = domains_[one_in(4) ? 1 : 0];
        auto& queue = queues_[one_in(4) ? 1 : 0];
        if (!domain) return "alloc_pd" + keep(domain, device->create_protection_domain());
        if (!queue) return create_queue(queue);
        if (choice == 0) return "dealloc_pd" + destroy(domain);
        if (choice == 1) return "destroy_cq" + destroy(queue);
        if (choice == 2) return use_unknown_handle();
        if (choice <= 4) return regions_[slot] ? "dereg_mr" + destroy(regions_[slot]) : create_region(slot, *domain);
        if (choice == 5) return handles_[slot] ? "destroy_ah" + destroy(handles_[slot]) : create_handle(slot, *domain);
        const std::string name = concat("qp", slot, ' ');
        if (!pairs_[slot]) return name + create_pair(slot, *domain, *queue);
        return name + (choice == 6 && one_in(2) ? "destroy" + destroy(pairs_[slot]) : modify(*pairs_[slot]));
    }

    std::string observe() override {
        std::string seen;
        for (const auto& pair : pairs_) seen += concat(" qp=", pair ? to_string(*pair->query().value().state) : "none");
        return seen;
    }

private:
    template <class T>
    static std::string keep(std::unique_ptr<T>& place, provider::Created<T> created) {
        const std::string answer = answer_of(created);
        if (created) place = std::move(created).value();
        return answer;
    }

    template <class T>
    static std::string destroy(std::unique_ptr<T>& object) {
        const Result<> destroyed = object->destroy();
        if (destroyed) object.reset();
        return answer_of(destroyed);
    }

    /// `usual`, or now and then one more than the device's own limit; which of the two is added to `text`.
    std::uint32_t amount(std::string& text, const char* name, std::uint32_t usual, std::uint32_t limit) {
        const bool beyond = one_in(14);
        text += concat(' ', name, ' ', beyond ? "too many" : concat(usual));
        return beyond ? limit + 1 : usual;
    }

    std::string create_queue(std::unique_ptr<provider::CompletionQueue>& queue) {
        std::string text = "create_cq";
        const auto capacity =
            amount(text, "entries", any_of({0U, 1U, 64U, 64U}), device->limits.max_completion_queue_capacity);
        const auto vector = amount(text, "vector", 0, device->limits.completion_vectors - 1);
        return text + keep(queue, device->create_completion_queue(capacity, nullptr, vector));
    }

    std::string create_region(std::uint32_t slot, provider::ProtectionDomain& domain) {
        const Access access = Access{below(16) << 1U} | (one_in(3) ? Access::read_only : Access::local);
        const bool mapped = !one_in(6);
        const std::span<std::byte> memory(mapped ? memory_.data() + 1 : reinterpret_cast<std::byte*>(0x1000),
                                          any_of({1U, 100U, 5000U}));
        return concat("reg_mr ", mapped ? "" : "unmapped ", memory.size(), " access ",
                      hex(static_cast<unsigned>(access)),
                      keep(regions_[slot], device->register_memory(domain, memory, access)));
    }

    Route any_route(std::string& text) {
        Route chosen = route;
        const std::uint32_t flaw = below(16);
        if (flaw == 0) chosen.port = 2;
        if (flaw == 1) chosen.global.reset();
        if (flaw == 2) chosen.global->source_gid_index = 200;
        text += flaw == 0 ? " via port 2" : flaw == 1 ? " with no GID" : flaw == 2 ? " from an unused GID" : "";
        return chosen;
    }

    std::string create_handle(std::uint32_t slot, provider::ProtectionDomain& domain) {
        std::string text = "create_ah";
        const Route chosen = any_route(text);
        return text + keep(handles_[slot], device->create_address_handle(domain, chosen));
    }

    std::string create_pair(std::uint32_t slot, provider::ProtectionDomain& domain, provider::CompletionQueue& queue) {
        using enum QueuePairType;
        const QueuePairType type = any_of({reliable, reliable, unreliable, datagram});
        std::string text = concat("create ", to_string(type));
        const DeviceLimits& most = device->limits;
        const QueuePairCapacity capacity{amount(text, "sends", any_of({0U, 1U, 16U}), most.max_queue_depth),
                                         amount(text, "receives", any_of({0U, 1U, 16U}), most.max_queue_depth),
                                         amount(text, "slices", below(3), most.max_slices),
                                         amount(text, "receive slices", below(3), most.max_slices),
                                         amount(text, "inline", any_of({0U, 64U, 512U}), 512)};
        return text + keep(pairs_[slot], device->create_queue_pair({&domain, &queue, &queue, type, capacity}));
    }

    std::string use_unknown_handle() {
        constexpr std::uint32_t unknown = 9999;
        const auto give = [this]<class C>(C /*command*/, const typename C::Request& request) {
            return concat(uverbs::command_name(C::number), " of an unknown handle",
                          answer_of(uverbs::execute<C>(file(), request)));
        };
        switch (below(7)) {
            case 0: return give(uverbs::DeallocPd{}, {unknown});
            case 1: return give(uverbs::DeregMr{}, {unknown});
            case 2: return give(uverbs::DestroyAh{}, {unknown});
            case 3: return give(uverbs::DestroyCq{}, {0, unknown, 0});
            case 4: return give(uverbs::DestroyQp{}, {0, unknown, 0});
            case 5: return give(uverbs::ReqNotifyCq{}, {unknown, 0});
            default: return give(uverbs::QueryQp{}, {0, unknown, mask::state});
        }
    }

    std::string spoil(ib_uverbs_modify_qp& change) {
        switch (below(24)) {
            case 0: change.port_num = 2; return " port 2";
            case 2: change.path_mtu = 6; return " mtu 6";
            case 3: change.timeout = 32; return " timeout 32";
            case 4: change.max_rd_atomic = 129; return " initiator depth 129";
            case 1: change.cur_qp_state = 5; return " from send_error";
            default: return "";
        }
    }

    std::string modify(provider::QueuePair& pair) {
        using enum QueuePairState;
        const QueuePairState now = *pair.query().value().state;
        const auto onward = now == error ? reset : QueuePairState{static_cast<std::uint8_t>(static_cast<int>(now) + 1)};
        // When rxe lets a queue pair leave `drained` for any other state depends on its worker.
        const QueuePairState next = now == drained ? error
                                    : one_in(4)
                                        ? any_of({reset, init, ready_to_receive, ready_to_send, drained, error, now})
                                        : onward;
        std::string text = concat("modify to ", to_string(next));
        ib_uverbs_modify_qp change{};
        change.qp_handle = static_cast<provider::native::QueuePair&>(pair).handle();
        change.attr_mask = mask::state | (now < next ? required_for(pair.type, next) : 0);
        if (one_in(now == next ? 1 : 4)) change.attr_mask ^= 2U << below(20);
        change.attr_mask &= ~mask::alternate_path;
        change.qp_state = static_cast<std::uint8_t>(next);
        change.cur_qp_state = static_cast<std::uint8_t>(now);
        change.port_num = 1;
        change.qkey = change.dest_qp_num = 1 + below(1000);
        change.rq_psn = change.sq_psn = any_of({0U, 77U, 0x1FF'FFFFU});
        change.qp_access_flags = below(8) << 1U;
        change.path_mtu = static_cast<std::uint8_t>(1 + below(5));
        change.max_rd_atomic = change.max_dest_rd_atomic = any_of<std::uint8_t>({0, 1, 16, 128});
        change.timeout = change.min_rnr_timer = static_cast<std::uint8_t>(below(32));
        change.retry_cnt = change.rnr_retry = static_cast<std::uint8_t>(below(8));
        if ((change.attr_mask & mask::route) != 0) {
            const ib_uverbs_ah_attr raw = wire::encode(any_route(text));
            std::memcpy(change.dest.dgid, raw.grh.dgid, sizeof change.dest.dgid);
            change.dest.sgid_index = raw.grh.sgid_index;
            change.dest.hop_limit = raw.grh.hop_limit;
            change.dest.is_global = raw.is_global;
            change.dest.port_num = raw.port_num;
        }
        text += spoil(change);
        const auto changed = uverbs::execute<uverbs::ModifyQp>(file(), change);
        return concat(text, " mask ", hex(change.attr_mask), answer_of(changed), changed ? read_back(change) : "");
    }

    std::string read_back(const ib_uverbs_modify_qp& change) {
        const auto now = uverbs::execute<uverbs::QueryQp>(file(), {0, change.qp_handle, mask::queryable}).value();
        std::string text;
        for (const auto& [bit, value] : std::initializer_list<std::pair<std::uint32_t, std::uint32_t>>{
                 {mask::access, now->qp_access_flags},
                 {mask::port, now->port_num},
                 {mask::qkey, now->qkey},
                 {mask::path_mtu, now->path_mtu},
                 {mask::ack_timeout, now->timeout},
                 {mask::retry_count, now->retry_cnt},
                 {mask::receiver_not_ready_retry_count, now->rnr_retry},
                 {mask::receive_psn, now->rq_psn},
                 {mask::initiator_depth, now->max_rd_atomic},
                 {mask::receiver_not_ready_delay, now->min_rnr_timer},
                 {mask::send_psn, now->sq_psn},
                 {mask::responder_resources, now->max_dest_rd_atomic},
                 {mask::remote_queue_pair, now->dest_qp_num}}) {
            if ((change.attr_mask & bit) != 0) text += concat(' ', hex(bit), '=', value);
        }
        return text;
    }

    std::array<std::byte, 8192> memory_{};
    std::array<std::unique_ptr<provider::ProtectionDomain>, 2> domains_;
    std::array<std::unique_ptr<provider::CompletionQueue>, 2> queues_;
    std::array<std::unique_ptr<provider::MemoryRegion>, 2> regions_;
    std::array<std::unique_ptr<provider::AddressHandle>, 2> handles_;
    std::array<std::unique_ptr<provider::QueuePair>, 2> pairs_;
};

}  // namespace

std::unique_ptr<Player> make_object_player(discovery::Platform& platform, std::uint64_t seed) {
    return std::make_unique<ObjectPlayer>(platform, seed);
}

}  // namespace rdmx::test
