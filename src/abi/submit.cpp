#include "abi/submit.hpp"

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace rdmx::abi {

int submit(DeviceFile& file, std::span<const std::byte> command) {
    for (;;) {
        const Transfer transfer = file.write(command);
        if (transfer.error == EINTR) continue;
        if (transfer.error != 0) return transfer.error;
        return transfer.bytes == command.size() ? 0 : EPROTO;
    }
}

BatchOutcome submit_batch(DeviceFile& file, std::span<const std::span<const std::byte>> commands, OnLostErrno policy) {
    std::size_t done = 0;
    while (done < commands.size()) {
        const std::size_t end = std::min(commands.size(), done + DeviceFile::max_batch);
        const Transfer transfer = file.write_batch(commands.subspan(done, end - done));
        if (transfer.error == EINTR) continue;
        if (transfer.error != 0) return {done, transfer.error};
        if (transfer.bytes == 0) return {done, EPROTO};

        std::size_t left = transfer.bytes;
        for (; done < end && left >= commands[done].size(); ++done) left -= commands[done].size();
        if (left != 0) return {done, EPROTO};
        if (done < end && policy == OnLostErrno::leave) break;
    }
    return {done, 0};
}

Error command_error(std::string_view command, int number) {
    if (number == EPROTO) {
        return {Errc::protocol_error,
                command,
                "the device did not take the command at the length that was written",
                {.system_errno = number}};
    }
    if (number == EACCES) {
        // A security module can refuse a partition, and says so in the same way.
        return {Errc::permission_denied,
                command,
                concat(command == "MODIFY_QP" ? "either a security policy denies the partition, or " : "",
                       "the process's credentials are not those that opened the device, as after setuid(), setgid() or "
                       "capset(); change the user before opening the rdmx::Context and before starting threads"),
                {.system_errno = number}};
    }
    return errno_error(command, number);
}

}  // namespace rdmx::abi
