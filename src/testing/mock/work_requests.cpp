// The mock device's data path: it reads the work rings and fills the completion rings.

#include <endian.h>

#include <algorithm>

#include "abi/rxe.hpp"
#include "base/byte_order.hpp"
#include "testing/mock/script.hpp"
#include "testing/mock/verbs_objects.hpp"

namespace rdmx::testing::mock {
namespace {

using detail::Opcode;
using detail::RawCompletion;
using detail::RawSend;

constexpr std::size_t dma_size = 24;
constexpr std::size_t send_dma_offset = send_header_size - dma_size;
constexpr std::size_t receive_dma_offset = receive_header_size - dma_size;

/// What follows the `dma` fields at `offset` of an entry: its slices, or its inline bytes.
std::span<const std::byte> entry_tail(std::span<const std::byte> entry, std::size_t offset) {
    return entry.subspan(offset + dma_size);
}

std::vector<Slice> entry_slices(std::span<const std::byte> entry, std::size_t offset) {
    const std::span<const std::byte> tail = entry_tail(entry, offset);
    const std::size_t count = load<std::uint32_t>(entry, offset + offsetof(rxe_dma_info, num_sge));
    std::vector<Slice> slices;
    for (std::size_t i = 0; i < std::min(count, tail.size() / sizeof(rxe_sge)); ++i) {
        const auto raw = load<rxe_sge>(tail, i * sizeof(rxe_sge));
        slices.emplace_back(std::span(reinterpret_cast<const std::byte*>(raw.addr), raw.length), raw.lkey);
    }
    return slices;
}

CompletionKind kind_of(Opcode opcode) noexcept {
    switch (opcode) {
        case Opcode::write:
        case Opcode::write_with_immediate: return CompletionKind::write;
        case Opcode::read: return CompletionKind::read;
        case Opcode::compare_swap: return CompletionKind::compare_swap;
        case Opcode::fetch_add: return CompletionKind::fetch_add;
        case Opcode::invalidate: return CompletionKind::invalidate;
        case Opcode::bind_window: return CompletionKind::bind_window;
        default: return CompletionKind::send;
    }
}

bool fills_local_memory(const PostedRequest& request) noexcept {
    return request.kind != CompletionKind::send && request.kind != CompletionKind::write;
}

/// Whether the request's memory is registered for what it does. Until that is known, it must not be touched.
bool permitted(const Session& session, const KernelQueuePair& queue_pair, const PostedRequest& request) {
    const bool shared = request.kind == CompletionKind::receive && queue_pair.shared != nullptr;
    const std::uint32_t domain = shared ? queue_pair.shared->domain : queue_pair.domain;
    return std::all_of(request.local.begin(), request.local.end(), [&](const Slice& slice) {
        const auto start = reinterpret_cast<std::uintptr_t>(slice.bytes().data());
        return slice.size() == 0 || std::any_of(session.regions.begin(), session.regions.end(), [&](const auto& item) {
                   const KernelRegion& region = item.second;
                   return region.key == slice.local_key() && region.domain == domain &&
                          (region.writable || !fills_local_memory(request)) && start >= region.start &&
                          start - region.start + slice.size() <= region.length;
               });
    });
}

void read_target(const Session& session, const KernelQueuePair& queue_pair, const abi::rxe::SendEntry& raw,
                 PostedRequest& request) {
    if (queue_pair.type == QueuePairType::datagram) {
        for (const auto& [handle, address] : session.address_handles) {
            if (address_handle_number(handle) != raw.remote.datagram.address_handle) continue;
            request.destination = Destination{address.route, raw.remote.datagram.queue_pair, raw.remote.datagram.qkey};
        }
    } else if (request.kind == CompletionKind::read || request.kind == CompletionKind::write) {
        request.remote.address = raw.remote.memory.address;
        request.remote.key = raw.remote.memory.key;
    } else if (request.kind == CompletionKind::compare_swap || request.kind == CompletionKind::fetch_add) {
        request.remote.address = raw.remote.atomic.address;
        request.remote.key = raw.remote.atomic.key;
        request.compare_or_add = raw.remote.atomic.compare_or_add;
        request.swap = raw.remote.atomic.swap;
    }
}

PostedRequest read_send(const Session& session, const KernelQueuePair& queue_pair, std::span<const std::byte> entry) {
    const auto raw = load<abi::rxe::SendEntry>(entry);
    const Opcode opcode{raw.opcode};
    PostedRequest request{.id = raw.id,
                          .kind = kind_of(opcode),
                          .signalled = (raw.flags & RawSend::signalled) != 0 || queue_pair.attributes->sq_sig_all != 0,
                          .solicited = (raw.flags & RawSend::solicited) != 0,
                          .fence = (raw.flags & RawSend::fence) != 0,
                          .inline_data = (raw.flags & RawSend::inline_data) != 0};
    if (opcode == Opcode::send_with_immediate || opcode == Opcode::write_with_immediate) {
        request.immediate = be32toh(raw.immediate_or_key);
    }
    if (opcode == Opcode::send_with_invalidate) request.invalidate = raw.immediate_or_key;
    request.remote.size = raw.transfer.length;
    read_target(session, queue_pair, raw, request);

    if (request.inline_data) {
        std::span<const std::byte> bytes = entry_tail(entry, send_dma_offset);
        bytes = bytes.first(std::min<std::size_t>(bytes.size(), request.remote.size));
        request.data.assign(bytes.begin(), bytes.end());
        return request;
    }
    request.local = entry_slices(entry, send_dma_offset);
    if (!fills_local_memory(request) && permitted(session, queue_pair, request)) {
        for (const Slice& slice : request.local) {
            request.data.insert(request.data.end(), slice.bytes().begin(), slice.bytes().end());
        }
    }
    return request;
}

/// Copies `data` into the request's memory, and says how it ends.
CompletionStatus carry_out(const Session& session, const KernelQueuePair& queue_pair, const PostedRequest& request,
                           std::span<const std::byte> data, CompletionStatus wanted) {
    if (wanted != CompletionStatus::success) return wanted;
    if (!permitted(session, queue_pair, request)) return CompletionStatus::local_protection_error;
    if (!fills_local_memory(request)) return wanted;
    for (const Slice& slice : request.local) {
        const std::size_t size = std::min<std::size_t>(slice.size(), data.size());
        std::copy_n(data.begin(), size, slice.bytes().begin());
        data = data.subspan(size);
    }
    return data.empty() ? wanted : CompletionStatus::local_length_error;
}

ib_uverbs_wc raw_completion(const KernelQueuePair& queue_pair, const MockCompletion& completion) noexcept {
    ib_uverbs_wc raw{};
    raw.wr_id = completion.id;
    raw.status = static_cast<std::uint32_t>(completion.status);
    raw.opcode = static_cast<std::uint32_t>(completion.kind);
    raw.byte_len = completion.size;
    raw.ex.imm_data = htobe32(completion.immediate.value_or(0));
    raw.wc_flags = completion.immediate ? RawCompletion::with_immediate : 0;
    raw.qp_num = queue_pair.number;
    raw.port_num = queue_pair.attributes->port_num;
    return raw;
}

/// The header of a packet to the port's first GID, from 192.0.2.2 or 2001:db8::2.
std::vector<std::byte> datagram_header(const MockPort& port) {
    std::vector<std::byte> header(datagram_header_size);
    const auto put = [&header](std::ptrdiff_t offset, std::span<const std::uint8_t> bytes) {
        std::copy_n(std::as_bytes(bytes).begin(), bytes.size(), header.begin() + offset);
    };
    if (port.gids.empty()) return header;
    const Gid& local = port.gids.front().gid;
    if (!local.is_ipv4()) {
        put(0, std::array<std::uint8_t, 8>{0x60, 0, 0, 0, 0, 0, IPPROTO_UDP, 64});
        put(8, address_of_test("2001:db8::2").gid().bytes);
        put(24, local.bytes);
        return header;
    }
    put(20, std::array<std::uint8_t, 16>{0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, IPPROTO_UDP, 0, 0, 192, 0, 2, 2});
    put(36, std::span(local.bytes).last(4));
    std::uint32_t sum = 0;
    for (std::size_t offset = 20; offset < header.size(); offset += 2)
        sum += load_big_endian<std::uint16_t>(header, offset);
    while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16U);
    store_big_endian(header, 30, static_cast<std::uint16_t>(~sum));
    return header;
}

void end_oldest_send(Session& session, KernelQueuePair& queue_pair, CompletionStatus status) {
    const PostedRequest& request = queue_pair.sent[queue_pair.completed++];
    queue_pair.send_ring.consume();
    if (!request.signalled && status == CompletionStatus::success) return;
    session.add_completion(queue_pair,
                           {.id = request.id, .status = status, .kind = request.kind, .size = request.remote.size});
}

}  // namespace

