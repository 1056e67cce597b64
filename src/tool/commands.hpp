#pragma once

#include <CLI/App.hpp>

/// Each adds one subcommand, whose callback does the work. It fails by throwing: an rdmx::Exception to be printed, or a
/// CLI::RuntimeError if it has said why already.
namespace rdmx::tool {

void add_devices_command(CLI::App& tool);
void add_connections_command(CLI::App& tool);
void add_doctor_command(CLI::App& tool);
void add_link_command(CLI::App& tool);

}  // namespace rdmx::tool
