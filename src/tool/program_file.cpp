#include "program_file.hpp"

#include <link.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

namespace rdmx::tool {
namespace {

std::string file_of(const std::string& command) {
    const char* const folders = std::getenv("PATH");
    if (command.find('/') != std::string::npos || folders == nullptr) return command;
    std::istringstream entries(folders);
    for (std::string folder; std::getline(entries, folder, ':');) {
        std::string path = (folder.empty() ? "." : folder) + '/' + command;
        if (access(path.c_str(), X_OK) == 0) return path;
    }
    return {};
}

bool is_static(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    ElfW(Ehdr) header{};
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    if (!file || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(ElfW(Phdr)))
        return false;
    file.seekg(static_cast<std::streamoff>(header.e_phoff));
    ElfW(Phdr) segment{};
    for (int left = header.e_phnum; left != 0 && file.read(reinterpret_cast<char*>(&segment), sizeof segment); --left) {
        if (segment.p_type == PT_INTERP) return false;
    }
    return true;
}

}  // namespace

std::string_view why_out_of_reach(const std::string& command) {
    const std::string path = file_of(command);
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return {};
    if ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) return "it is set-user-ID; run it as its owner";
    if ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) return "it is set-group-ID; run it in its group";
    if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
        return "its file has capabilities; run a copy of it";
    }
    return is_static(path) ? "it is linked statically; link it dynamically. Programs that it starts do run on rdmx"
                           : "";
}

}  // namespace rdmx::tool
