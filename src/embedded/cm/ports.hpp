#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <rdmx/base/address.hpp>

#include "embedded/fabric/fabric.hpp"

namespace rdmx::embedded {

/// `gid` with the port of `model`; and if that is an InfiniBand address, as one, with its service id.
Address address_like(const Address& model, const Gid& gid, std::uint32_t scope) noexcept;

/// An id's hold on a port.
struct Claim {
    std::uint16_t space = 0;
    Address address{};
    bool shared = false;       ///< REUSEADDR, which listening ends.
    bool one_family = false;   ///< AFONLY.
    bool listening = false;    ///< Known only within its node.
    bool chosen = false;       ///< The device picked the port.
    std::uint32_t holder = 0;  ///< The id's number; or for another node's claim, the node's.
    int publication = -1;

    /// Whether a request for `destination` is for this claim.
    [[nodiscard]] bool serves(const Address& destination) const noexcept;
};

/// The fabric's ports. A claim is published as the name of a socket, which says all about it: so nobody has to answer
/// questions, a frozen process delays no other, and a dead one's ports are free. The names are read only
/// where the Directory shows more than one node at a port.
class Ports {
public:
    Ports(Fabric& fabric, const Settings& settings) noexcept : fabric_(fabric), settings_(settings) {}

    // These return 0 or an errno. A port of 0 is replaced. The claim must stay where it is until release().
    int bind(Claim& claim);
    /// For the source of a connection, which is not worth a descriptor.
    int bind_privately(Claim& claim);
    int listen(Claim& claim);
    void unpublish(Claim& claim) noexcept;
    void release(Claim& claim) noexcept;

    /// This node's listener for `destination`; or with `on_any_address`, for its port.
    [[nodiscard]] const Claim* listener(std::uint16_t space, const Address& destination,
                                        bool on_any_address = false) const noexcept;

    /// Whether any node has a claim on the port.
    [[nodiscard]] bool is_held(std::uint16_t space, std::uint16_t port) const;

    struct Location {
        std::uint32_t node = 0;
        bool remembered = false;  ///< It was so earlier, and has not been checked.
    };
    /// The node to ask for `destination`, which is this one if no other holds the port. It fails with
    /// EPROTONOSUPPORT if only a node with another transport does.
    Result<Location> locate(std::uint16_t space, const Address& destination);
    void forget(std::uint16_t space, const Address& destination);

private:
    using Key = std::pair<std::uint16_t, std::uint16_t>;
    using Destination = std::tuple<std::uint16_t, std::uint16_t, decltype(Gid::bytes)>;

    std::optional<std::uint16_t> unused_port(std::uint16_t space);
    Result<std::vector<std::uint32_t>> holders(const Rendezvous& rendezvous, std::uint16_t space,
                                               const Address& address) const;
    Result<std::vector<Claim>> claims_of_others(std::uint16_t space, std::uint16_t port) const;
    Result<> check_other_transports(std::uint16_t space, std::uint16_t port) const;
    int clash(const Claim& claim) const;
    int publish(Claim& claim);

    Fabric& fabric_;
    const Settings& settings_;
    std::multimap<Key, Claim*> claims_;
    std::map<Destination, std::uint32_t> located_;
    std::uint32_t own_ports_used_ = 0;
    std::uint32_t other_ports_used_ = 0;
};

}  // namespace rdmx::embedded
