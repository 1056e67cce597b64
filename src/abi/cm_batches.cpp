#include "abi/cm_batches.hpp"

#include <algorithm>
#include <ranges>

namespace rdmx::abi::cm {

std::array<std::span<const std::byte>, 3> StartFrames::commands(std::uint32_t id) noexcept {
    std::uint32_t state = 1;  // The three states are numbered from 1.
    for (auto& frame : frames_) {
        frame.request().id = id;
        frame.request().qp_state = state++;
    }
    return {frames_[0].bytes(), frames_[1].bytes(), frames_[2].bytes()};
}

Result<StartAttributes> StartFrames::fetch(DeviceFile& file, std::uint32_t id) {
    StartFrames frames;
    const auto all = frames.commands(id);
    const BatchOutcome outcome = submit_batch(file, all, OnLostErrno::repeat);
    if (outcome.done != all.size()) return command_error("INIT_QP_ATTR", outcome.error);
    return frames.replies();
}

BatchOutcome EventReader::read(DeviceFile& file) {
    asked_ = std::clamp<std::size_t>(4 * count_, 8, DeviceFile::max_batch);
    while (reads_.size() < asked_) reads_.push_back(events_.emplace_back().frame.bytes());
    const auto outcome = submit_batch(file, std::span(reads_).first(asked_), OnLostErrno::leave);
    count_ = outcome.done;
    return outcome;
}

void EventReader::prefetch(DeviceFile& file) {
    const auto events = std::ranges::subrange(events_.begin(), events_.begin() + static_cast<std::ptrdiff_t>(count_));
    std::size_t calls = 0;
    queries_.clear();
    for (KernelEvent& event : events) {
        calls += (event.fetched.address ? 1 : 0) + (event.fetched.start_attributes ? 1 : 0);
        if (event.fetched.address) {
            event.address.request().id = event.raw().id;
            queries_.push_back(event.address.bytes());
        }
        if (event.fetched.start_attributes) {
            std::ranges::copy(event.start.commands(event.raw().id), std::back_inserter(queries_));
        }
    }
    if (calls == 0) return;
    // A single call is left to its id, which can report its failure.
    std::size_t answered = calls > 1 ? submit_batch(file, queries_, OnLostErrno::leave).done : 0;
    if (answered == queries_.size()) return;
    for (KernelEvent& event : events) {
        const std::size_t asked = (event.fetched.address ? 1 : 0) + (event.fetched.start_attributes ? 3 : 0);
        if (asked > answered) event.fetched = {};
        answered -= std::min(asked, answered);
    }
}

void CommandQueue::append(CommandSender& id, std::span<const std::byte> command) {
    bytes_.insert(bytes_.end(), command.begin(), command.end());
    senders_.emplace_back(&id, command.size());
    id.has_queued_command = true;
}

void CommandQueue::flush(DeviceFile& file) {
    commands_.clear();
    std::span<const std::byte> rest = bytes_;
    for (const auto& [id, size] : senders_) {
        commands_.push_back(rest.first(size));
        rest = rest.subspan(size);
        id->has_queued_command = false;
    }
    for (std::size_t next = 0; next < senders_.size();) {
        const auto outcome = submit_batch(file, std::span(commands_).subspan(next), OnLostErrno::leave);
        for (const std::size_t end = next + outcome.done; next < end; ++next)
            senders_[next].first->on_command_written({});
        if (next < senders_.size()) senders_[next++].first->on_command_written(outcome.error);
    }
    senders_.clear();
    bytes_.clear();
}

}  // namespace rdmx::abi::cm
