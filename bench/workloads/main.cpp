// The workloads that scripts/bench times.

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string_view>

#include "workloads.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    "usage: rdmx-bench WORKLOAD ADDRESS COUNT [SIZE] [direct] [application-memory] [one-thread] [as-rstream]\n"
    "WORKLOAD is latency, echo, sends, writes, reads, batches, verbs-batches, copies, connections, tcp-connections,\n"
    "threads, empty-polls, stream, tcp or polled-tcp.\n"
    "ADDRESS is one of this host's, COUNT and SIZE are from 1 to 2^30, and RDMX_BACKEND and RDMX_VERBS choose the\n"
    "device.";

std::uint32_t parse_number(std::string_view word) {
    std::uint32_t number = 0;
    const char* const end = std::from_chars(word.begin(), word.end(), number).ptr;
    require(end == word.end() && number != 0 && number <= 1U << 30U, usage);
    return number;
}

void run(std::span<char*> words) {
    using Workload = std::pair<std::string_view, void (*)(const Job&)>;
    constexpr std::array workloads{Workload{"latency", latency},
                                   Workload{"echo", echo},
                                   Workload{"sends", sends},
                                   Workload{"threads", threads},
                                   Workload{"empty-polls", empty_polls},
                                   Workload{"writes", writes},
                                   Workload{"reads", reads},
                                   Workload{"batches", batches},
                                   Workload{"verbs-batches", verbs_batches},
                                   Workload{"copies", copies},
                                   Workload{"connections", connections},
                                   Workload{"tcp-connections", tcp_connections},
                                   Workload{"stream", stream},
                                   Workload{"tcp", tcp},
                                   Workload{"polled-tcp", polled_tcp}};
    require(words.size() >= 4, usage);
    const auto* const chosen = std::ranges::find(workloads, words[1], &Workload::first);
    require(chosen != workloads.end(), usage);
    Job job{.address = rdmx::Address::parse(words[2]).value(), .count = parse_number(words[3])};
    for (const std::string_view word : words.subspan(4)) {
        if (word == "direct") {
            job.direct = true;
        } else if (word == "application-memory") {
            job.application_memory = true;
        } else if (word == "one-thread") {
            job.one_thread = true;
        } else if (word == "as-rstream") {
            job.as_rstream = true;
        } else {
            job.size = parse_number(word);
        }
    }
    require(!job.one_thread || chosen < workloads.begin() + 4,
            "only latency, echo, sends and threads can take one thread");
    chosen->second(job);
}

}  // namespace

void RoundTrips::report_one_way() const {
    const double tick = seconds_since(start_) / static_cast<double>(ticks() - first_tick_);
    std::vector<std::uint64_t> trips;
    for (std::size_t round = warm_up_; round < ends_.size(); ++round)
        trips.emplace_back(ends_[round] - ends_[round - 1]);
    const auto middle = trips.begin() + std::ssize(trips) / 2;
    std::ranges::nth_element(trips, middle);
    report(static_cast<double>(*middle) * tick * 1e6 / 2, "µs");
}

}  // namespace bench

int main(int argc, char** argv) try {
    bench::run({argv, static_cast<std::size_t>(argc)});
    return 0;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "rdmx-bench: %s\n", error.what()));
    return 1;
}
