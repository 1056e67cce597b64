#include "abi/device_file.hpp"

namespace rdmx::abi {

Transfer DeviceFile::write_batch(std::span<const std::span<const std::byte>> commands) {
    Transfer total;
    for (const std::span<const std::byte> command : commands) {
        const Transfer one = write(command);
        if (one.error != 0) return total.bytes == 0 ? one : total;
        total.bytes += one.bytes;
        if (one.bytes != command.size()) break;
    }
    return total;
}

}  // namespace rdmx::abi
