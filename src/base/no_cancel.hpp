#pragma once

#include <pthread.h>

namespace rdmx {

/// Holds off pthread_cancel. Only waits may unwind: anywhere else it would abandon a half-made change, and in a
/// destructor it would end the process.
class NoCancel {
public:
    NoCancel() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    NoCancel(const NoCancel&) = delete;
    NoCancel& operator=(const NoCancel&) = delete;
    ~NoCancel() { pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace rdmx
