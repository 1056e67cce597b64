#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/mapping.hpp"
#include "base/per_process.hpp"
#include "compat/common/acknowledgements.hpp"
#include "compat/common/retire.hpp"
#include "compat/ibverbs/batch.hpp"
#include "compat/ibverbs/session.hpp"

namespace rdmx::embedded {
class CompletionQueue;
class QueuePair;
class SharedReceiveQueue;
}  // namespace rdmx::embedded

/// What stands behind the program's pointers. Each object begins with its public struct. The device knows a queue by
/// the address of its object.
namespace rdmx::compat::ibverbs {

template <class Public>
struct Object : Public {
    Object() noexcept : Public{} {}

    std::shared_ptr<Session> session;
};

/// A parent domain is its protection domain under another name. The device has no use for what else it holds.
struct Domain : Object<ibv_pd> {
    Domain* protection = nullptr;
    struct ThreadDomain* thread = nullptr;
    std::atomic<std::uint32_t> parents{0};
};

struct ThreadDomain : ibv_td {
    std::atomic<std::uint32_t> parents{0};
};

struct Region : Object<ibv_mr> {
    Mapping dma_buffer;
};

struct XrcDomain : Object<ibv_xrcd> {
    std::uint32_t handle = 0;
};

struct Channel : Object<ibv_comp_channel>, std::enable_shared_from_this<Channel> {
    EventFile events;
    std::shared_ptr<Channel> self;  ///< The program's reference.
};

struct CompletionQueue : Object<ibv_cq_ex> {
    embedded::CompletionQueue* device = nullptr;
    Acknowledgements events;
    std::mutex polling;  ///< From ibv_start_poll() to ibv_end_poll().
    ibv_wc current{};
};

struct SharedQueue : Object<ibv_srq> {
    embedded::SharedReceiveQueue* device = nullptr;
    Acknowledgements events;
    std::optional<std::uint32_t> number;
};

/// Programs that were built with newer headers find more functions after `wr_abort`.
struct ExtendedQueuePair : ibv_qp_ex {
    std::array<void*, 2> newer_functions;
};

struct QueuePair : Object<ExtendedQueuePair> {
    embedded::QueuePair* device = nullptr;  ///< Null for an XRC target.
    Acknowledgements events;
    std::unique_ptr<Batch> batch;  ///< If it was made for the ibv_wr_* calls.
    std::shared_ptr<const void> lifetime;
    std::optional<std::uint32_t> ece_wanted;
    std::optional<std::uint32_t> ece_used;
};

inline Domain& own(ibv_pd* domain) noexcept { return *static_cast<Domain*>(domain); }
inline Object<ibv_mw>& own(ibv_mw* window) noexcept { return *static_cast<Object<ibv_mw>*>(window); }
inline Object<ibv_ah>& own(ibv_ah* handle) noexcept { return *static_cast<Object<ibv_ah>*>(handle); }
inline Region& own(ibv_mr* region) noexcept { return *static_cast<Region*>(region); }
inline XrcDomain& own(ibv_xrcd* domain) noexcept { return *static_cast<XrcDomain*>(domain); }
inline Channel& own(ibv_comp_channel* channel) noexcept { return *static_cast<Channel*>(channel); }
inline CompletionQueue& own(ibv_cq_ex* queue) noexcept { return *static_cast<CompletionQueue*>(queue); }
inline CompletionQueue& own(ibv_cq* queue) noexcept { return own(reinterpret_cast<ibv_cq_ex*>(queue)); }
inline SharedQueue& own(ibv_srq* queue) noexcept { return *static_cast<SharedQueue*>(queue); }
inline QueuePair& own(ibv_qp_ex* queue_pair) noexcept { return *static_cast<QueuePair*>(queue_pair); }
inline QueuePair& own(ibv_qp* queue_pair) noexcept { return own(reinterpret_cast<ibv_qp_ex*>(queue_pair)); }

template <class T>
std::uint64_t token_of(const T& object) noexcept {
    return reinterpret_cast<std::uintptr_t>(&object);
}

/// The handle of an object that a call needs. Handles repeat between processes, so it must be of the same session.
template <class Public>
Result<std::uint32_t> handle_in(const Session& session, Public* object, std::string_view what) {
    if (object == nullptr) return refusal(EINVAL, concat("it needs a ", what));
    RDMX_TRY(own(object).session->check());
    if (own(object).session.get() != &session) return refusal(EINVAL, concat("the ", what, " is of another context"));
    return own(object).handle;
}

/// Destroys an object that has no events.
template <class Command, class Public>
int destroy_plain(std::string_view function, Public* object) {
    return errno_call(function, [&]() -> Result<> {
        RDMX_TRY(own(object).session->template destroy<Command>({own(object).handle}));
        delete &own(object);
        return {};
    });
}

/// Frees a queue that the device has destroyed, once no event can lead to it.
template <class Queue>
void free_queue(std::string_view function, Queue& queue) {
    std::unique_ptr<Queue> owned(&queue);
    if (queue.session->inherited()) {
        static_cast<void>(owned.release());
        return;
    }
    queue.session->async_events.drain();
    if (queue.events.settle(function)) retire(std::move(owned));
}

/// A number that a program has asked for, under the name that it knows, with the most that the device allows.
struct Bound {
    std::string_view name;
    std::uint64_t asked;
    std::uint64_t most;
};
/// The device itself gives only an errno.
inline Result<> check_bounds(std::initializer_list<Bound> bounds) {
    for (const auto& [name, asked, most] : bounds) {
        if (asked > most) return refusal(EINVAL, concat(name, " is ", asked, ", and rdmx0 allows ", most));
    }
    return {};
}

/// Fails, with a warning, for a route that is of another transport.
Result<> check_route(const Session& session, const ibv_ah_attr& route);
/// The options that ibv_set_ece() noted take effect, as far as the device has them.
void apply_ece(QueuePair& queue_pair) noexcept;

// Each fills in its part of a context's function table.
void add_query_functions(verbs_context& table) noexcept;
void add_domain_functions(verbs_context& table) noexcept;
void add_memory_functions(verbs_context& table) noexcept;
void add_completion_functions(verbs_context& table) noexcept;
void add_shared_queue_functions(verbs_context& table) noexcept;
void add_queue_pair_functions(verbs_context& table) noexcept;
void add_posting_functions(verbs_context& table) noexcept;

}  // namespace rdmx::compat::ibverbs
