#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

#include <rdmx/rdmx.hpp>
#include <rdmx/testing/mock.hpp>

#include "support/bytes.hpp"
#include "support/results.hpp"
#include "support/waiting.hpp"

namespace rdmx::test {

using rdmx::testing::always;
using rdmx::testing::Command;
using rdmx::testing::EventNumber;
using rdmx::testing::Mock;
using rdmx::testing::MockOptions;
using rdmx::testing::MockUsage;

template <class Number>
Number number_at(std::span<const std::byte> bytes, std::size_t offset) {
    Number number{};
    if (offset + sizeof number > bytes.size()) throw std::out_of_range("the bytes end before that field");
    std::memcpy(&number, &bytes[offset], sizeof number);
    return number;
}

/// An rdma_cm command, written by hand: zeros, except for the header and what is put at offsets of the body.
class CmBytes {
public:
    CmBytes(std::uint32_t command, std::uint16_t in, std::uint16_t out) : bytes_(8U + in) {
        std::memcpy(bytes_.data(), &command, 4);
        std::memcpy(&bytes_[4], &in, 2);
        std::memcpy(&bytes_[6], &out, 2);
    }
    CmBytes& put(std::size_t offset, std::span<const std::byte> part) {
        for (const std::byte byte : part) bytes_.at(8 + offset++) = byte;
        return *this;
    }
    CmBytes& octets(std::size_t offset, std::initializer_list<std::uint8_t> part) {
        return put(offset, std::as_bytes(std::span(part)));
    }
    CmBytes& u16(std::size_t offset, std::uint16_t value) { return put(offset, std::as_bytes(std::span(&value, 1))); }
    CmBytes& u32(std::size_t offset, std::uint32_t value) { return put(offset, std::as_bytes(std::span(&value, 1))); }
    CmBytes& u64(std::size_t offset, std::uint64_t value) { return put(offset, std::as_bytes(std::span(&value, 1))); }
    /// An address stands here: anything but null.
    CmBytes& pointer(std::size_t offset) {
        pointer_ = 8 + offset;
        return *this;
    }

    [[nodiscard]] ::testing::AssertionResult matches(std::span<const std::byte> written) const {
        Bytes actual(written.begin(), written.end());
        if (pointer_ != 0) {
            if (number_at<std::uint64_t>(actual, pointer_) == 0) return ::testing::AssertionFailure() << "null pointer";
            std::memset(&actual[pointer_], 0, 8);
        }
        return same_bytes(actual, bytes_);
    }
    [[nodiscard]] const Bytes& bytes() const { return bytes_; }

private:
    Bytes bytes_;
    std::size_t pointer_ = 0;
};

inline Address address_of(std::string_view text) { return Address::parse(text).value(); }

/// Work that would go to a thread is done inside the call, so every outcome is there when it returns.
inline MockOptions mock_on(Transport transport) {
    return {.devices = {{.transport = transport}}, .worker_threads = false};
}

/// One id on a mock, with a queue pair for it.
struct MockedId {
    explicit MockedId(const MockOptions& options = mock_on(Transport::roce), PortSpace space = PortSpace::tcp)
        : mock(options),
          channel(cm::EventChannel::create(mock.context()).value()),
          device(mock.context().open_device().value()),
          domain(device.create_protection_domain().value()),
          completions(device.create_completion_queue().value()),
          queue_pair(domain
                         .create_queue_pair(completions, {.type = space == PortSpace::udp ? QueuePairType::datagram
                                                                                          : QueuePairType::reliable})
                         .value()),
          id(channel.create_id(space).value()) {}

    template <cm::EventType T>
    T take() {
        return next<T>(channel);
    }
    void resolve() {
        id.resolve_address("192.0.2.2:7471").value();
        take<cm::AddressResolved>();
        id.resolve_route().value();
        take<cm::RouteResolved>();
    }
    /// Leaves the id waiting for the peer's answer.
    void begin_connect(const cm::HandshakeOptions& options = {}) {
        resolve();
        mock.withhold(Command::connect);
        id.connect(queue_pair, options).value();
    }
    void connect() {
        resolve();
        id.connect(queue_pair).value();
        take<cm::Established>();
    }
    cm::ConnectRequest request(const rdmx::testing::MockPeer& peer = {}) {
        listener =
            channel.create_id(queue_pair.type() == QueuePairType::datagram ? PortSpace::udp : PortSpace::tcp).value();
        listener.listen(address_of("192.0.2.1:7471")).value();
        mock.peer_connects(listener, peer);
        return take<cm::ConnectRequest>();
    }

    /// The names of the events that are ready.
    std::string events() {
        std::string names;
        while (const auto event = channel.try_next().value()) {
            names += (names.empty() ? "" : " ") + std::string(to_string(event->kind()));
        }
        return names;
    }
    /// The commands since the last call, less those that only ask. A MODIFY_QP is shown as the state that it enters.
    std::string steps() {
        constexpr std::array states{"reset", "init", "rtr", "rts", "sqd", "sqe", "error"};
        constexpr std::array asking{Command::get_event, Command::query, Command::init_qp_attr, Command::query_port,
                                    Command::query_qp};
        std::string names;
        for (const auto& recorded : mock.commands()) {
            if (std::find(asking.begin(), asking.end(), recorded.command) != asking.end()) continue;
            const bool moves =
                recorded.command == Command::modify_qp && (number_at<std::uint32_t>(recorded.bytes, 76) & 1U) != 0;
            names += names.empty() ? "" : " ";
            names += moves ? states.at(number_at<std::uint8_t>(recorded.bytes, 104)) : to_string(recorded.command);
        }
        mock.forget_commands();
        return names;
    }
    /// The latest command of that kind.
    [[nodiscard]] rdmx::testing::RecordedCommand last(Command command) const {
        const auto all = mock.commands(command);
        return all.at(all.size() - 1);
    }

    Mock mock;
    cm::EventChannel channel;
    Device device;
    ProtectionDomain domain;
    CompletionQueue completions;
    QueuePair queue_pair;
    cm::Id id;
    cm::Id listener;
};

}  // namespace rdmx::test
