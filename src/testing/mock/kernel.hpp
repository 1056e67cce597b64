#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <rdmx/testing/mock.hpp>

#include "discovery/platform.hpp"
#include "testing/mock/cm_objects.hpp"
#include "testing/mock/script.hpp"
#include "testing/mock/verbs_objects.hpp"

namespace rdmx {
class ContextImpl;
}

namespace rdmx::testing::mock {

/// All that a mock knows. Unless it says otherwise, every function in this folder needs `mutex` held.
struct Kernel {
    /// Needs no lock. Throws for a faulty description.
    explicit Kernel(const MockOptions& options);

    void plug(const MockDevice& device);
    void unplug(std::string_view name, Removal removal);

    /// The queue pair with that number, or two nulls.
    std::pair<Session*, KernelQueuePair*> find_queue_pair(std::uint32_t number);

    std::mutex mutex;
    const ContextImpl* context = nullptr;  ///< Only compared, to tell the handles of another mock from its own.
    Script script;
    std::vector<RecordedCommand> record;
    std::uint64_t system_calls = 0;

    bool device_indexes;
    Signal devices_changed;
    bool unseen_change = false;
    std::uint32_t adapters_added = 0;
    std::vector<std::shared_ptr<Adapter>> adapters;

    std::vector<Channel*> channels;
    std::map<std::uint32_t, KernelId> ids;
    std::map<std::uint32_t, KernelGroup> groups;
    std::uint16_t next_port = 32768;

    std::vector<Session*> sessions;
    std::uint32_t next_queue_pair = 17;
    std::uint32_t next_key = 0x100;
};

/// The platform whose files lead to `kernel`. Needs no lock.
std::shared_ptr<discovery::Platform> make_platform(std::shared_ptr<Kernel> kernel);

// The connection manager. The functions that run a command return 0 or an errno.

Command identify_cm_command(std::span<const std::byte> bytes) noexcept;
int run_cm_command(Kernel& kernel, Channel& channel, Call& call);
int bind_id(Kernel& kernel, KernelId& id, const Address& address);
int resolve_id(Kernel& kernel, KernelId& id, const Address& source, const Address& peer, Command command);
int run_query(const Kernel& kernel, const KernelId& id, Call& call);
int run_query_route(const Kernel& kernel, const KernelId& id, Call& call);
int run_init_qp_attr(const KernelId& id, Call& call);
int run_connect(Kernel& kernel, KernelId& id, Call& call);
int run_accept(Kernel& kernel, KernelId& id, Call& call);
int run_reject(KernelId& id, const Call& call);
int run_disconnect(Kernel& kernel, KernelId& id);
int run_notify(Kernel& kernel, KernelId& id, const Call& call);
/// With its groups, its unread events, and the ids of its unread requests.
void destroy_id(Kernel& kernel, std::uint32_t number);

/// Throws if the event cannot be encoded.
void check_event(const MockEvent& event);
/// Queues the event, and changes the id as the kernel would have before raising it.
void raise_event(Kernel& kernel, KernelId& id, const MockEvent& event, std::optional<std::uint32_t> group = {});
/// Raises `usual`, if there is one, unless the script has another sequel for the command.
void follow(Kernel& kernel, KernelId& id, Command command, const std::optional<MockEvent>& usual,
            std::optional<std::uint32_t> group = {});
/// What the id's transport makes of the peer's answer.
MockEvent acceptance(const KernelId& id, const MockPeer& peer);
MockEvent rejection(const KernelId& id, std::span<const std::byte> private_data);

// Verbs.

Command identify_verbs_command(std::span<const std::byte> bytes) noexcept;
int run_verbs_command(Kernel& kernel, Session& session, Call& call);
int run_query_device(const Adapter& adapter, Call& call);
int run_query_port(const Adapter& adapter, Call& call);
Result<Mapping> map_ring(Session& session, std::uint64_t offset, std::size_t size);

}  // namespace rdmx::testing::mock
