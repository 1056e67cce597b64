#pragma once

#include <string_view>
#include <vector>

#include <rdmx/cm/events.hpp>

#include "abi/cm_commands.hpp"

/// What the fields of a kernel event mean.
namespace rdmx::cm {

std::vector<std::byte> private_data_of(const rdma_ucm_event_resp& raw, bool datagram);
PeerParameters peer_parameters_of(const rdma_ucm_event_resp& raw);
Destination destination_of(const rdma_ucm_ud_param& parameters);
RawEvent raw_event_of(const rdma_ucm_event_resp& raw, bool datagram);

/// The portable error for an event that ends a handshake, which each transport spells in its own way.
Error handshake_error(std::string_view operation, Stage stage, const rdma_ucm_event_resp& raw, bool datagram);

/// The same for the errno of an iWARP CONNECT.
Error connect_error(std::string_view operation, Stage stage, int number);

}  // namespace rdmx::cm
