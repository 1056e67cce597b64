#pragma once

#include <rdma/ib_user_verbs.h>

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include <rdmx/testing/mock_traffic.hpp>
#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/completion_queue.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "base/event_queue.hpp"
#include "testing/mock/adapter.hpp"
#include "testing/mock/ring.hpp"

namespace rdmx::testing::mock {

/// One record of an asynchronous or a completion event file.
struct EventRecord {
    const void* source = nullptr;  ///< The queue that it is about, whose destruction drops it.
    std::vector<std::byte> bytes;
};
using EventRecords = EventQueue<EventRecord>;

struct KernelRegion {
    std::uint32_t domain = 0;
    std::uint32_t key = 0;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    bool writable = false;
};

struct KernelAddressHandle {
    std::uint32_t domain = 0;
    Route route{};
};

struct KernelCompletionQueue {
    Ring ring;
    std::uint64_t user_handle = 0;
    std::shared_ptr<EventRecords> channel{};
    std::optional<NotifyOn> armed{};
};

struct KernelSharedQueue {
    Ring ring;
    std::uint64_t user_handle = 0;
    std::uint32_t domain = 0;
    std::uint32_t slices = 0;
    std::uint32_t limit = 0;
};

struct KernelQueuePair {
    /// Where its messages find their receives.
    [[nodiscard]] const Ring& receives() const noexcept { return shared != nullptr ? shared->ring : receive_ring; }

    Ring send_ring;
    Ring receive_ring;  ///< It stays empty if there is a shared queue.
    KernelSharedQueue* shared = nullptr;
    std::uint64_t user_handle = 0;
    std::uint32_t domain = 0;
    std::uint32_t send_completions = 0;
    std::uint32_t receive_completions = 0;
    QueuePairType type = QueuePairType::reliable;
    std::uint32_t number = 0;
    QueuePairState state = QueuePairState::reset;
    /// Held apart because it ends in a flexible array.
    std::unique_ptr<ib_uverbs_query_qp_resp> attributes = std::make_unique<ib_uverbs_query_qp_resp>();
    std::vector<PostedRequest> sent{};
    std::size_t completed = 0;       ///< Of `sent`; the others are the oldest entries of the send ring.
    bool told_last_receive = false;  ///< Since it was last reset.
};

/// What belongs to one open verbs file. The maps are by handle.
struct Session {
    explicit Session(std::shared_ptr<const Adapter> device) noexcept : adapter(std::move(device)) {}

    void raise(AsyncEventKind kind, std::uint64_t element, const void* source = nullptr);
    void add_completion(std::uint32_t queue, const ib_uverbs_wc& completion, bool solicited = false);
    void add_completion(const KernelQueuePair& queue_pair, const MockCompletion& completion);

    /// Takes note of the new entries of the send ring.
    void fetch_sends(KernelQueuePair& queue_pair);
    /// These end the oldest request, which must exist.
    void finish_send(KernelQueuePair& queue_pair, const MockOutcome& outcome);
    void finish_receive(KernelQueuePair& queue_pair, const MockOutcome& outcome);
    /// Enters the error state.
    void flush(KernelQueuePair& queue_pair);
    /// MODIFY_QP; returns 0 or an errno.
    int modify(KernelQueuePair& queue_pair, const ib_uverbs_modify_qp& change);

    [[nodiscard]] std::size_t object_count() const noexcept {
        return domains.size() + regions.size() + address_handles.size() + completion_queues.size() +
               shared_queues.size() + queue_pairs.size();
    }

    std::shared_ptr<const Adapter> adapter;
    std::shared_ptr<EventRecords> async_events;              ///< Null before GET_CONTEXT.
    std::map<int, std::shared_ptr<EventRecords>> unadopted;  ///< By descriptor, as is the next.
    std::map<int, std::weak_ptr<EventRecords>> channels;
    std::uint32_t next_handle = 0;
    std::map<std::uint32_t, std::monostate> domains;
    std::map<std::uint32_t, KernelRegion> regions;
    std::map<std::uint32_t, KernelAddressHandle> address_handles;
    std::map<std::uint32_t, KernelCompletionQueue> completion_queues;
    std::map<std::uint32_t, KernelSharedQueue> shared_queues;
    std::map<std::uint32_t, KernelQueuePair> queue_pairs;
};

/// Counted from the oldest that waits.
PostedRequest posted_receive(const KernelQueuePair& queue_pair, std::uint32_t position);

/// What a send entry calls an address handle; 0 would mean that the kernel is too old to number them.
constexpr std::uint32_t address_handle_number(std::uint32_t handle) noexcept { return handle + 1; }

/// Null if the key is absent.
template <class Map>
auto* find(Map& map, const typename Map::key_type& key) {
    const auto found = map.find(key);
    return found == map.end() ? nullptr : &found->second;
}

}  // namespace rdmx::testing::mock
