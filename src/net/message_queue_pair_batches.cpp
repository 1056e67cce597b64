// Operations of the send queue that are not one request with one slice: gather sends, batches, fences and flushes.

#include <array>
#include <new>

#include "base/text.hpp"
#include "net/message_queue_pair.hpp"

namespace rdmx::net {

void MessageQueuePair::submit_gather(Operation& operation, std::span<const BufferView> parts) {
    using SliceList = std::array<Slice, most_send_slices>;
    SliceList slices;
    std::size_t count = 0;
    for (const BufferView& part : parts) {
        if (!check_memory(operation, part)) return;
        // Some adapters read a length of 0 as 2 GiB.
        if (part.size() == 0) continue;
        if (count < slices.size()) slices[count] = part.as_slice();
        ++count;
        operation.sending.bytes += part.size();
    }
    if (!check_size(operation, operation.sending.bytes)) return;
    if (count > send_slices_) {
        refuse(operation, Errc::limit_exceeded,
               concat("the message has ", count, " parts, but at most ", send_slices_,
                      " can be sent without a copy; pass their bytes() instead"));
        return;
    }
    const auto request = [&operation, count](const SliceList& list) {
        return Send{.local = std::span(list).first(count), .id = operation.work_id()};
    };
    if (can_post_next() && post(operation, request(slices))) return;
    const auto kept = std::make_shared<SliceList>(slices);
    operation.attachment = kept;
    operation.request = request(*kept);
    enqueue(operation);
}

void MessageQueuePair::submit_gather(Operation& operation, std::span<const std::span<const std::byte>> parts) {
    std::uint64_t& size = operation.sending.bytes;
    for (const auto part : parts) size += part.size();
    if (!check_size(operation, size) || !add_buffer(operation)) return;
    auto place = operation.slot->buffer.bytes().begin();
    for (const auto part : parts) place = std::ranges::copy(part, place).out;
    submit(operation, Send{.local = operation.slot->buffer.as_slice().slice(0, size),
                           .id = operation.work_id(),
                           .inline_data = size != 0 && size <= inline_bytes_});
}

void MessageQueuePair::submit_batch(Operation& operation, std::span<const Transfer> transfers) {
    if (operation.done) return;
    std::uint64_t bytes = 0;
    for (const Transfer& transfer : transfers) {
        if (!Internal::usable_in(transfer.local, identity_) || transfer.local.size() > transfer.remote.size)
            [[unlikely]] {
            return refuse_transfer(operation, transfer, static_cast<std::size_t>(&transfer - transfers.data()));
        }
        bytes += transfer.local.size();
    }
    if (transfers.empty()) return loop->finish(operation);
    operation.sending.bytes = bytes;
    operation.sending.batched = true;
    operation.sending.batch = {transfers.size(), shape_.send_depth};
    if (can_post_next() && post_batch(operation, transfers)) return;
    enqueue(operation);
    try {
        operation.attachment = std::make_shared<std::vector<Transfer>>(transfers.begin(), transfers.end());
    } catch (const std::bad_alloc&) {
        // A part may be posted, and the caller is about to take its memory back.
        loop->give_up(operation, Errc::out_of_resources, "there is no memory to keep the batch until it is posted");
    }
}

void MessageQueuePair::refuse_transfer(Operation& operation, const Transfer& transfer, std::size_t index) {
    const std::string cause = Internal::usable_in(transfer.local, identity_)
                                  ? concat("the remote buffer has ", transfer.remote.size,
                                           " bytes, which is smaller than the ", transfer.local.size(), " local bytes")
                                  : std::string(foreign_memory);
    refuse(operation, Errc::invalid_argument, concat("in transfer ", index, " of the batch, ", cause));
}

bool MessageQueuePair::post_batch(Operation& operation, std::span<const Transfer> transfers) {
    BatchProgress& batch = operation.sending.batch;
    const std::size_t end = batch.reach(shape_.send_depth - in_flight_);
    const std::uint64_t id = operation.work_id();
    const bool reads = operation.sending.kind == SendKind::read;
    std::vector<WorkRequest>& chain = loop_domain_->chain;
    chain.clear();
    for (std::size_t next = batch.posted(); next != end;) {
        for (const std::size_t run_end = batch.end_of_run(next); next != run_end;) {
            const auto& [local, remote] = transfers[next];
            const bool last = ++next == run_end;
            if (reads) {
                chain.emplace_back(Read{.local = local.as_slice(), .remote = remote, .id = id, .signalled = last});
            } else {
                chain.emplace_back(Write{.local = local.as_slice(), .remote = remote, .id = id, .signalled = last});
            }
        }
    }
    const BatchResult outcome = queue_pair.post(chain);
    batch.note_posted(outcome.posted());
    in_flight_ += static_cast<std::uint32_t>(outcome.posted());
    operation.posted = batch.posted() != 0;
    if (!outcome) [[unlikely]] {
        if (!operation.posted) return on_post_failed(operation, outcome.error());
        on_batch_cut_short(operation, outcome.error());
        return false;
    }
    if (!batch.all_posted()) return false;
    list_as_posted(operation);
    return true;
}

/// What has been posted may end with unsignalled requests, so only the end of the queue pair tells when the device has
/// let go of their memory.
void MessageQueuePair::on_batch_cut_short(Operation& operation, const Error& error) {
    const BatchProgress& batch = operation.sending.batch;
    if (error.code() == Errc::queue_full && (!posted_.empty() || batch.expects_completion())) return;
    if (error.code() == Errc::flushed) return note_flushing();
    const Error why = unexpected_refusal(error);
    if (!reason_) culprit_ = operation.work_id();
    fail(explained(why, why.code(), operation.describe(),
                   concat("after ", batch.posted(), " of the transfers had been posted, ", why.cause(),
                          "; what is posted cannot be taken back, so the connection has been ended"),
                   Stage::transfer));
}

void MessageQueuePair::on_run_completed(Operation& operation) {
    in_flight_ -= operation.sending.batch.complete_run();
    if (operation.sending.batch.all_completed()) {
        dequeue(operation);
        finish_sent(operation);
    }
    if (!queued_.empty() || reports_sends_finished_) post_queued();
}

/// The fence is kept here and not by the device, since siw cannot fence a read.
void MessageQueuePair::fence() {
    if (reason_ || refusal_ || (queued_.empty() && !is_fetching())) return;
    Operation& operation = begin_send("fence", {}, SendKind::fence);
    operation.detach();
    stamp(operation);
    queued_.push_back(operation);
}

bool MessageQueuePair::is_fetching() const noexcept {
    bool found = false;
    posted_.for_each([&found](const Operation& operation) {
        const SendKind kind = operation.sending.kind;
        found = found || kind == SendKind::read || kind == SendKind::atomic || kind == SendKind::flush;
    });
    return found;
}

void MessageQueuePair::submit_flush(Operation& operation) {
    if (!operation.done && !(can_post_next() && post_flush(operation))) enqueue(operation);
}

/// A peer answers a read only after it has carried out all that came before, and reads complete in order.
bool MessageQueuePair::post_flush(Operation& operation) {
    const bool iwarp = domain_.device().info().transport == Transport::iwarp;
    // siw garbles its answer to an empty read that comes while it is sending. So on iWARP none is sent behind another
    // read, nor at all if a read has shown as much.
    if (iwarp && is_fetching()) return false;
    if (iwarp && (last_posted_ == SendKind::read || last_posted_ == SendKind::flush)) {
        dequeue(operation);
        loop->finish(operation);
        return true;
    }
    Result<> outcome = queue_pair.post(Read{.remote = nowhere_at_peer, .id = operation.work_id()});
    // Without reads, the acknowledgement of a write has to serve. iWARP has none.
    if (!outcome && outcome.error().code() == Errc::invalid_state && !iwarp) {
        outcome = queue_pair.post(Write{.remote = nowhere_at_peer, .id = operation.work_id()});
    }
    if (!outcome) return on_post_failed(operation, outcome.error());
    note_posted(operation);
    return true;
}

}  // namespace rdmx::net