PostedRequest posted_receive(const KernelQueuePair& queue_pair, std::uint32_t position) {
    const std::span<const std::byte> entry = queue_pair.receives().entry(position);
    return {.id = load<std::uint64_t>(entry),
            .kind = CompletionKind::receive,
            .local = entry_slices(entry, receive_dma_offset)};
}

void Session::raise(AsyncEventKind kind, std::uint64_t element, const void* source) {
    const ib_uverbs_async_event_desc event{
        .element = element, .event_type = static_cast<std::uint32_t>(kind), .reserved = 0};
    if (async_events) async_events->push({source, bytes_of(event)});
}

void Session::add_completion(std::uint32_t queue, const ib_uverbs_wc& completion, bool solicited) {
    KernelCompletionQueue& own = completion_queues.at(queue);
    if (!own.ring.produce(bytes_of(completion))) {
        raise(AsyncEventKind::completion_queue_error, own.user_handle, &own);
    } else if (own.armed == NotifyOn::any || (own.armed && (solicited || completion.status != 0))) {
        own.armed.reset();
        if (own.channel) own.channel->push({&own, bytes_of(own.user_handle)});
    }
}

void Session::add_completion(const KernelQueuePair& queue_pair, const MockCompletion& completion) {
    const bool received = completion.kind >= CompletionKind::receive;
    add_completion(received ? queue_pair.receive_completions : queue_pair.send_completions,
                   raw_completion(queue_pair, completion));
}

