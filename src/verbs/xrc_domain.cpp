#include <rdmx/verbs/xrc_domain.hpp>

#include <fcntl.h>

#include <cerrno>

#include "verbs/refusals.hpp"
#include "verbs/xrc_domain_impl.hpp"

namespace rdmx {
namespace {

using detail::Internal;

constexpr std::string_view opening_xrc = "open an XRC domain";

Error xrc_domain_error(const Error& error, int fd, int flags) {
    switch (fd < 0 ? 0 : error.system_errno()) {
        case EBADF:
            return explained(error, Errc::invalid_argument, opening_xrc, concat("descriptor ", fd, " is not open"));
        case EAGAIN:
            return explained(error, Errc::invalid_state, opening_xrc,
                             "nobody has a domain open on that file; use XrcOpen::create_or_join");
        case EINVAL:
            if ((flags & O_EXCL) == 0) return during(opening_xrc, error);
            return explained(error, Errc::busy, opening_xrc,
                             "that file has a domain already; use XrcOpen::create_or_join");
        default: return during(opening_xrc, error);
    }
}

Result<XrcDomain> make_xrc_domain(const Device& handle, int fd, int flags) {
    RDMX_ASSIGN(const auto device, Internal::use<DeviceImpl>(handle, opening_xrc));
    const DeviceImpl::ControlLock control(*device);
    RDMX_TRY(control.check(opening_xrc));
    if (!device->capabilities().xrc) return lacks(opening_xrc, *device, "XRC");
    auto backing = control->open_xrc_domain(fd, flags);
    if (!backing) return xrc_domain_error(attributed(*device, backing.error()), fd, flags);
    return Internal::wrap<XrcDomain>(Resource::create<XrcDomainImpl>(control, *device, {}, std::move(*backing)));
}

}  // namespace

Result<XrcDomain> Device::create_xrc_domain() const { return make_xrc_domain(*this, -1, O_CREAT); }

Result<XrcDomain> Device::open_xrc_domain(int fd, XrcOpen how) const {
    // The kernel would take -1 as a wish for a domain that is not shared.
    if (fd < 0) return Error(Errc::invalid_argument, opening_xrc, concat("descriptor ", fd, " is not open"));
    return make_xrc_domain(*this, fd, (how != XrcOpen::join ? O_CREAT : 0) | (how == XrcOpen::create ? O_EXCL : 0));
}

Result<> XrcDomain::destroy() { return destroy_handle(*this, "close an XRC domain"); }

Result<ibv_xrcd*> XrcDomain::native() const { return native_of<ibv_xrcd>(*this); }

}  // namespace rdmx
