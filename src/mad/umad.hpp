#pragma once

#include <optional>

#include <rdmx/mad/agent.hpp>

#include "abi/device_file.hpp"

/// The kernel's `umad` file: each write or read is a header with the peer, then one datagram.
namespace rdmx::mad {

/// An agent as a file knows it. It is two, since one that can send in segments cannot send in the classes that have
/// none. Closing the file unregisters them.
struct Registration {
    std::uint32_t plain = 0;
    std::uint32_t segmenting = 0;
    std::uint32_t queue_pair = 1;
};

Result<Registration> register_agent(abi::DeviceFile& file, const AgentOptions& options);
Result<> write_datagram(abi::DeviceFile& file, const Registration& agent, const Peer& peer, const Header& header,
                        std::span<const std::byte> data, const SendOptions& options);
Result<std::optional<Message>> read_datagram(abi::DeviceFile& file, std::uint8_t port);

}  // namespace rdmx::mad
