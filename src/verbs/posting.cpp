// The part of posting that is not inline: batches, and working out why a request was refused.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <iterator>
#include <vector>

#include "abi/submit.hpp"
#include "verbs/doorbell.hpp"
#include "verbs/memory_window_impl.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/refusals.hpp"
#include "verbs/shared_receive_queue_impl.hpp"

namespace rdmx {
namespace {

using detail::Internal;
using detail::need;
using detail::Opcode;

constexpr std::string_view posting = "post a work request";

std::string post_operation(const QueuePairImpl& core) { return concat("post to queue pair ", core.number); }

std::uint64_t bytes_in(const detail::RawSend& request) {
    std::uint64_t total = 0;
    for (std::int32_t i = 0; i < request.slice_count; ++i) total += request.slices[i].size;
    return total;
}

/// What is wrong with the request itself, whatever it is posted to.
Result<> check_flaws(const detail::RawSend& request, std::uint32_t needs) {
    const auto has = [needs](std::uint32_t flaw) { return (needs & flaw) != 0; };
    const auto invalid = [](std::string_view cause) { return Error(Errc::invalid_argument, posting, cause); };
    if (has(detail::flaw_empty)) return invalid("the WorkRequest holds no operation");
    if (has(detail::flaw_no_destination))
        return invalid("SendTo::to is null, or an empty AddressHandle, or one whose device has been removed");
    if (has(detail::flaw_immediate_and_invalidate)) return invalid("a Send cannot have both immediate and invalidate");
    if (has(detail::flaw_remote_too_small)) {
        return invalid(concat("the remote buffer is smaller than the ", bytes_in(request), " local bytes"));
    }
    if (has(detail::flaw_atomic_operand)) {
        return invalid(
            "an atomic needs exactly 8 local bytes, and 8 remote bytes at an address that is a multiple of 8");
    }
    return {};
}

Error datagram_too_long(QueuePairImpl& core, const detail::RawSend& request) {
    RDMX_ASSIGN(const PortInfo port, core.device().port(core.known().port));
    return {Errc::limit_exceeded, post_operation(core),
            concat("the datagram has ", bytes_in(request), " bytes, but the port's MTU is ",
                   static_cast<std::uint16_t>(port.active_mtu), "; split it, or raise the interface's MTU")};
}

/// Why the send queue's lane does not take a request that has no flaw.
Error unsuitable(QueuePairImpl& core, std::uint32_t needs) {
    const std::string operation = post_operation(core);
    const DeviceCapabilities& capabilities = core.device().capabilities();
    const auto wants = [needs](auto... opcodes) { return (needs & (need(opcodes) | ...)) != 0; };
    const bool datagram = core.type == QueuePairType::datagram;
    const bool atomic = wants(Opcode::compare_swap, Opcode::fetch_add) || (needs & detail::need_xrc_atomic) != 0;
    const bool initiator = core.type == QueuePairType::xrc_initiator;

    if (core.type == QueuePairType::xrc_target) {
        return {Errc::invalid_argument, operation, "an XRC target takes no requests; send through an xrc_initiator"};
    }
    if (initiator != ((needs & detail::need_xrc) != 0) && !wants(Opcode::bind_window, Opcode::invalidate)) {
        return {Errc::invalid_argument, operation,
                initiator ? "an XRC initiator needs the peer's shared receive queue; name it with WorkRequest::via()"
                          : "WorkRequest::via() needs an xrc_initiator"};
    }
    if (wants(Opcode::invalidate) && !capabilities.connection_windows) {
        return lacks(operation, core.device(), "connection windows");
    }
    if (datagram != ((needs & detail::need_datagram) != 0)) {
        return {Errc::invalid_argument, operation,
                datagram ? "a datagram queue pair takes only SendTo" : "SendTo needs a datagram queue pair; use Send"};
    }
    if (core.type == QueuePairType::unreliable && (atomic || wants(Opcode::read, Opcode::send_with_invalidate))) {
        return {Errc::invalid_argument, operation, "reads, atomics and invalidation need a reliable queue pair"};
    }
    if (atomic && !capabilities.atomics) return lacks(operation, core.device(), "atomics");
    if (wants(Opcode::send_with_immediate, Opcode::write_with_immediate) && !capabilities.immediates) {
        return lacks(operation, core.device(), "immediates");
    }
    if (wants(Opcode::send_with_invalidate) && !capabilities.send_with_invalidate) {
        return lacks(operation, core.device(), "send with invalidate");
    }
    if (const QueuePairState state = core.known().state; state < QueuePairState::ready_to_send) {
        return {Errc::invalid_state, operation,
                concat("it is in ", to_string(state), ", and sends need ready_to_send; ",
                       datagram ? "activate() it first" : "connect it first, and wait for Established")};
    }
    return {Errc::invalid_state, operation,
            "its initiator_depth is 0, so it can have no read or atomic in flight; connect with an initiator_depth "
            "here and responder_resources at the peer"};
}

/// Why the receive queue's lane takes nothing.
Error no_receive_queue(const QueuePairImpl& core) {
    if (core.type == QueuePairType::xrc_initiator) {
        return {Errc::invalid_argument, post_operation(core), "an XRC initiator only sends"};
    }
    if (core.shares_receives) {
        return {Errc::invalid_argument, post_operation(core),
                "it takes its receives from a SharedReceiveQueue; post there"};
    }
    return {Errc::invalid_state, post_operation(core), "it is in reset; move it to init first"};
}

Error not_posted(const QueuePairImpl& core) {
    return {Errc::flushed,
            post_operation(core),
            "it has failed or closed, so the request was not posted and will have no completion",
            {.stage = Stage::transfer}};
}

/// A receive without its empty slices, which some adapters would take for 2 GiB each.
class CompactReceive {
public:
    explicit CompactReceive(const detail::RawReceive& request) : raw(request) {
        raw.next = nullptr;
        if (request.slice_count <= 1) return;
        std::copy_if(request.slices, request.slices + request.slice_count, std::back_inserter(slices_),
                     [](const detail::RawSlice& slice) { return slice.size != 0; });
        // Some providers look at the pointer even if there is no slice.
        if (!slices_.empty()) raw.slices = slices_.data();
        raw.slice_count = static_cast<std::int32_t>(slices_.size());
    }

