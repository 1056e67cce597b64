#include "cm/look_ahead.hpp"

#include <algorithm>
#include <deque>

#include <rdmx/verbs/queue_pair_attributes.hpp>

namespace rdmx::cm {
namespace {

class StartFrames {
public:
    static constexpr std::size_t count = std::tuple_size_v<StartAttributes>;

    explicit StartFrames(std::uint32_t id)
        : frames_{frame(id, QueuePairState::init), frame(id, QueuePairState::ready_to_receive),
                  frame(id, QueuePairState::ready_to_send)} {}

    std::array<std::span<const std::byte>, count> commands() {
        return {frames_[0].bytes(), frames_[1].bytes(), frames_[2].bytes()};
    }
    [[nodiscard]] StartAttributes replies() const {
        return {frames_[0].reply(), frames_[1].reply(), frames_[2].reply()};
    }

private:
    using Frame = abi::cm::Frame<abi::cm::InitQpAttr>;

    static Frame frame(std::uint32_t id, QueuePairState state) {
        return Frame({.response = 0, .id = id, .qp_state = static_cast<std::uint32_t>(state)});
    }

    std::array<Frame, count> frames_;
};

}  // namespace

std::vector<Answers> look_ahead(abi::DeviceFile& file, std::span<const Questions> questions) {
    std::vector<Answers> answers(questions.size());
    const auto asks = [](const Questions& own) { return own.address || own.start_attributes; };
    if (std::ranges::count_if(questions, asks) < 2) return answers;

    // Frames cannot move.
    std::deque<abi::cm::Frame<abi::cm::QueryAddr>> addresses;
    std::deque<StartFrames> starts;
    std::vector<std::span<const std::byte>> commands;
    for (const Questions& own : questions) {
        if (own.address) {
            const rdma_ucm_query query{.response = 0, .id = own.id, .option = RDMA_USER_CM_QUERY_ADDR};
            commands.push_back(addresses.emplace_back(query).bytes());
        }
        if (own.start_attributes)
            std::ranges::copy(starts.emplace_back(own.id).commands(), std::back_inserter(commands));
    }

    std::size_t left = abi::submit_batch(file, commands, abi::OnLostErrno::leave).done;
    auto address = addresses.begin();
    auto start = starts.begin();
    for (std::size_t i = 0; i < questions.size(); ++i) {
        const std::size_t asked =
            (questions[i].address ? 1 : 0) + (questions[i].start_attributes ? StartFrames::count : 0);
        if (asked > left) break;
        left -= asked;
        if (questions[i].address) answers[i].address = (address++)->reply();
        if (questions[i].start_attributes)
            answers[i].start_attributes = std::make_unique<StartAttributes>((start++)->replies());
    }
    return answers;
}

Result<StartAttributes> fetch_start_attributes(abi::DeviceFile& file, std::uint32_t id) {
    StartFrames frames(id);
    const abi::BatchOutcome outcome = abi::submit_batch(file, frames.commands(), abi::OnLostErrno::repeat);
    if (outcome.done != StartFrames::count) return abi::command_error("INIT_QP_ATTR", outcome.error);
    return frames.replies();
}

}  // namespace rdmx::cm
