// Shows the embedded device to programs that look for it in the file system. A call that names /dev/infiniband or
// /sys/class/infiniband, or rdmx0 within them, goes to the same path in a tree beside this library. Every other call
// goes on unchanged.

#include <dlfcn.h>
#include <strings.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

/// Each of these functions takes at most five words, and returns one.
using Word = std::uintptr_t;
using Function = Word (*)(Word, Word, Word, Word, Word);
using Words = std::array<Word, 5>;

bool is_shown(const char* path) noexcept {
    for (const std::string_view folder : {"/dev/infiniband", "/sys/class/infiniband"}) {
        if (path == nullptr || std::strncmp(path, folder.data(), folder.size()) != 0) continue;
        const std::string_view rest(path + folder.size());
        return rest.empty() || rest == "/" || rest == "/rdmx0" || rest.starts_with("/rdmx0/");
    }
    return false;
}

const char* transport() noexcept {
    const char* const chosen = std::getenv("RDMX_TRANSPORT");
    for (const char* known : {"infiniband", "iwarp"}) {
        if (chosen != nullptr && strcasecmp(chosen, known) == 0) return known;
    }
    return "roce";
}

[[gnu::noinline]] Word call_in_tree(Function next, Words words, std::size_t place) {
    std::array<char, PATH_MAX> path{};
    Dl_info own{};
    dladdr(reinterpret_cast<void*>(&call_in_tree), &own);
    const char* const slash = std::strrchr(own.dli_fname, '/');
    const int folder_size = slash != nullptr ? static_cast<int>(slash + 1 - own.dli_fname) : 0;
    const int size = std::snprintf(path.data(), path.size(), "%.*stree/%s%s", folder_size, own.dli_fname, transport(),
                                   reinterpret_cast<const char*>(words[place]));
    if (size < PATH_MAX) words[place] = reinterpret_cast<Word>(path.data());
    return next(words[0], words[1], words[2], words[3], words[4]);
}

Function find_next(std::atomic<void*>& known, const char* name) {
    if (known.load(std::memory_order_relaxed) == nullptr) known = dlsym(RTLD_NEXT, name);
    return reinterpret_cast<Function>(known.load(std::memory_order_relaxed));
}

Word forward(Function next, const Words& words, std::size_t place) {
    if (is_shown(reinterpret_cast<const char*>(words[place]))) return call_in_tree(next, words, place);
    return next(words[0], words[1], words[2], words[3], words[4]);
}

}  // namespace

// The label gives the symbol, so that the C library's declaration does not clash. `place` is that of the path.
// Each is looked up as the library loads, because dlsym() takes the loader's lock and clears dlerror().
// NOLINTBEGIN(bugprone-macro-parentheses): these are definitions.
#define RDMX_SHOW(name, place)                                                      \
    static constinit std::atomic<void*> next##name{nullptr};                        \
    [[gnu::constructor]] static void find##name() { find_next(next##name, #name); } \
    Word show##name(Word a, Word b, Word c, Word d, Word e) __asm__(#name);         \
    Word show##name(Word a, Word b, Word c, Word d, Word e) {                       \
        return forward(find_next(next##name, #name), {a, b, c, d, e}, place);       \
    }
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming,misc-use-internal-linkage)
RDMX_SHOW(access, 0)
RDMX_SHOW(euidaccess, 0)
RDMX_SHOW(eaccess, 0)
RDMX_SHOW(fopen, 0)
RDMX_SHOW(fopen64, 0)
RDMX_SHOW(getxattr, 0)
RDMX_SHOW(lgetxattr, 0)
RDMX_SHOW(listxattr, 0)
RDMX_SHOW(llistxattr, 0)
RDMX_SHOW(lstat, 0)
RDMX_SHOW(lstat64, 0)
RDMX_SHOW(open, 0)
RDMX_SHOW(open64, 0)
RDMX_SHOW(__open_2, 0)
RDMX_SHOW(__open64_2, 0)
RDMX_SHOW(opendir, 0)
RDMX_SHOW(readlink, 0)
RDMX_SHOW(scandir, 0)
RDMX_SHOW(scandir64, 0)
RDMX_SHOW(stat, 0)
RDMX_SHOW(stat64, 0)
RDMX_SHOW(faccessat, 1)
RDMX_SHOW(fstatat, 1)
RDMX_SHOW(fstatat64, 1)
RDMX_SHOW(openat, 1)
RDMX_SHOW(openat64, 1)
RDMX_SHOW(__openat_2, 1)
RDMX_SHOW(__openat64_2, 1)
RDMX_SHOW(statx, 1)
RDMX_SHOW(__lxstat, 1)
RDMX_SHOW(__lxstat64, 1)
RDMX_SHOW(__xstat, 1)
RDMX_SHOW(__xstat64, 1)
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming,misc-use-internal-linkage)
