#pragma once

// The C library's definitions must come before the kernel's, which then stand aside.
#include <netinet/in.h>
// clang-format off
#include <rdma/rdma_user_rxe.h>
// clang-format on
