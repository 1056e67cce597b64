#pragma once

/// The version of these headers. The build reads its own from here.
#define RDMX_VERSION_MAJOR 0
#define RDMX_VERSION_MINOR 2
#define RDMX_VERSION_PATCH 0

/// Whether the headers are of this version or a later one; for `#if`.
#define RDMX_VERSION_AT_LEAST(major, minor, patch)                  \
    (RDMX_VERSION_MAJOR != (major)   ? RDMX_VERSION_MAJOR > (major) \
     : RDMX_VERSION_MINOR != (minor) ? RDMX_VERSION_MINOR > (minor) \
                                     : RDMX_VERSION_PATCH >= (patch))
