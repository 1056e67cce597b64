#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <span>

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/verbs/protection_domain.hpp>

#include "partner.hpp"

namespace bench {

inline constexpr std::uint32_t send_depth = 256;
inline constexpr std::uint32_t receive_depth = 1024;
inline constexpr std::uint32_t inline_limit = 16;
inline constexpr std::uint32_t batch_size = 32;

/// One end of a connection, with a buffer to send from and one to receive in.
class End {
public:
    enum class Role : std::uint8_t { client, server };

    End(const Job& job, const Partner& partner, Role role) {
        id_ = channel_.create_id().value();
        if (role == Role::server) {
            id_.listen(job.address).value();
            partner.tell(id_.local_address().value());
            auto request = next<rdmx::cm::ConnectRequest>();
            prepare(job, request.device().value());
            accepted_ = request.accept(queue_pair).value();
        } else {
            id_.resolve_address(partner.hear<rdmx::Address>()).value();
            next<rdmx::cm::AddressResolved>();
            id_.resolve_route().value();
            next<rdmx::cm::RouteResolved>();
            prepare(job, id_.device().value());
            id_.connect(queue_pair).value();
        }
        next<rdmx::cm::Established>();
        partner.tell(std::array{memory_.remote(0, job.size), memory_.remote(spacing(job), job.size)});
        const auto theirs = partner.hear<std::array<rdmx::RemoteBuffer, 2>>();
        their_outbox = theirs[0];
        their_inbox = theirs[1];
    }

    /// How far apart the two buffers start.
    static std::size_t spacing(const Job& job) noexcept { return (std::size_t{job.size} + 4095) / 4096 * 4096; }

private:
    template <class Event>
    Event next() {
        rdmx::cm::Event event = channel_.next(std::chrono::seconds(30)).value();
        require(event.is<Event>(), "the connection failed");
        return std::move(*event.get_if<Event>());
    }

    void prepare(const Job& job, const rdmx::Device& device) {
        const auto domain = device.create_protection_domain().value();
        const auto access = rdmx::Access::remote_read | rdmx::Access::remote_write;
        if (job.application_memory) heap_.resize(2 * spacing(job));
        memory_ =
            (heap_.empty() ? domain.allocate(2 * spacing(job), access) : domain.register_memory(heap_, access)).value();
        outbox = memory_.slice(0, job.size);
        inbox = memory_.slice(spacing(job), job.size);
        completions =
            device.create_completion_queue({.capacity = send_depth + receive_depth, .polled_only = true}).value();
        const rdmx::QueuePairCapacity capacity{
            .send_depth = send_depth, .receive_depth = receive_depth, .inline_bytes = inline_limit};
        queue_pair = domain.create_queue_pair(completions, {.capacity = capacity}).value();
    }

    rdmx::cm::EventChannel channel_ = rdmx::cm::EventChannel::create(rdmx::Context::open().value()).value();
    rdmx::cm::Id id_;
    rdmx::cm::Id accepted_;
    std::vector<std::byte> heap_;
    rdmx::MemoryRegion memory_;

public:
    rdmx::CompletionQueue completions;
    rdmx::QueuePair queue_pair;
    rdmx::Slice outbox;
    rdmx::Slice inbox;
    rdmx::RemoteBuffer their_outbox;
    rdmx::RemoteBuffer their_inbox;
};

/// What one poll found.
struct Polled {
    std::uint32_t received = 0;
    std::uint64_t last_sent = 0;  ///< The id of the latest request of the send queue, or 0.
};

/// Posts and polls through rdmx. Each request is posted by itself, but receives go in batches.
class OwnCalls {
public:
    explicit OwnCalls(End& end) : end_(end) { receives_.fill({.local = end.inbox}); }

    void send(rdmx::Slice bytes, std::uint64_t id, bool signalled) {
        const bool small = bytes.size() <= inline_limit;
        end_.queue_pair.post(rdmx::Send{.local = bytes, .id = id, .signalled = signalled, .inline_data = small})
            .value();
    }
    void receive(std::uint32_t count) {
        if (count == 1) return end_.queue_pair.post(receives_[0]).value();
        end_.queue_pair.post(std::span<const rdmx::Receive>(receives_).first(count)).value();
    }
    Polled poll() {
        Polled polled;
        for (const rdmx::Completion& done : end_.completions.poll(space_).value()) {
            if (!done.ok()) done.result().value();
            if (done.kind() == rdmx::CompletionKind::receive) {
                ++polled.received;
            } else {
                polled.last_sent = done.id();
            }
        }
        return polled;
    }

private:
    End& end_;
    std::array<rdmx::Receive, batch_size> receives_;
    std::array<rdmx::Completion, batch_size> space_{};
};

/// The same with libibverbs' own calls, on requests that are built once.
class DirectCalls {
public:
    explicit DirectCalls(End& end)
        : qp_(end.queue_pair.native().value()), cq_(end.completions.native().value()), inbox_(describe(end.inbox)) {
        for (ibv_recv_wr& each : receives_) each = {.wr_id = 0, .next = &each + 1, .sg_list = &inbox_, .num_sge = 1};
        receives_.back().next = nullptr;
        send_.sg_list = &outbox_;
        send_.num_sge = 1;
        send_.opcode = IBV_WR_SEND;
    }
    DirectCalls(const DirectCalls&) = delete;
    DirectCalls& operator=(const DirectCalls&) = delete;

    void send(rdmx::Slice bytes, std::uint64_t id, bool signalled) {
        outbox_ = describe(bytes);
        send_.wr_id = id;
        send_.send_flags = signalled ? unsigned{IBV_SEND_SIGNALED} : 0U;
        if (bytes.size() <= inline_limit) send_.send_flags |= IBV_SEND_INLINE;
        ibv_send_wr* refused = nullptr;
        require(ibv_post_send(qp_, &send_, &refused) == 0, "ibv_post_send failed");
    }
    void receive(std::uint32_t count) {
        ibv_recv_wr* refused = nullptr;
        require(ibv_post_recv(qp_, &receives_[batch_size - count], &refused) == 0, "ibv_post_recv failed");
    }
    Polled poll() {
        Polled polled;
        const int count = ibv_poll_cq(cq_, batch_size, space_.data());
        require(count >= 0, "ibv_poll_cq failed");
        for (const ibv_wc& done : std::span(space_).first(static_cast<std::size_t>(count))) {
            require(done.status == IBV_WC_SUCCESS, "a request failed");
            if (done.opcode == IBV_WC_RECV) {
                ++polled.received;
            } else {
                polled.last_sent = done.wr_id;
            }
        }
        return polled;
    }

private:
    static ibv_sge describe(rdmx::Slice slice) noexcept {
        return {reinterpret_cast<std::uintptr_t>(slice.bytes().data()), slice.size(), slice.local_key()};
    }

    ibv_qp* qp_;
    ibv_cq* cq_;
    ibv_sge inbox_;
    ibv_sge outbox_{};
    ibv_send_wr send_{};
    std::array<ibv_recv_wr, batch_size> receives_{};
    std::array<ibv_wc, batch_size> space_{};
};

}  // namespace bench
