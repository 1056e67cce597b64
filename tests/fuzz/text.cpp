// What users type, and the fixed encodings that peers send each other.

#include <sys/socket.h>

#include <cstdlib>
#include <tuple>

#include <rdmx/base/address.hpp>
#include <rdmx/cm/path_record.hpp>
#include <rdmx/verbs/endpoint.hpp>
#include <rdmx/verbs/slice.hpp>

#include "base/host_port.hpp"
#include "embedded/faults/plan.hpp"
#include "fuzz/targets.hpp"
#include "verbs/settings.hpp"

namespace rdmx::fuzz {
namespace {

auto shown(const Address& one) {
    return std::tuple(one.family(), one.gid(), one.port(), one.scope(), one.service_id(), one.pkey());
}

void require_round_trip(const Address& address) {
    const std::string text = address.to_string();
    require_one_line(text);
    const Result<Address> again = Address::parse(text);
    require(again && shown(*again) == shown(address), text + " reads back as the same address");
    require(Address::from_sockaddr(address.as_sockaddr(), address.sockaddr_size()).value() == address,
            text + " is the same as its socket address");
}

template <class T>
void require_stable_encoding(std::span<const std::byte> bytes) {
    const Result<T> decoded = T::decode(bytes.first(std::min(bytes.size(), T::encoded_size)));
    if (!ok(decoded)) return;
    const Result<std::array<std::byte, T::encoded_size>> encoded = decoded->encode();
    require(ok(encoded) && T::decode(*encoded).value() == *decoded, "what was decoded survives being encoded");
}

}  // namespace

void addresses(Input input) {
    const std::span<const std::byte> bytes = input.bytes();
    if (const auto address = Address::parse(as_text(bytes)); ok(address)) require_round_trip(*address);
    if (const auto gid = Gid::parse(as_text(bytes)); ok(gid)) {
        require(Gid::parse(gid->to_string()).value() == *gid, "a GID reads back the same");
    }
    if (const auto split = split_host_port(as_text(bytes)); ok(split)) {
        require(as_text(bytes).find(split->host) != std::string_view::npos, "the host is part of the text");
    }
    const auto raw = Address::from_sockaddr(reinterpret_cast<const sockaddr*>(bytes.data()), bytes.size());
    if (ok(raw)) require_round_trip(*raw);
    require_stable_encoding<Endpoint>(bytes);
    require_stable_encoding<RemoteBuffer>(bytes);
    require_stable_encoding<PathRecord>(bytes);
}

void settings(Input input) {
    const std::string_view text = as_text(input.bytes());
    // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs.
    for (const char* variable : {"RDMX_BACKEND", "RDMX_VERBS", "RDMX_LOG", "RDMX_FABRIC"}) {
        setenv(variable, std::string(text).c_str(), 1);
        ok(resolve_settings({}));
        ok(resolve_fabric({}));
        unsetenv(variable);
    }
    // NOLINTEND(concurrency-mt-unsafe)
    if (const auto fabric = resolve_fabric({.fabric = text}); ok(fabric)) {
        require(!fabric->empty() && fabric->find_first_of(std::string_view("/ \n\0", 4)) == std::string::npos,
                "a fabric's name is one part of a socket's");
    }
    embedded::FaultPlan plan;
    if (!ok(embedded::parse_faults("read RDMX_FAULTS", text, plan))) return;
    for (const embedded::FaultRule& rule : plan.rules) {
        require(ok(embedded::check_rule(rule)) && rule.chance >= 0 && rule.chance <= 1,
                "a rule that was read is sound");
        require_one_line(embedded::describe(rule));
    }
}

}  // namespace rdmx::fuzz
