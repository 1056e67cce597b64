#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <rdmx/cm/path_record.hpp>
#include <rdmx/mad/agent.hpp>

namespace rdmx::mad {

/// A PathRecord query for the subnet administrator (SA). Only the fields that are set narrow the answer.
struct PathQuery {
    Gid destination{};
    std::optional<Gid> source{};  ///< By default, the port's own.
    std::optional<std::uint16_t> pkey{};
    std::optional<std::uint64_t> service_id{};
    std::uint8_t max_paths = 1;  ///< 1 to 127.
    std::uint8_t port = 1;
    /// Where to send the query. By default it goes to the subnet manager's port in the default partition, with a GRH if
    /// the local port requires one. RoCE has no subnet manager or administrator, so there this must be set.
    std::optional<Peer> administrator{};
};

/// Asks for the reversible paths to a port, of which there may be none, and waits for at most three seconds. A busy
/// administrator gives an error that is Error::retryable().
RDMX_API Result<std::vector<PathRecord>> query_paths(const Device& device, const PathQuery& query,
                                                     const Wait& wait = {});

/// The non-blocking form of query_paths(). `agent` must be on the query's port; give the response to decode_paths().
RDMX_API Result<> send_path_query(Agent& agent, const PathQuery& query, std::uint32_t transaction_id);
RDMX_API Result<std::vector<PathRecord>> decode_paths(const Message& response);

}  // namespace rdmx::mad
