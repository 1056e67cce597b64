// The calls that set and read an rsocket's options and flags.

#include <fcntl.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include <algorithm>
#include <array>
#include <cstdarg>

#include "compat/rdmacm/rsockets/socket.hpp"

namespace rdmx::compat::rsockets {
namespace {

struct Option {
    int level;
    int name;
    int Options::* value;
    int least = 0;
    int most = INT32_MAX;
};

constexpr std::array known_options{
    Option{SOL_SOCKET, SO_SNDBUF, &Options::send_buffer},
    Option{SOL_SOCKET, SO_RCVBUF, &Options::receive_buffer},
    Option{SOL_SOCKET, SO_REUSEADDR, &Options::reuse_address, INT32_MIN},
    Option{SOL_SOCKET, SO_KEEPALIVE, &Options::keepalive, INT32_MIN},
    Option{SOL_SOCKET, SO_OOBINLINE, &Options::oob_inline, INT32_MIN},
    Option{SOL_SOCKET, SO_LINGER, &Options::linger, INT32_MIN},
    Option{IPPROTO_IP, IP_TOS, &Options::type_of_service, 0, UINT8_MAX},
    Option{IPPROTO_IPV6, IPV6_V6ONLY, &Options::ipv6_only, INT32_MIN},
    Option{IPPROTO_TCP, TCP_NODELAY, &Options::no_delay, INT32_MIN},
    Option{IPPROTO_TCP, TCP_KEEPIDLE, &Options::keepalive_idle, 1},
    Option{IPPROTO_TCP, TCP_KEEPCNT, &Options::probe_count},
    Option{IPPROTO_TCP, TCP_KEEPINTVL, &Options::probe_interval},
    Option{IPPROTO_TCP, TCP_MAXSEG, &Options::segment_size},
    Option{SOL_RDMA, RDMA_SQSIZE, &Options::send_depth},
    Option{SOL_RDMA, RDMA_RQSIZE, &Options::receive_depth},
    Option{SOL_RDMA, RDMA_INLINE, &Options::inline_bytes},
    Option{SOL_RDMA, RDMA_IOMAPSIZE, &Options::map_size, 0, net::wire::largest_map_size},
};

Result<Option> find_option(int level, int name) {
    for (const Option& option : known_options) {
        if (option.level == level && option.name == name) return option;
    }
    return refusal(ENOTSUP, concat("there is no option ", name, " at level ", level));
}

Result<> set_option(Socket& socket, const Option& option, int value) {
    if (value < option.least || value > option.most) {
        return refusal(EINVAL,
                       concat("the value is ", value, ", and must be from ", option.least, " to ", option.most));
    }
    const bool too_late = socket.state > Socket::State::listening;
    if (option.level == SOL_RDMA && too_late) return refusal(EINVAL, "set it before connecting");
    if (option.value == &Options::send_buffer || option.value == &Options::receive_buffer) {
        if (too_late) return {};
        // Linux doubles it too.
        value = static_cast<int>(std::bit_ceil(std::clamp(2 * static_cast<std::uint32_t>(value),
                                                          net::smallest_stream_buffer, net::largest_stream_buffer)));
    }
    const auto keepalive = socket.options.keepalive_time();
    socket.options.*option.value = value;
    if (socket.state == Socket::State::connected && socket.options.keepalive_time() != keepalive) {
        (*socket.stream())->connection.set_keepalive(socket.options.keepalive_time());
    }
    return {};
}

Result<int> get_option(Socket& socket, int level, int name) {
    if (level == SOL_SOCKET && name == SO_ERROR) return socket.take_error();
    if (level == SOL_SOCKET && name == SO_TYPE) return int{SOCK_STREAM};
    RDMX_ASSIGN(const Option option, find_option(level, name));
    return socket.options.*option.value;
}

Result<int> control(Socket& socket, int command, int argument) {
    switch (command) {
        case F_GETFL: return O_RDWR | (socket.non_blocking ? O_NONBLOCK : 0);
        case F_SETFL: socket.non_blocking = (argument & O_NONBLOCK) != 0; return 0;
        case F_GETFD: return socket.descriptor_flags;
        case F_SETFD: socket.descriptor_flags = argument & FD_CLOEXEC; return 0;
        default: return refusal(ENOTSUP, "the command must be F_GETFL, F_SETFL, F_GETFD or F_SETFD");
    }
}

}  // namespace

extern "C" {

int rsetsockopt(int socket, int level, int optname, const void* optval, socklen_t optlen) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const Option option, find_option(level, optname));
        int value = 0;
        if (optval == nullptr || optlen < sizeof value) return refusal(EINVAL, "the option takes an int");
        std::memcpy(&value, optval, sizeof value);
        return with_socket(socket, [&](Socket& own) { return set_option(own, option, value); });
    });
}

int rgetsockopt(int socket, int level, int optname, void* optval, socklen_t* optlen) {
    return status_call(__func__, [&]() -> Result<> {
        if (optval == nullptr || optlen == nullptr || *optlen < sizeof(int)) {
            return refusal(EINVAL, "it needs room for an int");
        }
        RDMX_ASSIGN(const int value, with_socket(socket, [&](Socket& own) { return get_option(own, level, optname); }));
        // Only SO_LINGER has a second field.
        const linger whole{value, 0};
        const bool both = level == SOL_SOCKET && optname == SO_LINGER && *optlen >= sizeof whole;
        *optlen = both ? sizeof whole : sizeof value;
        std::memcpy(optval, &whole, *optlen);
        return {};
    });
}

int rfcntl(int socket, int cmd, ...) {  // NOLINT(cert-dcl50-cpp): the interface is librdmacm's.
    va_list rest;
    va_start(rest, cmd);
    const int argument = cmd == F_SETFL || cmd == F_SETFD ? va_arg(rest, int) : 0;
    va_end(rest);
    return static_cast<int>(count_call(
        __func__, [&] { return with_socket(socket, [&](Socket& own) { return control(own, cmd, argument); }); }));
}

}  // extern "C"
}  // namespace rdmx::compat::rsockets
