// Names and rates. Scripts match these texts in programs' output, so they are part of the interface.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "private_versions.hpp"

namespace rdmx::compat::ibverbs {
namespace {

template <std::size_t Count>
const char* name_at(const std::array<const char*, Count>& names, int index) noexcept {
    return static_cast<std::size_t>(index) < Count ? names[static_cast<std::size_t>(index)] : "unknown";
}

struct Rate {
    int code;
    int multiple;  ///< Of 2.5 Gb/s; -1 if it has none.
    int megabits;
};

constexpr std::array<Rate, 23> rates{
    {{2, 1, 2500},     {3, 4, 10000},     {4, 12, 30000},    {5, 2, 5000},      {6, 8, 20000},     {7, 16, 40000},
     {8, 24, 60000},   {9, 32, 80000},    {10, 48, 120000},  {11, -1, 14062},   {12, -1, 56250},   {13, -1, 112500},
     {14, -1, 168750}, {15, -1, 25781},   {16, -1, 103125},  {17, -1, 206250},  {18, -1, 309375},  {19, 11, 28125},
     {20, 20, 53125},  {21, 160, 425000}, {22, 240, 637500}, {23, 320, 850000}, {24, 480, 1275000}}};

Rate find_rate(int value, int Rate::* by) noexcept {
    const auto* found = std::ranges::find(rates, value, by);
    return value > 0 && found != rates.end() ? *found : Rate{IBV_RATE_MAX, -1, -1};
}

}  // namespace

extern "C" {

const char* ibv_wc_status_str(ibv_wc_status status) {
    static constexpr std::array names{"success",
                                      "local length error",
                                      "local QP operation error",
                                      "local EE context operation error",
                                      "local protection error",
                                      "Work Request Flushed Error",
                                      "memory management operation error",
                                      "bad response error",
                                      "local access error",
                                      "remote invalid request error",
                                      "remote access error",
                                      "remote operation error",
                                      "transport retry counter exceeded",
                                      "RNR retry counter exceeded",
                                      "local RDD violation error",
                                      "remote invalid RD request",
                                      "aborted error",
                                      "invalid EE context number",
                                      "invalid EE context state",
                                      "fatal error",
                                      "response timeout error",
                                      "general error",
                                      "TM error",
                                      "TM software rendezvous"};
    return name_at(names, static_cast<int>(status));
}

RDMX_EXPORT_PRIVATELY(ibv_wr_opcode_str)
const char* rdmx_ibv_wr_opcode_str(ibv_wr_opcode opcode) {
    static constexpr std::array names{"rdma-write",
                                      "rdma-write-with-imm",
                                      "send",
                                      "send-with-imm",
                                      "rdma-read",
                                      "atomic-cmp-and-swp",
                                      "atomic-fetch-and-add",
                                      "local-inv",
                                      "bind-mw",
                                      "send-with-inv",
                                      "tso",
                                      "driver1",
                                      "unknown",
                                      "unknown",
                                      "flush",
                                      "atomic-write"};
    return name_at(names, static_cast<int>(opcode));
}

const char* ibv_event_type_str(ibv_event_type event) {
    static constexpr std::array names{"CQ error",
                                      "local work queue catastrophic error",
                                      "invalid request local work queue error",
                                      "local access violation work queue error",
                                      "communication established",
                                      "send queue drained",
                                      "path migrated",
                                      "path migration request error",
                                      "local catastrophic error",
                                      "port active",
                                      "port error",
                                      "LID change",
                                      "P_Key change",
                                      "SM change",
                                      "SRQ catastrophic error",
                                      "SRQ limit reached",
                                      "last WQE reached",
                                      "client reregistration",
                                      "GID table change",
                                      "WQ fatal"};
    return name_at(names, static_cast<int>(event));
}

const char* ibv_node_type_str(ibv_node_type node_type) {
    static constexpr std::array names{"unknown",           "InfiniBand channel adapter",
                                      "InfiniBand switch", "InfiniBand router",
                                      "iWARP NIC",         "usNIC",
                                      "usNIC UDP",         "unspecified"};
    return name_at(names, node_type);
}

const char* ibv_port_state_str(ibv_port_state port_state) {
    static constexpr std::array names{"no state change (NOP)", "down", "init", "armed", "active", "active defer"};
    return name_at(names, static_cast<int>(port_state));
}

int ibv_rate_to_mult(ibv_rate rate) { return find_rate(static_cast<int>(rate), &Rate::code).multiple; }
int ibv_rate_to_mbps(ibv_rate rate) { return find_rate(static_cast<int>(rate), &Rate::code).megabits; }
ibv_rate mult_to_ibv_rate(int mult) { return static_cast<ibv_rate>(find_rate(mult, &Rate::multiple).code); }
ibv_rate mbps_to_ibv_rate(int mbps) { return static_cast<ibv_rate>(find_rate(mbps, &Rate::megabits).code); }

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
