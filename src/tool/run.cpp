#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "commands.hpp"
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

/// If it were missing, the program would run on the system's library and nobody would know.
std::string folder_with(const std::string& folder, const std::string& library) {
    const std::string file = folder + '/' + library;
    if (access(file.c_str(), R_OK) != 0) {
        give_up(cannot_prepare,
                "cannot read " + file + ": " + std::generic_category().message(errno) + "; install rdmx again");
    }
    return folder;
}

std::string library_path(Backend backend) {
    const std::string root = replacements_folder();
    std::string path = folder_with(root + "cm", "librdmacm.so.1");
    if (backend == Backend::embedded) path += ':' + folder_with(root + "verbs", "libibverbs.so.1");
    // An outer `rdmx run` may have chosen the other back end. An empty entry is kept, as it means the current folder.
    const char* inherited = std::getenv("LD_LIBRARY_PATH");
    if (inherited == nullptr || *inherited == '\0') return path;
    const std::string entries = std::string(inherited) + ':';
    for (std::size_t start = 0; start < entries.size(); start = entries.find(':', start) + 1) {
        const std::string entry = entries.substr(start, entries.find(':', start) - start);
        if (entry != root + "cm" && entry != root + "verbs") path += ':' + entry;
    }
    return path;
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
    if (setenv("LD_LIBRARY_PATH", library_path(choose_backend()).c_str(), 1) != 0) {
        give_up(cannot_prepare, "cannot set LD_LIBRARY_PATH: " + std::generic_category().message(errno));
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
