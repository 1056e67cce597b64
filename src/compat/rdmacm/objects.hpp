#pragma once

#include <rdma/rdma_cma.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cm/location.hpp"
#include "compat/common/acknowledgements.hpp"
#include "compat/common/blocking_reader.hpp"
#include "compat/rdmacm/devices.hpp"

/// What stands behind the program's pointers. Locks, outermost first: a channel's reader, then an id.
namespace rdmx::compat::rdmacm {

/// An `rdma_cm` file. The program's descriptor says whether to block, so an ordinary channel shows it an epoll set and
/// keeps the file non-blocking. A synchronous id's channel shows the file itself, which is one descriptor, as in
/// librdmacm. That is polled before each read, under the reader's lock, which all that can take events away holds too.
struct Channel : rdma_event_channel, std::enable_shared_from_this<Channel> {
    static Result<std::shared_ptr<Channel>> create(bool synchronous);

    ContextImpl* owner = nullptr;
    std::shared_ptr<abi::DeviceFile> file;  ///< Null once the channel has been destroyed, which its ids outlive.
    std::optional<Epoll> epoll;
    BlockingReader reader;
    std::shared_ptr<Channel> self;  ///< The program's reference, which a synchronous id's channel does not have.
};

/// The events of rdma-core 60, which older headers lack.
enum NewerEvent : std::uint32_t { addrinfo_resolved = 16, addrinfo_error, user_event, internal_event };

/// An event's type, which may be beyond the range of the header's enumeration.
inline std::uint32_t number_of(const rdma_cm_event& event) noexcept {
    std::uint32_t number = 0;
    std::memcpy(&number, &event.event, sizeof number);
    return number;
}

using AddressInfo = std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)>;

/// Its uid is its address.
struct Id : rdma_cm_id, std::enable_shared_from_this<Id> {
    struct Group {
        Address address;
        std::uint32_t number = 0;
        void* context = nullptr;
        bool send_only = false;
        std::optional<ibv_ah_attr> attached{};
    };

    Id() noexcept : rdma_cm_id{} {}
    Id(const Id&) = delete;
    Id& operator=(const Id&) = delete;
    ~Id() {
        if (raw) raw->destroy();
    }

    [[nodiscard]] std::uint64_t uid() const noexcept { return reinterpret_cast<std::uintptr_t>(this); }
    [[nodiscard]] bool is_datagram() const noexcept {
        return ps == RDMA_PS_IB ? qp_type == IBV_QPT_UD : ps != RDMA_PS_TCP;
    }

    ContextImpl* owner = nullptr;
    Acknowledgements events;
    std::shared_ptr<Id> self;  ///< The program's reference.

    std::mutex mutex;  ///< Guards the rest.
    std::optional<abi::cm::RawId> raw;
    bool destroyed = false;  ///< The program sees no more of its events.
    std::shared_ptr<Channel> home;
    std::shared_ptr<abi::DeviceFile> file;
    bool listening = false;
    /// A listener's unread requests move with it, but their ids stay with the file that they came to.
    std::vector<std::shared_ptr<abi::DeviceFile>> former_files;
    cm::PrivateDataLimits private_data_limits;
    bool synchronous = false;
    Adapter* adapter = nullptr;
    std::vector<ibv_sa_path_rec> paths;
    std::vector<Group> groups;
    cm::ReadDepths offered;  ///< By the peer's request.
    Ece local_ece;
    Ece remote_ece;
    bool failed_to_connect = false;
    ibv_qp* watched_qp = nullptr;  ///< The one that `qp_lifetime` is of.
    std::weak_ptr<const void> qp_lifetime;
    std::optional<ibv_qp_init_attr> request_qp;         ///< What rdma_get_request() makes for each request.
    std::vector<std::byte> connect_prefix;              ///< `ai_connect`, which goes before the private data.
    AddressInfo looked_up{nullptr, rdma_freeaddrinfo};  ///< By rdma_resolve_addrinfo(), from the system's resolver.
};

struct Event : rdma_cm_event {
    Event() noexcept : rdma_cm_event{} {}

    std::vector<std::byte> private_data;
    std::shared_ptr<Id> debtor;  ///< Whose destruction waits for it: for a request, the listener.
};

inline Channel& own(rdma_event_channel* channel) noexcept { return *static_cast<Channel*>(channel); }
inline Id& own(rdma_cm_id* id) noexcept { return *static_cast<Id*>(id); }

/// Runs `body` under the id's lock. An event that is still out keeps the struct of an id that has been destroyed.
template <class Body>
Result<> with_any_id(rdma_cm_id* id, Body body) {
    if (id == nullptr) return refusal(EINVAL, "it needs an id");
    if (own(id).owner->inherited()) return inherited_error("use an id");
    const NoCancel no_cancel;
    const std::lock_guard lock(own(id).mutex);
    return body(own(id));
}

/// The same for an id that the kernel still has. That gives a destroyed id's number to the next at once.
template <class Body>
Result<> with_id(rdma_cm_id* id, Body body) {
    return with_any_id(id, [&](Id& state) -> Result<> {
        if (!state.raw) return refusal(EINVAL, "the id has been destroyed");
        return body(state);
    });
}

/// The same, at a moment when no event is being read from its channel.
template <class Body>
Result<> between_events(rdma_cm_id* id, Body body) {
    std::shared_ptr<Channel> home;
    RDMX_TRY(with_id(id, [&](Id& state) {
        home = state.home;
        return Result<>();
    }));
    const auto quiet = home->reader.lock();
    return with_id(id, body);
}

// ids.cpp
/// Makes a synchronous id if `channel` is null.
Result<rdma_cm_id*> create_id(rdma_event_channel* channel, void* context, rdma_port_space space, ibv_qp_type type);
/// Moves it to a channel of its own. Needs its lock, or that nobody else knows it yet.
Result<> make_synchronous(Id& id);

// events.cpp
/// Waits for a synchronous id's next event, which needs no acknowledgement. Needs no lock.
Result<std::unique_ptr<Event>> next_own_event(Id& id);
/// Keeps that event in `id.event`, and fails if it says so.
Result<> await_answer(Id& id);
Result<> outcome_of(const rdma_cm_event& event);

// addresses.cpp; these need the id's lock.
Result<Address> read_address(const sockaddr* address);
/// Brings the public addresses up to date, and opens the device if the id has one now.
Result<> update_addresses(Id& id);
Result<> update_paths(Id& id);

// queues.cpp; these need the id's lock.
/// `id.qp`, unless it is known that the program has destroyed that behind our back.
ibv_qp* live_qp(Id& id) noexcept;
/// From init to ready-to-send. A depth that is unset is the peer's offer.
Result<> start_qp(Id& id, std::optional<cm::ReadDepths> depths);
/// Does nothing without a queue pair.
Result<> move_qp(Id& id, ibv_qp_state state);

// multicast.cpp; these need the id's lock.
Result<> attach_group(Id& id, Id::Group& group, const ibv_ah_attr& destination);
void detach_group(Id& id, Id::Group& group);

/// with_id() for a call that an event answers. A synchronous id then waits for that, unless `body` clears its second
/// argument.
template <class Body>
Result<> with_id_until_answered(rdma_cm_id* id, Body body) {
    bool waits = false;
    RDMX_TRY(with_id(id, [&](Id& state) {
        waits = state.synchronous;
        return body(state, waits);
    }));
    return waits ? await_answer(own(id)) : Result<>();
}

}  // namespace rdmx::compat::rdmacm