    detail::RawReceive raw;

private:
    std::vector<detail::RawSlice> slices_;
};

/// Providers return an errno, or its negative, or -1 with `errno` set.
int errno_of(int failure) { return failure == -1 && errno != 0 ? errno : std::abs(failure); }

/// Some providers also say ENOMEM for a request that could never fit, so sizes are checked first.
Error provider_refusal(QueuePairImpl& core, int failure, const Error& queue_full) {
    const int number = errno_of(failure);
    // Providers refuse a queue pair that has ended with EINVAL, EIO or ENOMEM. A full queue is not worth a query.
    if (number == ENOMEM ? core.state() == QueuePairState::error
                         : (number & provider::unannounced) == 0 && core.has_ended()) {
        return not_posted(core);
    }
    if (number == ENOMEM) return queue_full;
    const Error cause = attributed(core.device(), abi::command_error("POST_SEND", number & ~provider::unannounced));
    const Error error = explained(cause, cause.code(), post_operation(core), cause.cause(), Stage::transfer);
    if ((number & provider::unannounced) == 0) return error;
    return explained(error, error.code(), error.operation(),
                     concat("it is in the send queue, but telling the device failed: ", error.cause(),
                            "; it may still run, so keep its buffers until the queue pair is destroyed"));
}

Result<> check_sizes(const QueuePairImpl& core, const detail::RawSend& request) {
    const auto slices = static_cast<std::uint32_t>(request.slice_count);
    const auto over = [&core](std::string_view what, std::uint64_t asked, std::string_view field, std::uint64_t limit) {
        return Error(Errc::limit_exceeded, post_operation(core),
                     concat("the request has ", asked, ' ', what, ", but ", field, " is ", limit));
    };
    if (slices > core.capacity.send_slices) return over("slices", slices, "send_slices", core.capacity.send_slices);
    if (const std::uint32_t limit = core.device().limits().max_read_slices;
        request.opcode == Opcode::read && slices > limit) {
        return over("slices", slices, "the device's max_read_slices", limit);
    }
    if ((request.flags & detail::RawSend::inline_data) != 0 && bytes_in(request) > core.capacity.inline_bytes) {
        return over("bytes of inline data", bytes_in(request), "inline_bytes", core.capacity.inline_bytes);
    }
    return {};
}

Error send_refusal(QueuePairImpl& core, const detail::RawSend& request, int failure) {
    RDMX_TRY(check_sizes(core, request));
    if (failure == EMSGSIZE) {
        return {Errc::limit_exceeded,
                post_operation(core),
                concat("the request has ", bytes_in(request), " bytes, which is over ",
                       core.type == QueuePairType::datagram ? "the port's present MTU" : "the port's max_message_size"),
                {.system_errno = failure}};
    }
    if (failure == EOPNOTSUPP) {
        return {Errc::not_supported,
                post_operation(core),
                concat(quote(core.device().name()),
                       " cannot do this operation with these flags; post it without "
                       "`fence` and `inline_data`"),
                {.system_errno = failure}};
    }
    return provider_refusal(core, failure, core.full_errors->send);
}

Result<> check_flushable(QueuePairImpl& core) {
    if (core.late_requests != provider::LateRequests::lost || core.known().state != QueuePairState::error) return {};
    return not_posted(core);
}

Result<std::shared_ptr<QueuePairImpl>> use_for_posting(const QueuePair& handle) {
    RDMX_ASSIGN(auto core, Internal::use<QueuePairImpl>(handle, posting));
    RDMX_TRY(core->device().check(posting));
    return core;
}

}  // namespace

Result<> QueuePair::recover(Single<detail::RawSend>& one) { return recover(one.raw, one.needs, one.failure); }

Result<> QueuePair::recover(Single<detail::RawReceive>& one) { return recover(one.raw, one.failure); }

Result<> QueuePair::recover(detail::RawSend& request, std::uint32_t needs, int failure) {
    RDMX_ASSIGN(const auto core, use_for_posting(*this));
    if (failure == not_entered) {
        RDMX_TRY(check_flaws(request, needs));
        if ((needs & detail::flaw_over_mtu) != 0) return datagram_too_long(*core, request);
        if ((needs & detail::need_read_list) != 0) {
            RDMX_TRY(check_sizes(*core, request));
            needs &= ~detail::need_read_list;
            failure = enter(&core->send_lane, needs, &request);
        }
    }
    if (failure == not_entered) {
        RDMX_TRY(core->query());
        RDMX_TRY(check_flushable(*core));
        failure = enter(&core->send_lane, needs, &request);
        RDMX_TRY(core->device().check(posting));
        if (failure == not_entered) return unsuitable(*core, needs);
    }
    if (failure == 0) return {};
    return send_refusal(*core, request, failure);
}

Result<> QueuePair::recover(detail::RawReceive& request, int failure) {
    RDMX_ASSIGN(const auto core, use_for_posting(*this));
    if (failure == not_entered) {
        if (!core->has_receive_queue()) return no_receive_queue(*core);
        CompactReceive compact(request);
        if (core->receive_lane.accepted.load(std::memory_order_relaxed) == 0) RDMX_TRY(core->query());
        RDMX_TRY(check_flushable(*core));
        const bool late = core->known().state == QueuePairState::error;
        failure = enter(&core->receive_lane, late ? 0 : detail::need_receive, &compact.raw);
        if (failure == 0 && late) core->flush();
        if (failure == 0) return {};
        RDMX_TRY(core->device().check(posting));
        if (failure == not_entered) return no_receive_queue(*core);
    }
    if (static_cast<std::uint32_t>(request.slice_count) > core->capacity.receive_slices) {
        return Error(Errc::limit_exceeded, post_operation(*core),
                     concat("the request has ", request.slice_count, " slices, but receive_slices is ",
                            core->capacity.receive_slices));
    }
    if (core->type == QueuePairType::datagram) RDMX_TRY(DatagramReceives::check(post_operation(*core), request));
    return provider_refusal(*core, failure, core->full_errors->receive);
}

BatchResult QueuePair::post(std::span<WorkRequest> requests) {
    // Goes on from the outcome of offering the whole batch. It is kept out of line so that the usual path saves fewer
    // registers.
    const auto go_on = [](QueuePair& pair, std::span<WorkRequest> all, int failure, detail::RawSend* refused)
                           __attribute__((noinline)) -> BatchResult {
        detail::Lane<detail::PostSend>* const lane = pair.lanes_.value.send;
        std::size_t posted = 0;
        for (std::size_t end = all.size(); posted < all.size(); failure = not_entered) {
            if (failure == not_entered) {
                // Cut the chain before the first request that the queue does not take.
                const std::uint32_t refuses = ~lane->accepted.load(std::memory_order_relaxed);
                end = posted;
                while (end != all.size() && (all[end].needs_ & refuses) == 0) ++end;
                refused = nullptr;
                if (end != posted) {
                    all[end - 1].raw_.next = nullptr;
                    failure = enter(lane, all[posted].needs_, &all[posted].raw_, &refused);
                }
            }
            if (failure == 0) {
                posted = end;
                continue;
            }
            // A provider that names no request has published them all, and only its doorbell failed.
            if (failure != not_entered && refused == nullptr) {
                WorkRequest& last = all[end - 1];
                return {end, pair.recover(last.raw_, last.needs_, errno_of(failure) | provider::unannounced)};
            }
            if (refused != nullptr)
                posted = static_cast<std::size_t>(reinterpret_cast<WorkRequest*>(refused) - all.data());
            WorkRequest& stopped = all[posted];
            stopped.link(nullptr);
            if (const Result<> outcome = pair.recover(stopped.raw_, stopped.needs_, failure); !outcome) {
                return {posted, outcome};
            }
            ++posted;
        }
        return {posted, {}};
    };

    if (requests.empty()) return {0, {}};
    std::uint32_t needs = 0;
#pragma GCC unroll 4
    for (WorkRequest& request : requests) {
        needs |= request.needs_;
        request.link(reinterpret_cast<detail::RawSend*>(&request + 1));
    }
    requests.back().raw_.next = nullptr;
    detail::RawSend* refused = nullptr;
    const int failure = enter(lanes_.value.send, needs, &requests.front().raw_, &refused);
    if (failure != 0) [[unlikely]]
        return go_on(*this, requests, failure, refused);
    return {requests.size(), {}};
}

template <class Queue>
BatchResult QueuePair::post_receives(Queue& queue, detail::Lane<detail::PostReceive>* lane,
                                     std::span<const Receive> receives) {
    std::array<detail::RawReceive, 64> chain;  // NOLINT(*-member-init): only the part that is filled is read.
    std::size_t posted = 0;
    while (posted < receives.size()) {
        std::size_t count = std::min(chain.size(), receives.size() - posted);
        std::uint32_t needs = detail::need_receive;
        detail::RawReceive* raw = chain.data();
        std::uintptr_t any_list = 0;
        for (const Receive& receive : receives.subspan(posted, count)) {
            // Field by field, since an initializer would clear the padding too.
            raw->id = receive.id;
            raw->next = raw + 1;
            raw->slices = &receive.local.single_;
            raw->slice_count = receive.local.count_;
            any_list |= reinterpret_cast<std::uintptr_t>(receive.local.list_);
            ++raw;
        }
        for (std::size_t i = 0; any_list != 0 && i < count; ++i) {
            const Slices& local = receives[posted + i].local;
            if (local.list_ != nullptr) chain[i].slices = local.list_;
            if (!local.lists_empty_slice()) continue;
            // One with an empty slice goes by itself, once it comes first.
            if (i == 0) needs |= detail::flaw_empty_slice;
            count = std::max<std::size_t>(i, 1);
        }
        chain[count - 1].next = nullptr;

        detail::RawReceive* refused = chain.data();
        const int failure = enter(lane, needs, chain.data(), &refused);
        if (failure == 0) {
            posted += count;
            continue;
        }
        if (refused == nullptr) refused = chain.data();
        posted += static_cast<std::size_t>(refused - chain.data());
        if (const Result<> outcome = queue.recover(*refused, failure); !outcome) return {posted, outcome};
        ++posted;
    }
    return {posted, {}};
}

BatchResult QueuePair::post(std::span<const Receive> receives) {
    return post_receives(*this, lanes_.value.receive, receives);
}

BatchResult SharedReceiveQueue::post(std::span<const Receive> receives) {
    return QueuePair::post_receives(*this, lane_.value.lane, receives);
}

Result<> SharedReceiveQueue::recover(detail::RawReceive& request, int failure) {
    constexpr std::string_view operation = SharedReceiveQueueImpl::posting;
    RDMX_ASSIGN(const auto state, Internal::use<SharedReceiveQueueImpl>(*this, operation));
    if (failure == QueuePair::not_entered) {
        CompactReceive compact(request);
        failure = QueuePair::enter(&state->lane, detail::need_receive, &compact.raw);
        if (failure == 0) return {};
    }
    RDMX_TRY(state->device().check(operation));
    if (static_cast<std::uint32_t>(request.slice_count) > state->slices) {
        return Error(Errc::limit_exceeded, operation,
                     concat("the request has ", request.slice_count, " slices, but the queue takes ", state->slices));
    }
    const int number = errno_of(failure);
    return number == ENOMEM ? state->full
                            : attributed(state->device(), errno_error(operation, number, Stage::transfer));
}

Result<RemoteBuffer> QueuePair::bind(const MemoryWindow& window, const BindOptions& options) {
    constexpr std::string_view operation = "bind a memory window";
    constexpr std::uint32_t needs = need(Opcode::bind_window);
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, operation));
    RDMX_ASSIGN(const auto state, use_on<MemoryWindowImpl>(core->device(), window, operation, "window"));
    const auto ready = [&core] { return (core->send_lane.accepted.load(std::memory_order_relaxed) & needs) != 0; };
    if (!ready()) RDMX_TRY(core->query());

    const Resource::UseLock use(*state);
    RDMX_TRY(core->device().check(operation));
    if (!use.check(operation))
        return Error(Errc::invalid_state, operation, "its region or its queue pair has been destroyed");
    RDMX_ASSIGN(detail::RawSend request, state->describe_bind(operation, *core, options));
    if (!ready()) return unsuitable(*core, needs);
    auto& backing = state->backing<provider::MemoryWindow>();
    if (const int failure = backing.bind(core->backing<provider::QueuePair>(), state->region(), request);
        failure != 0) {
        return provider_refusal(*core, failure, core->full_errors->send);
    }
    return RemoteBuffer{.address = request.bind.address, .key = backing.key, .size = options.size};
}

}  // namespace rdmx
