#pragma once

namespace rdmx::provider {

/// Added to the errno of a post that put every request in the ring, and then could not tell the device.
inline constexpr int unannounced = 0x10000;

/// What a post returns once it has tried its doorbell. `refusal` is why it stopped early, or 0. A dead doorbell comes
/// first, since a caller who was told only of a full queue would wait for ever.
constexpr int post_outcome(int refusal, int doorbell_error) noexcept {
    if (doorbell_error == 0) return refusal;
    return refusal == 0 ? doorbell_error | unannounced : doorbell_error;
}

}  // namespace rdmx::provider
