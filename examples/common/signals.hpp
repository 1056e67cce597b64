#pragma once

#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

namespace example {

/// A descriptor that becomes readable on SIGINT or SIGTERM, which then no longer end the process. Call it before any
/// thread is started, so that they all inherit the mask.
inline int stop_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd < 0) throw std::system_error(errno, std::generic_category(), "signalfd");
    return fd;
}

}  // namespace example