void Session::fetch_sends(KernelQueuePair& queue_pair) {
    const std::uint32_t count = queue_pair.send_ring.count();
    for (auto next = static_cast<std::uint32_t>(queue_pair.sent.size() - queue_pair.completed); next < count; ++next) {
        queue_pair.sent.push_back(read_send(*this, queue_pair, queue_pair.send_ring.entry(next)));
    }
}

void Session::finish_send(KernelQueuePair& queue_pair, const MockOutcome& outcome) {
    const PostedRequest& request = queue_pair.sent[queue_pair.completed];
    const bool lost = queue_pair.type == QueuePairType::datagram && !request.destination;
    const CompletionStatus status = lost ? CompletionStatus::local_operation_error
                                         : carry_out(*this, queue_pair, request, outcome.data, outcome.status);
    end_oldest_send(*this, queue_pair, status);
    if (status != CompletionStatus::success) flush(queue_pair);
}

void Session::finish_receive(KernelQueuePair& queue_pair, const MockOutcome& outcome) {
    const bool datagram = queue_pair.type == QueuePairType::datagram;
    const MockPort* port = adapter->port(queue_pair.attributes->port_num);
    std::vector<std::byte> message = datagram && port != nullptr ? datagram_header(*port) : std::vector<std::byte>();
    message.insert(message.end(), outcome.data.begin(), outcome.data.end());

    const PostedRequest request = posted_receive(queue_pair, 0);
    const CompletionStatus status = carry_out(*this, queue_pair, request, message, outcome.status);
    KernelSharedQueue* const shared = queue_pair.shared;
    (shared != nullptr ? shared->ring : queue_pair.receive_ring).consume();
    if (shared != nullptr && shared->ring.count() < shared->limit) {
        shared->limit = 0;
        raise(AsyncEventKind::shared_receive_limit_reached, shared->user_handle, shared);
    }
    ib_uverbs_wc completion = raw_completion(queue_pair, {.id = request.id,
                                                          .status = status,
                                                          .kind = CompletionKind::receive,
                                                          .size = static_cast<std::uint32_t>(message.size()),
                                                          .immediate = outcome.immediate});
    if (adapter->is(Transport::infiniband)) {
        completion.slid = peer_lid;
    } else {
        completion.wc_flags |= RawCompletion::with_header;
    }
    if (datagram) completion.src_qp = MockPeer().parameters.queue_pair;
    add_completion(queue_pair.receive_completions, completion, outcome.solicited);
    if (status != CompletionStatus::success) flush(queue_pair);
}

void Session::flush(KernelQueuePair& queue_pair) {
    queue_pair.state = QueuePairState::error;
    fetch_sends(queue_pair);
    while (queue_pair.completed < queue_pair.sent.size()) end_oldest_send(*this, queue_pair, CompletionStatus::flushed);
    while (queue_pair.receive_ring.count() > 0) {
        const std::uint64_t id = posted_receive(queue_pair, 0).id;
        queue_pair.receive_ring.consume();
        add_completion(queue_pair, {.id = id, .status = CompletionStatus::flushed, .kind = CompletionKind::receive});
    }
    if (queue_pair.shared != nullptr && !std::exchange(queue_pair.told_last_receive, true) &&
        !adapter->is(Transport::iwarp)) {
        raise(AsyncEventKind::last_receive_reached, queue_pair.user_handle, &queue_pair);
    }
}

}  // namespace rdmx::testing::mock
