#pragma once

#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <rdmx/base/result.hpp>
#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/completion_queue.hpp>
#include <rdmx/verbs/detail/data_path.hpp>
#include <rdmx/verbs/device_attributes.hpp>
#include <rdmx/verbs/ece.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "verbs/wire.hpp"

/// What a driver must supply. The verbs layer above it checks arguments, words the errors, orders destruction (children
/// first), holds off pthread_cancel on the control path, and never calls in after a fork or a removal. So a provider
/// only does the work, and reports the errno. Control calls come from any thread, but one at a time for each object.
namespace rdmx::provider {

/// The answer of every optional call that a provider leaves out.
inline Error unsupported() { return errno_error("call the device's provider", EOPNOTSUPP); }

class Object {
public:
    Object() = default;
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;
    /// Releases the process's side (mappings, descriptors, memory), whether or not destroy() succeeded.
    virtual ~Object() = default;

    /// Releases the device's side. It is called before the destructor, and may be called again after a failure.
    virtual Result<> destroy() = 0;
    /// The libibverbs object, or null.
    [[nodiscard]] virtual void* native() const noexcept { return nullptr; }
    /// What names a queue in events. No event with this token is read after destroy() has returned.
    [[nodiscard]] virtual std::uint64_t token() const noexcept { return 0; }
};

/// A data-path function with its first argument.
template <class Function>
struct Entry {
    Function call = nullptr;
    void* queue = nullptr;
};

class ProtectionDomain : public Object {};

class XrcDomain : public Object {};

class MemoryRegion : public Object {
public:
    /// Null and unset mean no change. Errc::not_supported has the caller register anew instead.
    virtual Result<> reregister(ProtectionDomain* /*domain*/, std::optional<std::span<std::byte>> /*memory*/,
                                std::optional<Access> /*access*/) {
        return unsupported();
    }

    std::span<std::byte> bytes;
    std::uint32_t local_key = 0;
    std::uint32_t remote_key = 0;
};

class AddressHandle : public Object {
public:
    void* address = nullptr;  ///< For RawSend::Datagram::address_handle; never null.
};

class CompletionChannel : public Object {
public:
    [[nodiscard]] virtual int fd() const noexcept = 0;
    /// The token of the next queue that has notified, without blocking.
    virtual Result<std::optional<std::uint64_t>> read() = 0;
};

class CompletionQueue : public Object {
public:
    virtual Result<> arm(NotifyOn what) = 0;
    /// Updates `capacity`, and leaves `poll` as it is.
    virtual Result<> resize(std::uint32_t /*capacity*/) { return unsupported(); }

    Entry<detail::Poll> poll;
    std::uint32_t capacity = 0;
};

/// Posting fails as it does on a QueuePair.
class SharedReceiveQueue : public Object {
public:
    virtual Result<> arm(std::uint32_t limit) = 0;
    virtual Result<std::uint32_t> query_limit() = 0;
    /// Updates `depth`, and leaves `post` as it is.
    virtual Result<> resize(std::uint32_t /*depth*/) { return unsupported(); }

    Entry<detail::PostReceive> post;
    std::uint32_t depth = 0;
    std::uint32_t slices = 0;
    std::optional<std::uint32_t> number;  ///< With XRC.
};

struct SharedReceiveQueueRequest {
    ProtectionDomain* domain = nullptr;
    std::uint32_t depth = 0;
    std::uint32_t slices = 0;
    XrcDomain* xrc_domain = nullptr;
    CompletionQueue* completions = nullptr;  ///< With XRC.
};

/// What becomes of a request that is posted in the error state. A provider may also refuse it, with any errno.
enum class LateRequests : std::uint8_t {
    flushed,
    receives_wait,  ///< A receive is flushed only by another move to the error state.
    lost,
};

/// Posting fails with ENOMEM for a full queue and EINVAL for too many slices or inline bytes. Only requests that suit
/// the type, the state and the device's capabilities arrive.
class QueuePair : public Object {
public:
    Result<> modify(const QueuePairAttributes& attributes) { return apply(wire::encode(attributes)); }
    virtual Result<> apply(const wire::Change& change) = 0;
    /// Makes as many of the first changes as it can in one system call, and returns their number; apply() is called
    /// for the rest. They move the queue pair to states from `reset` to `ready_to_send`, and no send is posted.
    virtual std::size_t apply_together(std::span<const wire::Change> /*changes*/) { return 0; }
    /// Every field that the device reports.
    virtual Result<QueuePairAttributes> query() = 0;
    /// Updates `capacity`, and leaves the two entries as they are.
    virtual Result<> resize(std::uint32_t /*send_depth*/, std::uint32_t /*receive_depth*/) { return unsupported(); }
    virtual Result<> attach(const Gid& /*group*/, std::uint16_t /*lid*/) { return unsupported(); }
    virtual Result<> detach(const Gid& /*group*/, std::uint16_t /*lid*/) { return unsupported(); }
    virtual Result<Ece> query_ece() { return unsupported(); }
    virtual Result<Ece> set_ece(const Ece& /*ece*/) { return unsupported(); }
    /// Whether an unanswered request has reached a peer that lives. Only a device inside the peer's process can know.
    virtual bool awaits_living_peer() { return false; }

