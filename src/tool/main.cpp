#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>

#include "commands.hpp"
#include "text.hpp"

namespace {

constexpr int failed = 1;
constexpr int misused = 2;

int run_tool(int argc, char** argv) {
    using namespace rdmx::tool;
    CLI::App tool("Shows, checks and sets up RDMA on this machine.", "rdmx");
    tool.set_version_flag("--version", "rdmx " RDMX_VERSION);
    tool.require_subcommand(0, 1);
    add_devices_command(tool);
    add_connections_command(tool);
    add_doctor_command(tool);
    add_link_command(tool);
    const int own = own_arguments(argc, argv);
    add_run_command(tool, {argv + own, argv + argc});
    try {
        tool.parse(own, argv);
    } catch (const CLI::RuntimeError& error) {
        return error.get_exit_code();
    } catch (const CLI::Success& request) {
        return tool.exit(request);
    } catch (const CLI::ParseError& error) {
        complain(std::string(error.what()) + "; see --help");
        return misused;
    }
    if (!tool.get_subcommands().empty()) return 0;
    static_cast<void>(std::fputs(tool.help().c_str(), stderr));
    return misused;
}

}  // namespace

int main(int argc, char** argv) {
    try {
        const int status = run_tool(argc, argv);
        if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
        rdmx::tool::complain("cannot write to standard output");
    } catch (const std::exception& error) {
        rdmx::tool::complain(error.what());
    }
    return failed;
}
