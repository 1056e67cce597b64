#pragma once

#include <rdma/ib_user_verbs.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>

#include "abi/device_file.hpp"

// The kernel's <rdma/rdma_user_cm.h> does not compile beside librdmacm's header, which `compat` includes with this one.
struct rdma_ucm_query_addr_resp;

namespace rdmx::abi::cm {

/// The kernel's RDMA_OPTION_ID_*.
enum class IdOption : std::uint8_t { type_of_service, reuse_address, ipv6_only, ack_timeout };

/// What one end says of itself in a handshake.
struct Offer {
    std::uint32_t queue_pair = 0;
    std::uint32_t qkey = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t retry_count = 0;
    std::uint8_t receiver_not_ready_retry_count = 0;
    bool shared_receive_queue = false;
    bool flow_control = false;
    std::uint32_t ece_vendor = 0;
    std::uint32_t ece_options = 0;
};

struct Addresses {
    static Addresses decode(const rdma_ucm_query_addr_resp& reply);

    Address local{};
    Address peer{};
    std::uint8_t port = 0;  ///< 0 if the id has no device.
    std::optional<std::uint32_t> device_index{};
    std::uint64_t device_guid = 0;
};

/// A path record as the subnet administrator sends it.
using WirePath = std::array<std::byte, 64>;

struct Service {
    Address address{};
    std::string name{};
};

/// The thin wrapper of an id in the kernel: one function for each `rdma_cm` command, with no state, no lock and no
/// policy. Like a file descriptor it is only a name, so its owner calls destroy(), and keeps the file open until then.
class RawId {
public:
    static Result<RawId> create(DeviceFile& file, std::uint16_t port_space, std::uint8_t type, std::uint64_t uid);
    RawId(DeviceFile& file, std::uint32_t number) noexcept : file_(&file), number_(number) {}
    void destroy() const noexcept;
    Result<> migrate(DeviceFile& to);

    Result<> set_option(IdOption option, std::uint8_t value) const;
    Result<> set_path(const WirePath& path) const;
    Result<> bind(const Address& address) const;
    Result<> listen(std::uint32_t backlog) const;
    Result<> resolve_address(const Address& source, const Address& peer, std::uint32_t timeout_ms) const;
    Result<> resolve_route(std::uint32_t timeout_ms) const;
    /// Returns the number that the group's events carry.
    Result<std::uint32_t> join(const Address& group, bool send_only, std::uint64_t uid) const;
    Result<> leave(std::uint32_t group) const;

    Result<> connect(const Offer& offer, std::span<const std::byte> private_data) const;
    /// A request's id gets no events until this has given it a uid.
    Result<> accept(const Offer& offer, std::span<const std::byte> private_data, std::uint64_t uid) const;
    /// The connecting side's answer to the peer's accept.
    Result<> confirm() const;
    Result<> reject(std::span<const std::byte> private_data, std::uint8_t reason) const;
    Result<> notify_established() const;
    Result<> disconnect() const;

    /// These need Linux 6.18, and fail with EOPNOTSUPP before it.
    Result<> check_newest_commands() const;
    Result<> write_event(std::uint32_t event, std::int32_t status, std::uint64_t value) const;
    Result<> resolve_service(std::optional<std::uint64_t> id, std::string_view name) const;
    [[nodiscard]] Result<std::vector<Service>> services() const;

    [[nodiscard]] Result<Addresses> addresses() const;
    [[nodiscard]] Result<std::vector<WirePath>> paths() const;
    [[nodiscard]] Result<ib_uverbs_qp_attr> queue_pair_attributes(std::uint32_t state) const;
    [[nodiscard]] std::uint32_t number() const noexcept { return number_; }

private:
    /// These run a command about this id, whose number they fill in.
    template <class Command>
    Result<typename Command::Reply> ask(typename Command::Request&& request) const;
    template <class Command>
    Result<> tell(typename Command::Request&& request) const;

    DeviceFile* file_;
    std::uint32_t number_;
};

struct TakenEvent {
    std::uint64_t uid = 0;
    std::uint32_t subject = 0;  ///< The number of a request's new id, or of a multicast group.
    std::uint32_t number = 0;
    std::int32_t status = 0;
    std::uint64_t value = 0;  ///< Of an event that was written.
    Offer peer{};
    std::optional<ib_uverbs_ah_attr> route{};  ///< For a datagram id.
    std::vector<std::byte> private_data{};
};

/// GET_EVENT; unset if there is none. The event of a datagram id has other fields, so that is asked of its uid.
Result<std::optional<TakenEvent>> take_event(DeviceFile& file, bool (*is_datagram)(std::uint64_t uid));

}  // namespace rdmx::abi::cm
