#pragma once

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
#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "base/mapping.hpp"

/// What a driver must supply. The verbs layer above it checks arguments, words the errors, orders destruction (children
/// first), holds off pthread_cancel on the control path, and never calls in after a fork or a removal. So a provider
/// only does the work, and reports the errno. Control calls come from any thread, but one at a time for each object.
namespace rdmx::provider {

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

class MemoryRegion : public Object {
public:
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

    Entry<detail::Poll> poll;
    std::uint32_t capacity = 0;
};

/// Posting fails with ENOMEM for a full queue and EINVAL for too many slices or inline bytes. Only requests that suit
/// the type, the state and the device's capabilities arrive.
class QueuePair : public Object {
public:
    virtual Result<> modify(const QueuePairAttributes& attributes) = 0;
    /// Every field that the device reports.
    virtual Result<QueuePairAttributes> query() = 0;

    Entry<detail::PostSend> post_send;
    Entry<detail::PostReceive> post_receive;
    std::uint32_t number = 0;
    QueuePairType type = QueuePairType::reliable;
    QueuePairCapacity capacity;
};

struct QueuePairRequest {
    ProtectionDomain* domain = nullptr;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
    QueuePairType type = QueuePairType::reliable;
    QueuePairCapacity capacity{};
};

struct RawAsyncEvent {
    AsyncEventKind kind = AsyncEventKind::device_fatal;
    std::uint64_t element = 0;  ///< A queue's token or a port's number, as the kind says.
};

template <class T>
using Created = Result<std::unique_ptr<T>>;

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
        virtual Created<QueuePair> adopt_queue_pair(void* native, const QueuePairRequest& parents) = 0;
    };
    [[nodiscard]] virtual Native* native() noexcept { return nullptr; }

    DeviceLimits limits;
    DeviceCapabilities capabilities;
};

}  // namespace rdmx::provider
