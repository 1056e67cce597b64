#pragma once

#include <rdmx/base/version.hpp>

/// Marks what the shared library exports; everything else is hidden.
#define RDMX_API __attribute__((visibility("default")))

/// Not for applications. Encloses functions that may return a std::span of memory which their object does not own. From
/// version 13, GCC warns that such a span dangles if the object is a temporary, unless it is told not to at this place.
#if __GNUC__ >= 13
#define RDMX_DETAIL_BEGIN_VIEWS \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wdangling-reference\"")
#define RDMX_DETAIL_END_VIEWS _Pragma("GCC diagnostic pop")
#else
#define RDMX_DETAIL_BEGIN_VIEWS
#define RDMX_DETAIL_END_VIEWS
#endif
