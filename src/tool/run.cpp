#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <span>
#include <sstream>
#include <system_error>

#include "commands.hpp"
#include "program_file.hpp"
#include "text.hpp"

namespace rdmx::tool {
namespace {

// As env and the shell have them, which keeps them apart from most programs' own.
constexpr int cannot_prepare = 125;
constexpr int cannot_execute = 126;
constexpr int not_found = 127;

[[noreturn]] void give_up(int status, const std::string& message) {
    complain(message);
    throw CLI::RuntimeError(status);
}

/// They lie beside librdmx, in a build folder as in an installation.
std::string replacements_folder() {
    std::array<char, PATH_MAX> origin{};
    void* library = dlopen(RDMX_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr || dlinfo(library, RTLD_DI_ORIGIN, origin.data()) != 0) {
        give_up(cannot_prepare, "cannot tell where " RDMX_SONAME " was loaded from");
    }
    const std::unique_ptr<char, void (*)(void*)> resolved(realpath(origin.data(), nullptr), std::free);
    std::string folder = std::string(resolved ? resolved.get() : origin.data()) + "/rdmx/";
    if (folder.find_first_of(":;$") != std::string::npos) {
        give_up(cannot_prepare, "LD_LIBRARY_PATH cannot name " + folder + "; move rdmx to a path without : ; or $");
    }
    return folder;
}

struct Replacement {
    std::string_view folder;
    std::string_view file;
};
/// Kernel devices need only the last.
constexpr std::array<Replacement, 3> replacements{
    {{"verbs", "librdmx-paths.so"}, {"verbs", "librdmx-verbs.so"}, {"cm", "librdmx-cm.so"}}};

/// The entries of a variable that do not come from an outer `rdmx run`, which may have chosen the other back end. An
/// empty entry is kept, as it means the current folder.
std::vector<std::string> users_entries(const char* variable, const std::string& root) {
    const char* const value = std::getenv(variable);
    std::vector<std::string> kept;
    if (value == nullptr || *value == '\0') return kept;
    std::istringstream entries(std::string(value) + ':');
    for (std::string entry; std::getline(entries, entry, ':');) {
        const auto is_ours = [&](const Replacement& one) {
            const std::string folder = root + std::string(one.folder);
            return entry == folder || entry == one.file || entry == folder + '/' + std::string(one.file);
        };
        if (std::ranges::none_of(replacements, is_ours)) kept.push_back(entry);
    }
    return kept;
}

void set_list(const char* variable, const std::vector<std::string>& entries) {
    std::string value;
    for (const std::string& entry : entries) value += entry + ':';
    value.pop_back();
    if (setenv(variable, value.c_str(), 1) != 0) {
        give_up(cannot_prepare, std::string("cannot set ") + variable + ": " + std::generic_category().message(errno));
    }
}

/// Preloading beats a program's DT_RPATH. The search path still serves one that replaces LD_PRELOAD.
void prepare_environment(Backend backend) {
    const std::string root = replacements_folder();
    std::vector<std::string> folders = users_entries("LD_LIBRARY_PATH", root);
    std::vector<std::string> preloaded = users_entries("LD_PRELOAD", root);
    for (const Replacement& one :
         std::span(replacements).last(backend == Backend::embedded ? replacements.size() : 1)) {
        const std::string folder = root + std::string(one.folder);
        const std::string path = folder + '/' + std::string(one.file);
        // If it were missing, the program would run on the system's library and nobody would know.
        if (access(path.c_str(), R_OK) != 0) {
            give_up(cannot_prepare,
                    "cannot read " + path + ": " + std::generic_category().message(errno) + "; install rdmx again");
        }
        if (folders.empty() || folders.front() != folder) folders.insert(folders.begin(), folder);
        // A space would end the entry.
        preloaded.push_back(path.find(' ') == std::string::npos ? path : std::string(one.file));
    }
    set_list("LD_LIBRARY_PATH", folders);
    set_list("LD_PRELOAD", preloaded);
    // AddressSanitizer refuses to come after a preloaded library, though these replace nothing that it needs.
    constexpr const char* any_order = "verify_asan_link_order=0";
    std::vector<std::string> options = users_entries("ASAN_OPTIONS", root);
    if (std::ranges::count(options, any_order) == 0) options.insert(options.begin(), any_order);
    set_list("ASAN_OPTIONS", options);
}

Backend choose_backend() {
    const Result<Context> context = Context::open();
    if (!context) give_up(cannot_prepare, std::string(context.error().message()));
    return context->backend();
}

/// The program takes this process's place, so its status and its signals need no passing on.
void become(std::vector<std::string> words) {
    if (!words.empty() && words.front() == "--") words.erase(words.begin());
    if (words.empty()) throw CLI::RequiredError("PROGRAM");
    if (words.front().starts_with('-')) throw CLI::ExtrasError({words.front()});
    prepare_environment(choose_backend());
    if (const std::string_view reason = why_out_of_reach(words.front()); !reason.empty()) {
        complain(words.front() + " will not run on rdmx, because " + std::string(reason));
    }
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(arguments.front(), arguments.data());
    const int number = errno;
    give_up(number == ENOENT ? not_found : cannot_execute,
            "cannot run " + words.front() + ": " + std::generic_category().message(number));
}

}  // namespace

void add_run_command(CLI::App& tool, std::vector<std::string> program) {
    CLI::App* command = tool.add_subcommand("run", "Run a program that uses librdmacm or libibverbs on rdmx");
    command->footer("Give the program last: rdmx run [--] PROGRAM [ARGUMENT...]");
    command->callback([words = std::move(program)] { become(words); });
}

int own_arguments(int argc, char** argv) {
    if (argc < 3 || std::string_view(argv[1]) != "run") return argc;
    const std::string_view first = argv[2];
    return first == "-h" || first == "--help" ? 3 : 2;
}

}  // namespace rdmx::tool
