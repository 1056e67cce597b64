#include "fuzz/targets.hpp"

#include <unistd.h>

#include <cstdlib>

const std::string& rdmx::fuzz::own_fabric() {
    static const std::string name = "fuzz-" + std::to_string(getpid());
    return name;
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry point.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace rdmx::fuzz;
    static const char* const name = secure_getenv("RDMX_FUZZ_TARGET");
    static const auto* const target = std::ranges::find(targets, name != nullptr ? name : "", &Target::name);
    require(target != targets.end(), "RDMX_FUZZ_TARGET names a target");
    target->run(Input(std::as_bytes(std::span(data, size))));
    return 0;
}
