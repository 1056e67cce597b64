#include "embedded/verbs/xrc_domain.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/no_cancel.hpp"
#include "base/text.hpp"

namespace rdmx::embedded {
namespace {

constexpr const char* xrc_file_label = "rdmx-xrc";
constexpr std::chrono::seconds member_patience{2};

/// Runs a lock command on a place's byte, and returns the type of lock that it reports.
int lock_place(const UniqueFd& file, int command, short type, std::uint32_t place) noexcept {
    struct flock lock{};
    lock.l_type = type;
    lock.l_start = place;
    lock.l_len = 1;
    return fcntl(file.get(), command, &lock) == 0 ? lock.l_type : -1;
}

/// Only one node at a time holds the name, so two cannot both find that a file has no domain yet.
Result<Socket> take_turn_at(const Rendezvous& rendezvous, const std::string& name) {
    const auto deadline = std::chrono::steady_clock::now() + member_patience;
    for (;;) {
        Result<Socket> turn = rendezvous.listen(name);
        if (turn || turn.error().system_errno() != EADDRINUSE || std::chrono::steady_clock::now() > deadline)
            return turn;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

}  // namespace

struct XrcDomain::Shared {
    pthread_mutex_t mutex;
    std::uint32_t used;
    std::array<TargetRecord, most_targets> targets;
};

XrcDomain::Guard::Guard(const XrcDomain& domain) noexcept : domain_(domain) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += member_patience.count();
    const int error = pthread_mutex_timedlock(&domain.shared().mutex, &deadline);
    if (error == EOWNERDEAD) pthread_mutex_consistent(&domain.shared().mutex);
    locked_ = error == 0 || error == EOWNERDEAD;
}

XrcDomain::Guard::~Guard() {
    if (locked_) pthread_mutex_unlock(&domain_.shared().mutex);
}

XrcDomain::~XrcDomain() {
    if (publication_) fabric_.withdraw(*publication_);
}

XrcDomain::Shared& XrcDomain::shared() const noexcept { return *reinterpret_cast<Shared*>(memory_.bytes().data()); }

TargetRecord& XrcDomain::target(std::uint32_t place) const noexcept { return shared().targets[place]; }

std::uint32_t XrcDomain::places_used() const noexcept { return std::min(shared().used, most_targets); }

int XrcDomain::map(UniqueFd file) {
    if (sealed_size(file) != sizeof(Shared)) return EPROTO;
    Result<Mapping> memory = Mapping::shared(file.get(), 0, sizeof(Shared));
    if (!memory) return memory.error().system_errno();
    memory_ = std::move(*memory);
    file_ = std::move(file);
    return 0;
}

int XrcDomain::create() {
    Result<UniqueFd> file = create_sealed_file(xrc_file_label, sizeof(Shared));
    if (!file) return file.error().system_errno();
    if (const int error = map(std::move(*file)); error != 0) return error;
    pthread_mutexattr_t attributes{};
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    const int error = pthread_mutex_init(&shared().mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return error;
}

// A member publishes where its descriptor is under /proc. Opening that gives this one locks of its own.
bool XrcDomain::join(const std::string& member) {
    const std::string path = concat("/proc/", member);
    std::array<char, 64> link{};
    if (readlink(path.c_str(), link.data(), link.size() - 1) < 0 ||
        !std::string_view(link.data()).starts_with(concat("/memfd:", xrc_file_label, ' '))) {
        return false;
    }
    UniqueFd file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    return file && map(std::move(file)) == 0;
}

int XrcDomain::open_shared(int fd, std::uint32_t flags) {
    struct stat status{};
    if (fstat(fd, &status) != 0) return errno;
    // Not a duplicate, since closing that would drop the application's record locks.
    inode_.reset(::open(concat("/proc/self/fd/", fd).c_str(), O_PATH | O_CLOEXEC));
    if (!inode_) return errno;
    const std::string name = concat("xrc/", status.st_dev, '.', status.st_ino);
    const Result<Socket> turn = take_turn_at(fabric_.rendezvous(), name);
    if (!turn) return turn.error().system_errno();

    const Directory::Key key = fabric_.key_of(name);
    const auto others = fabric_.directory().others(key);
    const bool unused = others && others->empty() && fabric_.directory().own_entries(key) == 0;

    // A member may leave between the two steps, so a failure counts only if it is still there afterwards.
    for (int round = 0; !file_; ++round) {
        const auto members = unused ? std::vector<std::string>() : fabric_.rendezvous().list(name + '/');
        if (!members) return members.error().system_errno();
        if (members->empty()) {
            if (const int error = (flags & O_CREAT) != 0 ? create() : EAGAIN; error != 0) return error;
        } else if ((flags & O_EXCL) != 0) {
            return EINVAL;
        } else if (std::ranges::none_of(*members, [this](const std::string& one) { return join(one); }) && round != 0) {
            return EACCES;
        }
    }
    const Result<int> published = fabric_.publish(concat(name, '/', getpid(), "/fd/", file_.get()), key);
    if (!published) return published.error().system_errno();
    publication_ = *published;
    return 0;
}

int XrcDomain::open(int fd, std::uint32_t flags) {
    const NoCancel no_cancel;
    return fd == -1 ? create() : open_shared(fd, flags);
}

bool XrcDomain::alive(std::uint32_t place) const {
    return target(place).number != 0 &&
           (holds_.contains(place) || lock_place(file_, F_OFD_GETLK, F_WRLCK, place) != F_UNLCK);
}

std::optional<std::uint32_t> XrcDomain::find(std::uint32_t number) const {
    for (std::uint32_t place = 0; place < places_used(); ++place) {
        if (target(place).number == number && alive(place)) return place;
    }
    return std::nullopt;
}

std::optional<std::uint32_t> XrcDomain::target_for(const Packet& request) {
    const auto connected = [&](const TargetRecord& record) {
        return record.number != 0 && record.context.peer == request.source &&
               record.state >= QueuePairState::ready_to_receive && record.state <= QueuePairState::drained;
    };
    // An initiator's number may have been used before, by one whose target is still there.
    const auto in_step = [&](const TargetRecord& record) {
        return record.context.receive_sequence == request.sequence;
    };
    if (const auto last = last_places_.find(request.source); last != last_places_.end()) {
        if (connected(target(last->second)) && in_step(target(last->second))) return last->second;
        last_places_.erase(last);
    }
    std::optional<std::uint32_t> found;
    for (std::uint32_t place = 0; place < places_used(); ++place) {
        if (connected(target(place)) && (!found || in_step(target(place))) && alive(place)) found = place;
    }
    if (found) last_places_[request.source] = *found;
    return found;
}

std::optional<std::uint32_t> XrcDomain::add(std::uint32_t number) {
    std::uint32_t place = 0;
    while (place < places_used() && target(place).number != 0) ++place;
    // Only now is it worth a system call for each, to find those of members that have died.
    if (place == most_targets) {
        for (place = 0; place < most_targets && alive(place);) ++place;
    }
    if (place == most_targets) return std::nullopt;
    shared().used = std::max(places_used(), place + 1);
    target(place) = {number, QueuePairState::reset, {}};
    return place;
}

TargetHold::TargetHold(XrcDomain& parent, std::uint32_t own_place) : domain(parent), place(own_place) {
    if (domain->holds_[place]++ == 0) lock_place(domain->file_, F_OFD_SETLK, F_RDLCK, place);
}

TargetHold::~TargetHold() {
    const auto holds = domain->holds_.find(place);
    if (--holds->second != 0) return;
    domain->holds_.erase(holds);
    const XrcDomain::Guard guard(*domain);
    lock_place(domain->file_, F_OFD_SETLK, F_UNLCK, place);
    if (guard && !domain->alive(place)) domain->target(place).number = 0;
}

}  // namespace rdmx::embedded
