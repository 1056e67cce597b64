#include "providers/libibverbs/open.hpp"

#include <dlfcn.h>
#include "base/text.hpp"
#include "base/try.hpp"
#include "providers/libibverbs/device.hpp"

namespace rdmx::provider::libibverbs {

#ifdef RDMX_WITH_LIBIBVERBS

namespace {

Result<Opened> wrap_context(const Library& library, ibv_context* context, Ownership ownership, std::string name) {
    auto device = std::make_unique<Device>(library, context, ownership);
    RDMX_TRY(device->start());
    return Opened{std::move(device), VerbsProvider::libibverbs, std::move(name)};
}

/// `rdmx run` has put it on the loader's path. Otherwise it lies beside librdmx; and since the system's has been loaded
/// first, it is not mistaken for that one later.
std::string replacement_file() {
    constexpr const char* name = "libibverbs.so.1";
    void* const usual = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    Dl_info own{};
    if ((usual != nullptr && dlsym(usual, "rdmx_open_lent_device") != nullptr) ||
        dladdr(reinterpret_cast<void*>(&replacement_file), &own) == 0) {
        return name;
    }
    const std::string_view path = own.dli_fname;
    return concat(path.substr(0, path.rfind('/') + 1), "rdmx/verbs/", name);
}

}  // namespace

Result<Opened> open(const discovery::DeviceRecord& device, const char* file) {
    RDMX_ASSIGN(const Library library, Library::load(file));
    int count = 0;
    const std::unique_ptr<ibv_device*, decltype(library.free_device_list)> list(library.get_device_list(&count),
                                                                                library.free_device_list);
    if (!list) return last_error("ibv_get_device_list");
    for (ibv_device* const listed : std::span(list.get(), static_cast<std::size_t>(count))) {
        // By node, since libibverbs remembers the old name of a device that has been renamed.
        if (device.node != static_cast<const char*>(listed->dev_name)) continue;
        ibv_context* const context = library.open_device(listed);
        if (context == nullptr) return last_error("ibv_open_device");
        return wrap_context(library, context, Ownership::owned, device.info.name);
    }
    return Error(Errc::not_supported, "ibv_get_device_list",
                 concat("libibverbs has no provider for ", quote(device.info.name),
                        " that it could load; install its vendor's, of the same release as libibverbs (on Debian and "
                        "Ubuntu: apt install ibverbs-providers)"));
}

Result<Opened> open_embedded(discovery::Platform& platform, const discovery::DeviceRecord& device) {
    const std::string file = replacement_file();
    const auto refusal = [&file](std::string_view why) {
        return Error(Errc::not_supported, "drive the embedded device through libibverbs",
                     concat("that takes rdmx's own libibverbs, but ", printable(file), why,
                            "; start the program with this build's `rdmx run`, or set RDMX_VERBS or "
                            "ContextOptions::verbs to auto"));
    };
    const Result<Library> library = Library::load(file.c_str());
    if (!library || library->open_lent_device == nullptr) return refusal(" cannot be loaded as that");
    const Build build;
    ibv_context* const context = library->open_lent_device(&build, &platform, &device);
    if (context == nullptr) return errno == ELIBBAD ? refusal(" is of another build") : last_error("ibv_open_device");
    return wrap_context(*library, context, Ownership::owned, device.info.name);
}

Result<Opened> borrow(ibv_context* context) {
    RDMX_ASSIGN(const Library library, Library::load());
    return wrap_context(library, context, Ownership::borrowed, static_cast<const char*>(context->device->name));
}

#else

namespace {

Error built_without() {
    return {Errc::not_supported, "load libibverbs",
            "rdmx was built without it; install its headers (on Debian and Ubuntu: apt install libibverbs-dev) and "
            "build rdmx again"};
}

}  // namespace

Result<Opened> open(const discovery::DeviceRecord& /*device*/, const char* /*file*/) { return built_without(); }
Result<Opened> open_embedded(discovery::Platform& /*platform*/, const discovery::DeviceRecord& /*device*/) {
    return built_without();
}
Result<Opened> borrow(ibv_context* /*context*/) { return built_without(); }

#endif

}  // namespace rdmx::provider::libibverbs
