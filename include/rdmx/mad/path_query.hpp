#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <rdmx/cm/path_record.hpp>
#include <rdmx/mad/agent.hpp>

namespace rdmx::mad {

/// What to ask the subnet administrator; only the fields that are set narrow the answer.
struct PathQuery {
    Gid destination{};
    std::optional<Gid> source{};  ///< By default, the port's own.
    std::optional<std::uint16_t> pkey{};
    std::optional<std::uint64_t> service_id{};
    std::uint8_t max_paths = 1;  ///< 1 to 127.
    std::uint8_t port = 1;
    /// By default, the port's subnet manager. RoCE has none.
    std::optional<Peer> administrator{};
};

/// Asks for the reversible paths to a port, of which there may be none, and waits for at most three seconds.
RDMX_API Result<std::vector<PathRecord>> query_paths(const Device& device, const PathQuery& query,
                                                     const Wait& wait = {});

/// The non-blocking form, on an agent of the query's port: give its response to decode_paths().
RDMX_API Result<> send_path_query(Agent& agent, const PathQuery& query, std::uint32_t transaction_id);
RDMX_API Result<std::vector<PathRecord>> decode_paths(const Message& response);

}  // namespace rdmx::mad
