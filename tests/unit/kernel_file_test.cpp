#include "abi/kernel_file.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "support/results.hpp"

namespace rdmx::test {
namespace {

TEST(KernelFile, OpensNonBlockingAndCloseOnExec) {
    const auto file = abi::KernelFile::open("/dev/null").value();
    EXPECT_NE(fcntl(file->fd(), F_GETFL) & O_NONBLOCK, 0);
    EXPECT_NE(fcntl(file->fd(), F_GETFD) & FD_CLOEXEC, 0);
    EXPECT_EQ(file->ioctl(0, nullptr), ENOTTY);
    EXPECT_EQ(abi::KernelFile::open("/dev/null/below").error().system_errno(), ENOTDIR);
}

TEST(KernelFile, WritesABatchInOrderAndReadsWithoutBlocking) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
    abi::KernelFile writer{UniqueFd(ends[1])};
    const auto reader = writer.adopt(ends[0]).value();
    std::array<std::byte, 3> received{};
    EXPECT_EQ(reader->read(received).error, EAGAIN);

    const std::array sent{std::byte{1}, std::byte{2}, std::byte{3}};
    std::vector<std::span<const std::byte>> batch{std::span(sent).first(1), std::span(sent).last(2)};
    EXPECT_EQ(writer.write_batch(batch).bytes, 3U);
    EXPECT_EQ(reader->read(received).bytes, 3U);
    EXPECT_EQ(received, sent);
    batch.resize(abi::DeviceFile::max_batch + 1);
    EXPECT_EQ(writer.write_batch(batch).error, EINVAL);
}

TEST(KernelFile, NoCallIsACancellationPoint) {
    bool finished = false;
    std::thread([&] {
        pthread_cancel(pthread_self());
        {
            const auto file = abi::KernelFile::open("/dev/null").value();
            std::array<std::byte, 1> byte{};
            const std::array<std::span<const std::byte>, 1> batch{byte};
            file->write(byte);
            file->write_batch(batch);
            file->read(byte);
        }
        finished = true;
    }).join();
    EXPECT_TRUE(finished);
}

}  // namespace
}  // namespace rdmx::test
