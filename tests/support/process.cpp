#include "support/process.hpp"

#include <dirent.h>
#include <pthread.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <thread>

#include "support/waiting.hpp"

// These exist under ThreadSanitizer.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
// NOLINTEND(readability-identifier-naming)

namespace rdmx::test {
namespace {

// ThreadSanitizer sees no more of a thread's locks once pthread_cancel() has unwound it out of a blocking call, and
// takes what destructors then do under them for races. So it is shown no access of such a thread, reads included.
void run_unseen_by_thread_sanitizer(const std::function<void()>& body) {
    if (&AnnotateIgnoreWritesBegin == nullptr) return body();
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    const std::unique_ptr<const char, void (*)(const char*)> until_unwound(
        __FILE__, [](const char* file) { AnnotateIgnoreWritesEnd(file, __LINE__); });
    body();
}

bool thread_sleeps(pid_t thread) {
    std::string status;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), status);
    return status.find(") S ") != std::string::npos;
}

// ThreadSanitizer knows a thread by its stack, and in a child the C library hands out those of the parent's threads
// again, unless they are too small.
void outgrow_inherited_stacks() {
    pthread_attr_t attributes{};
    if (pthread_getattr_default_np(&attributes) != 0) return;
    std::size_t size = 0;
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_setstacksize(&attributes, 2 * size);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

#if defined(__SANITIZE_ADDRESS__)
// The runtime of GCC 12's AddressSanitizer takes none of its locks around fork(). If another thread is inside it then,
// as one that has just started is, the child hangs. Some tests fork beside a busy thread on purpose, so this gives up.
void let_other_threads_settle() {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
    std::error_code no_descriptor;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_descriptor)) {
        const pid_t thread = std::stoi(task.path().filename());
        while (thread != gettid() && !thread_sleeps(thread) && std::chrono::steady_clock::now() < limit) sched_yield();
    }
}

[[gnu::constructor]] void settle_before_every_fork() { pthread_atfork(let_other_threads_settle, nullptr, nullptr); }
#endif

void report_exceptions(const std::function<void()>& body) {
    try {
        body();
    } catch (const std::exception& exception) {
        ADD_FAILURE() << exception.what();
    }
}

}  // namespace

std::pair<int, int> linux_version() {
    utsname system{};
    uname(&system);
    std::pair<int, int> version;
    char dot = 0;
    std::istringstream(system.release) >> version.first >> dot >> version.second;
    return version;
}

std::size_t open_descriptors() {
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
    if (!folder) throw std::runtime_error("cannot list /proc/self/fd");
    std::size_t count = 0;
    while (readdir(folder.get()) != nullptr) ++count;  // NOLINT(concurrency-mt-unsafe): the stream is not shared.
    return count;
}

std::size_t mapped_bytes() {
    std::ifstream maps("/proc/self/maps");
    std::size_t total = 0;
    for (std::string line; std::getline(maps, line);) {
        if (line.ends_with("[heap]") || line.ends_with("[stack]")) continue;
        total += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - std::stoull(line, nullptr, 16);
    }
    return total;
}

::testing::AssertionResult passes_in_child(const std::function<void()>& body) {
    static_cast<void>(std::fflush(nullptr));
    const pid_t child = fork();
    if (child < 0) return ::testing::AssertionFailure() << "cannot fork";
    if (child == 0) {
        outgrow_inherited_stacks();
        report_exceptions(body);
        static_cast<void>(std::fflush(nullptr));
        _exit(::testing::Test::HasFailure() ? 1 : 0);
    }
    int status = 0;
    if (!eventually([&] { return waitpid(child, &status, WNOHANG) == child; })) {
        kill(child, SIGKILL);
        waitpid(child, &status, 0);
        return ::testing::AssertionFailure() << "the child hung";
    }
    if (status == 0) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the child ended with wait status " << status;
}

::testing::AssertionResult unwinds_when_cancelled(const std::function<void()>& wait,
                                                  const std::function<void()>& meanwhile) {
    std::atomic<pid_t> sleeper{0};
    std::atomic<bool> unwound{false};
    bool returned = false;
    std::thread thread([&] {
        const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> guard(
            &unwound, [](std::atomic<bool>* flag) { *flag = true; });
        sleeper = gettid();
        run_unseen_by_thread_sanitizer(wait);
        returned = true;
    });
    const auto falls_asleep = [&] { return eventually([&] { return unwound || thread_sleeps(sleeper); }); };
    bool slept = falls_asleep();
    if (meanwhile) {
        report_exceptions(meanwhile);
        slept = slept && falls_asleep();
    }
    pthread_cancel(thread.native_handle());
    thread.join();
    if (slept && unwound && !returned) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << (returned ? "the wait returned"
                                                      : "the thread was not unwound in its sleep");
}

void while_asleep(const std::function<void()>& wait, const std::function<void()>& wake) {
    const std::jthread waker([&wake, sleeper = gettid()] {
        EXPECT_TRUE(eventually([sleeper] { return thread_sleeps(sleeper); }));
        report_exceptions(wake);
    });
    wait();
}

}  // namespace rdmx::test