    Entry<detail::PostSend> post_send;
    Entry<detail::PostReceive> post_receive;
    std::uint32_t number = 0;
    QueuePairType type = QueuePairType::reliable;
    QueuePairCapacity capacity;
    LateRequests late_requests = LateRequests::flushed;
};

struct QueuePairRequest {
    ProtectionDomain* domain = nullptr;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
    QueuePairType type = QueuePairType::reliable;
    QueuePairCapacity capacity{};
    SharedReceiveQueue* shared_receive_queue = nullptr;
};

/// The values are the kernel's.
enum class WindowType : std::uint8_t { domain = 1, connection = 2 };

class MemoryWindow : public Object {
public:
    /// Completes `request`, which lacks the window, the region and the key, and posts it. Returns as posting does, and
    /// leaves the new key in `key`.
    virtual int bind(QueuePair& queue_pair, MemoryRegion& region, detail::RawSend& request) = 0;

    std::uint32_t key = 0;

protected:
    /// Only the low byte of a key is the caller's to choose.
    [[nodiscard]] std::uint32_t next_key() const noexcept { return (key & ~0xffU) | ((key + 1) & 0xffU); }
};

struct RawAsyncEvent {
    AsyncEventKind kind = AsyncEventKind::device_fatal;
    std::uint64_t element = 0;  ///< A queue's token or a port's number, as the kind says.
};

template <class T>
using Created = Result<std::unique_ptr<T>>;

/// Where drivers differ in what they tell the connection manager on iWARP.
struct HandshakeQuirks {
    /// The TCP connection is made inside CONNECT, which a closed port fails. Otherwise that arrives later, as a reset.
    bool connects_in_command = false;
    /// The driver fits the read depths to the peer's itself, and ESTABLISHED reports each in the other's place.
    bool swaps_established_depths = false;
    /// The same, but it reports each in its own place.
    bool reports_established_depths = false;
    /// A message that comes right after the handshake can fail the peer's connect with EINVAL, or lie unread.
    bool fragile_first_message = false;
};

/// An open device; destroying it closes it.
class Device {
public:
    Device() = default;
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    virtual ~Device() = default;

    virtual Result<PortInfo> query_port(std::uint8_t port) = 0;
    /// Errc::not_supported sends the caller to Platform::gids().
    virtual Result<std::vector<GidEntry>> query_gids(std::uint8_t port) = 0;

    /// Memory for ProtectionDomain::allocate(), which is registered next. It must stay valid after the device is
    /// closed.
    virtual Result<Mapping> allocate(std::size_t size) { return Mapping::anonymous(size); }

    virtual Created<ProtectionDomain> create_protection_domain() = 0;
    virtual Created<MemoryRegion> register_memory(ProtectionDomain& domain, std::span<std::byte> memory,
                                                  Access access) = 0;
    virtual Created<AddressHandle> create_address_handle(ProtectionDomain& domain, const Route& route) = 0;
    virtual Created<CompletionChannel> create_completion_channel() = 0;
    virtual Created<CompletionQueue> create_completion_queue(std::uint32_t capacity, CompletionChannel* channel,
                                                             std::uint32_t vector) = 0;
    /// In the reset state, signalling only the requests that ask.
    virtual Created<QueuePair> create_queue_pair(const QueuePairRequest& request) = 0;

    // These are called only if `capabilities` has them.
    virtual Created<SharedReceiveQueue> create_shared_receive_queue(const SharedReceiveQueueRequest& /*request*/) {
        return unsupported();
    }
    virtual Created<MemoryWindow> create_window(ProtectionDomain& /*domain*/, WindowType /*type*/) {
        return unsupported();
    }
    /// The region's bytes are `addresses`, which is where the part at `offset` appears to the device.
    virtual Created<MemoryRegion> register_dma_buffer(ProtectionDomain& /*domain*/, int /*fd*/,
                                                      std::uint64_t /*offset*/, std::span<std::byte> /*addresses*/,
                                                      Access /*access*/) {
        return unsupported();
    }
    /// `fd` is -1 for a domain that is not shared; `flags` are O_CREAT and O_EXCL.
    virtual Created<XrcDomain> open_xrc_domain(int /*fd*/, int /*flags*/) { return unsupported(); }
    /// A new target, or the one with that number. Nothing is ever posted to it.
    virtual Created<QueuePair> open_xrc_target(XrcDomain& /*domain*/, std::optional<std::uint32_t> /*number*/) {
        return unsupported();
    }

    [[nodiscard]] virtual int async_fd() const noexcept = 0;
    /// Without blocking; nothing is left to acknowledge.
    virtual Result<std::optional<RawAsyncEvent>> read_async_event() = 0;

    /// The libibverbs side, which only that provider has.
    class Native {
    public:
        Native() = default;
        Native(const Native&) = delete;
        Native& operator=(const Native&) = delete;
        virtual ~Native() = default;

        [[nodiscard]] virtual void* context() const noexcept = 0;
        /// Each fails with Errc::invalid_argument if the object was made from other parents than these.
        virtual Created<ProtectionDomain> adopt_protection_domain(void* native) = 0;
        virtual Created<CompletionQueue> adopt_completion_queue(void* native) = 0;
        virtual Created<MemoryRegion> adopt_memory_region(void* native, ProtectionDomain& domain) = 0;
        virtual Created<SharedReceiveQueue> adopt_shared_receive_queue(void* native, ProtectionDomain& domain) = 0;
        virtual Created<QueuePair> adopt_queue_pair(void* native, const QueuePairRequest& parents) = 0;
    };
    [[nodiscard]] virtual Native* native() noexcept { return nullptr; }

    DeviceLimits limits;
    DeviceCapabilities capabilities;
    HandshakeQuirks handshake_quirks;
};

}  // namespace rdmx::provider
