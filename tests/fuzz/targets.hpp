#pragma once

#include <array>
#include <string>
#include <string_view>

#include <rdmx/base/log.hpp>

#include "fuzz/input.hpp"

namespace rdmx::fuzz {

void addresses(Input input);
void settings(Input input);
void netlink(Input input);
void mads(Input input);
void events(Input input);
void replies(Input input);
void commands(Input input);
void shared_memory(Input input);
void stream(Input input);

struct Target {
    std::string_view name;
    void (*run)(Input input);
};

/// Each has a file of that name in corpus/, and a row in scripts/fuzz.
inline constexpr std::array<Target, 9> targets{{{"addresses", addresses},
                                                {"settings", settings},
                                                {"netlink", netlink},
                                                {"mads", mads},
                                                {"events", events},
                                                {"replies", replies},
                                                {"commands", commands},
                                                {"shared-memory", shared_memory},
                                                {"stream", stream}}};

/// Tracing decodes every command and event, so the targets turn it on, with this sink.
inline constexpr LogSink checking_sink{
    .write = [](void* /*argument*/, LogLevel /*level*/, std::string_view line) { require_one_line(line); }};

/// An embedded fabric that no other process uses.
const std::string& own_fabric();

}  // namespace rdmx::fuzz
