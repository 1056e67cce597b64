#include "embedded/mad/mad_file.hpp"

#include <algorithm>
#include <cstring>

namespace rdmx::embedded {

MadFile::~MadFile() {
    const Node::Locked locked(*node_);
    node_->agents.close(records_);
}

abi::Transfer MadFile::write(std::span<const std::byte> command) {
    MadRecord record;
    if (command.size() < sizeof record.header) return {.error = EINVAL};
    std::memcpy(&record.header, command.data(), sizeof record.header);
    const auto message = command.subspan(sizeof record.header);
    record.message.assign(message.begin(), message.end());
    const Node::Locked locked(*node_);
    const int error = node_->present() ? node_->agents.send(records_, std::move(record)) : EIO;
    return {.bytes = error == 0 ? command.size() : 0, .error = error};
}

abi::Transfer MadFile::read(std::span<std::byte> room) {
    if (room.size() < sizeof(ib_user_mad_hdr)) return {.error = EINVAL};
    const Node::Locked locked(*node_);
    if (!node_->present()) return {.error = EIO};
    if (records_.empty()) node_->expect_sleep();
    if (records_.empty()) return {.error = EAGAIN};

    const MadRecord& record = records_.front();
    ib_user_mad_hdr header = record.header;
    header.length = static_cast<std::uint32_t>(sizeof header + record.message.size());
    std::memcpy(room.data(), &header, sizeof header);
    if (header.length > room.size()) return {.error = ENOSPC};
    std::ranges::copy(record.message, room.subspan(sizeof header).begin());
    records_.pop();
    return {.bytes = header.length};
}

int MadFile::ioctl(unsigned long request, void* argument) {
    const Node::Locked locked(*node_);
    if (request == IB_USER_MAD_REGISTER_AGENT2) {
        return node_->agents.add(records_, *static_cast<ib_user_mad_reg_req2*>(argument));
    }
    if (request != IB_USER_MAD_UNREGISTER_AGENT) return ENOTTY;
    return node_->agents.remove(records_, *static_cast<const std::uint32_t*>(argument));
}

}  // namespace rdmx::embedded
