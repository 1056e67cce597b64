#pragma once

#include <memory>

namespace rdmx::compat {

/// Keeps what the program has destroyed but may be about to name once more, until 256 others have followed it.
void retire(std::shared_ptr<const void> object);

}  // namespace rdmx::compat
