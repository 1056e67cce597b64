#pragma once

#include <CLI/App.hpp>
#include <string>
#include <vector>

/// Each adds one subcommand, whose callback does the work. It fails by throwing: an rdmx::Exception to be printed, or a
/// CLI::RuntimeError if it has said why already.
namespace rdmx::tool {

void add_devices_command(CLI::App& tool);
void add_connections_command(CLI::App& tool);
void add_doctor_command(CLI::App& tool);
void add_link_command(CLI::App& tool);
void add_run_command(CLI::App& tool, std::vector<std::string> program);

/// How many of the words are for the parser. The rest are those of the program to run, which it would take apart.
int own_arguments(int argc, char** argv);

}  // namespace rdmx::tool
