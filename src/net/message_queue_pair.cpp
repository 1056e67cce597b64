// A queue pair's beginning, its send queue and its end.

#include "net/message_queue_pair.hpp"

#include <cerrno>
#include <thread>

#include "base/text.hpp"

namespace rdmx::net {
namespace {

Result<> check_shape(std::string_view operation, const Device& device, const MessageQueuePair::Shape& shape) {
    const auto check = [&](std::string_view field, std::uint32_t value, std::uint32_t most) -> Result<> {
        if (value == 0) return Error(Errc::invalid_argument, operation, concat(field, " is 0, and must be at least 1"));
        if (value <= most) return {};
        return Error(Errc::limit_exceeded, operation,
                     concat(field, " is ", value, ", but ", quote(device.info().name), " allows at most ", most));
    };
    constexpr std::uint32_t largest_message = 1U << 31U;
    RDMX_TRY(check("send_depth", shape.send_depth, device.limits().max_queue_depth));
    RDMX_TRY(check("receive_depth", shape.receive_depth, device.limits().max_queue_depth));
    return check("max_message_size", shape.message_size, largest_message);
}

}  // namespace

/// The queue's own count says that there is room, so the usual advice for a full queue would be wrong.
Error MessageQueuePair::unexpected_refusal(const Error& error) {
    if (error.code() != Errc::queue_full) return error;
    return explained(error, Errc::out_of_resources, error.operation(),
                     concat("the device refused a request although its queue had room: ", describe_errno(ENOMEM)));
}

MessageQueuePair::MessageQueuePair(std::shared_ptr<LoopImpl> own_loop)
    : loop(std::move(own_loop)), token_(loop->enrol(*this)) {}

MessageQueuePair::~MessageQueuePair() {
    while (!unread_.empty()) BufferCache::put(unread_.pop_front());
    loop->withdraw(token_);
}

void MessageQueuePair::on_handle_released() noexcept {
    if (protocol && !ended_) protocol->on_released();
    if (!ended_) end(Error(Errc::cancelled, name(), "its handle has been destroyed"));
}

Result<> MessageQueuePair::open(const Device& device, const Domain* chosen, const Shape& shape) {
    RDMX_TRY(check_shape(name(), device, shape));
    if (chosen == nullptr) {
        RDMX_ASSIGN(domain_, loop->own_domain(device));
    } else if (chosen->device() == device) {
        domain_ = chosen->share();
    } else if (chosen->device().removed()) {
        return Error(Errc::device_removed, name(), "the Domain's device has been removed; create a new Domain");
    } else {
        return Error(Errc::invalid_argument, name(),
                     concat("it is on ", quote(device.info().name), ", but the Domain is of ",
                            quote(chosen->device().info().name), " or of another Context"));
    }
    shape_ = shape;
    identity_ = Internal::peek<DomainImpl>(domain_);
    RDMX_ASSIGN(LoopDomain* const loop_domain, loop->loop_domain_of(domain_));
    const bool shared = shape.mode == ReceiveMode::shared;
    const auto header = static_cast<std::uint32_t>(shape.type == QueuePairType::datagram ? datagram_header_size : 0);
    message_buffers_ = &loop_domain->cache(shape.message_size + header);
    receive_buffers_ = shape.mode == ReceiveMode::lent ? &loop_domain->cache(0) : message_buffers_;
    atomic_buffers_ = &loop_domain->cache(sizeof(std::uint64_t));
    RDMX_ASSIGN(reservation_, loop_domain->join(std::uint64_t{shape.send_depth} + shape.spare_sends +
                                                    (shared ? 0 : shape.receive_depth),
                                                shared ? receive_buffers_ : nullptr));
    loop_domain_ = loop_domain;
    for (BufferCache* const cache : {message_buffers_, receive_buffers_, atomic_buffers_}) cache->add_user();
    RDMX_TRY(create_queue_pair());
    reservation_.shared_cq->members[queue_pair.number()] = this;
    return replenish();
}

Result<> MessageQueuePair::create_queue_pair() {
    const bool shared = reservation_.shared != nullptr;
    send_slices_ = std::clamp(domain_.device().limits().max_slices, 1U, most_send_slices);
    QueuePairOptions options{.type = shape_.type,
                             .capacity = {.send_depth = shape_.send_depth + shape_.spare_sends,
                                          .receive_depth = shared ? 0 : shape_.receive_depth,
                                          .send_slices = send_slices_,
                                          .inline_bytes = loop_domain_->inline_bytes},
                             .port = shape_.port};
    options.pkey_index = shape_.pkey_index;
    if (shared) options.shared_receive_queue = &reservation_.shared->queue;
    auto created = loop_domain_->create_queue_pair(reservation_, options, shape_.pool_size);
    if (!created && created.error().code() == Errc::limit_exceeded && options.capacity.inline_bytes != 0) {
        options.capacity.inline_bytes = 0;
        created = loop_domain_->create_queue_pair(reservation_, options, shape_.pool_size);
        if (created) loop_domain_->inline_bytes = 0;
    }
    RDMX_ASSIGN(queue_pair, std::move(created));
    inline_bytes_ = queue_pair.capacity().inline_bytes;
    return {};
}

void MessageQueuePair::admit(Operation& operation, const Wait& wait) {
    if (reason_ || refusal_) return loop->finish(operation, reason_ ? *reason_ : *refusal_);
    // Posting what would be given up at once would cost the connection.
    if (!check_wait(wait, {})) loop->finish(operation, check_wait(wait, operation.describe()));
    loop->limit(operation, wait);
}

bool MessageQueuePair::refuse(Operation& operation, Errc code, std::string_view cause) {
    loop->finish(operation, Error(code, operation.describe(), cause));
    return false;
}

bool MessageQueuePair::refuse_size(Operation& operation, std::size_t size) {
    return refuse(operation, Errc::limit_exceeded,
                  concat("the message has ", size, " bytes, but max_message_size is ", shape_.message_size,
                         shape_.type == QueuePairType::datagram
                             ? ", the port's MTU; split it"
                             : "; raise that on both sides, or move large data with read() or write()"));
}

bool MessageQueuePair::check_memory(Operation& operation, const BufferView& view) {
    if (operation.done) return false;
    return Internal::usable_in(view, identity_) || refuse(operation, Errc::invalid_argument, foreign_memory);
}

bool MessageQueuePair::add_buffer(Operation& operation, bool for_atomic) {
    if (operation.done) return false;
    BufferCache& cache = for_atomic ? *atomic_buffers_ : *message_buffers_;
    if (const auto reserved = cache.reserve(1); !reserved) {
        loop->finish(operation, during(operation.describe(), reserved.error()));
        return false;
    }
    operation.slot = &cache.take();
    return true;
}

void MessageQueuePair::enqueue(Operation& operation) noexcept {
    stamp(operation);
    operation.sending.queued = true;
    ++queued_count_;
    queued_.push_back(operation);
}

void MessageQueuePair::dequeue(Operation& operation) noexcept {
    if (std::exchange(operation.sending.queued, false)) --queued_count_;
    operation.unlink();
}

bool MessageQueuePair::on_post_failed(Operation& operation, const Error& error) {
    if (error.code() == Errc::queue_full && in_flight_ != 0) return false;
    if (error.code() == Errc::flushed) {
        // The operation waits for the reason with the others.
        note_flushing();
        return false;
    }
    if (error.stage() != Stage::transfer && error.code() != Errc::device_removed) {
        dequeue(operation);
        loop->finish(operation, explained(error, error.code(), operation.describe(), error.cause()));
        return true;
    }
    // The request may be in the queue all the same, so its memory goes back only when the queue pair has gone.
    fail(failure(unexpected_refusal(error)));
    note_posted(operation);
    return true;
}

void MessageQueuePair::on_replenish_failed(const Error& error) {
    if (error.code() == Errc::flushed) return note_flushing();
    if (error.code() != Errc::out_of_resources) return fail(failure(unexpected_refusal(error)));
    // Memory may be free again by the next call. Until then nothing can arrive.
    while (out_of_receives() && !receivers_.empty()) {
        loop->finish(receivers_.front(), during(receivers_.front().describe(), error));
    }
}

void MessageQueuePair::note_posted(Operation& operation) noexcept {
    operation.posted = true;
    ++in_flight_;
    list_as_posted(operation);
}

void MessageQueuePair::list_as_posted(Operation& operation) noexcept {
    if (operation.sending.queued) [[unlikely]] {
        dequeue(operation);
    } else {
        stamp(operation);
    }
    last_posted_ = operation.sending.kind;
    posted_.push_back(operation);
}

bool MessageQueuePair::post_waiting(Operation& operation) {
    if (operation.sending.batched) {
        return post_batch(operation, *static_cast<const std::vector<Transfer>*>(operation.attachment.get()));
    }
    if (operation.sending.kind == SendKind::flush) return post_flush(operation);
    if (operation.sending.kind != SendKind::fence) return post(operation, operation.request);
    if (is_fetching()) return false;
    loop->finish(operation);
    return true;
}

void MessageQueuePair::post_queued() {
    while (!queued_.empty() && can_post() && post_waiting(queued_.front())) {
    }
    if (sends_finished()) on_sends_finished();
}

void MessageQueuePair::start_sending() {
    if (std::exchange(sending_, true)) return;
    post_queued();
    if (protocol) protocol->on_sending();
}

void MessageQueuePair::on_protocol_work(const Completion& completion) {
    if (!completion.ok()) [[unlikely]]
        return on_work_failed(nullptr, completion);
    active_ = true;
    // As for a plain message: the peer has finished its handshake.
    if (!sending_) [[unlikely]]
        start_sending();
    protocol->on_completion(completion);
}

void MessageQueuePair::on_protocol_refused(const Error& error) {
    error.code() == Errc::flushed ? note_flushing() : fail(failure(unexpected_refusal(error)));
}

void MessageQueuePair::on_sent(Operation& operation, const Completion& completion) {
    if (!completion.ok()) [[unlikely]]
        return on_work_failed(&operation, completion);
    active_ = true;
    if (operation.sending.batched) [[unlikely]]
        return on_run_completed(operation);
    --in_flight_;
    finish_sent(operation);
    if (!queued_.empty() || reports_sends_finished_) post_queued();
}

void MessageQueuePair::finish_sent(Operation& operation) {
    Total& total = totals_[static_cast<std::size_t>(operation.sending.kind)];
    ++total.operations;
    total.bytes += operation.sending.bytes;
    loop->finish(operation);
}

ConnectionCounters MessageQueuePair::counters() const noexcept {
    const auto total = [this](SendKind kind) { return totals_[static_cast<std::size_t>(kind)]; };
    ConnectionCounters counters{.messages_sent = total(SendKind::message).operations,
                                .bytes_sent = total(SendKind::message).bytes,
                                .messages_received = arrivals_,
                                .bytes_received = bytes_received_,
                                .bytes_written = total(SendKind::write).bytes,
                                .bytes_read = total(SendKind::read).bytes,
                                .queued = queued_count_,
                                .unread = unread_count_};
    if (sends_finished()) return counters;
    posted_.for_each([&counters](const Operation&) { ++counters.posted; });
    if (!queued_.empty() && queued_.front().posted) {
        ++counters.posted;
        --counters.queued;
    }
    const timespec began = (posted_.empty() ? queued_ : posted_).front().sending.began;
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    counters.oldest_send_age = std::chrono::floor<std::chrono::milliseconds>(
        std::chrono::seconds(now.tv_sec - began.tv_sec) + std::chrono::nanoseconds(now.tv_nsec - began.tv_nsec));
    return counters;
}

void MessageQueuePair::note_flushing() {
    if (!std::exchange(halted_, true)) on_flushing();
}

std::string MessageQueuePair::mtu_advice() const {
    if (domain_.device().info().transport != Transport::roce) return {};
    const Mtu mtu = queue_pair.attributes().value_or(QueuePairAttributes{}).path_mtu.value_or(plain_ethernet_mtu);
    if (mtu <= plain_ethernet_mtu) return {};
    return concat("; its packets carry up to ", static_cast<unsigned>(mtu),
                  " bytes, so if only large transfers fail, check the MTU of the peer and of every switch");
}

void MessageQueuePair::on_work_failed(Operation* operation, const Completion& completion) {
    if (reason_) return;
    // siw blames the request that it is sending when the connection breaks. The event that follows has the reason.
    const bool cut_off = completion.status() == CompletionStatus::local_operation_error &&
                         (operation != nullptr || protocol) && domain_.device().info().transport == Transport::iwarp;
    if (completion.status() == CompletionStatus::flushed || cut_off) return note_flushing();
    const Error error = completion.result().error();
    std::string cause(error.cause());
    // Soft-RoCE reports a message that does not fit as an error of the operation.
    const bool may_not_fit = completion.status() == CompletionStatus::local_length_error ||
                             completion.status() == CompletionStatus::local_operation_error;
    if (may_not_fit && operation == nullptr && !protocol) {
        cause += shape_.mode == ReceiveMode::lent ? "; each lent buffer must cover what the peer sends"
                                                  : concat("; max_message_size is ", shape_.message_size,
                                                           " here, and must cover what the peer sends");
    }
    if (completion.status() == CompletionStatus::local_protection_error && operation != nullptr &&
        operation->sending.kind == SendKind::flush) {
        cause =
            "the peer answered an empty read with data, as siw does if it is sending when the read arrives; "
            "with such a peer, read a byte in place of flush(), and leave keepalive off";
    }
    if (completion.status() == CompletionStatus::retries_exceeded) cause += mtu_advice();
    const bool awaited = operation != nullptr && !operation->detached;
    if (awaited) culprit_ = operation->work_id();
    fail(explained(error, error.code(), awaited ? operation->describe() : name(), cause));
}

void MessageQueuePair::give_up(Operation& operation, const Error& why) {
    if (operation.posted) {
        // A datagram leaves soon whatever its peer does, and from a buffer of the pool.
        if (shape_.type == QueuePairType::datagram) return;
        // One that is detached is reused as soon as it is done.
        const std::uint32_t generation = operation.generation;
        drain();
        if (operation.done || operation.generation != generation) return;
        const bool large =
            why.code() == Errc::timed_out && operation.sending.bytes > static_cast<unsigned>(plain_ethernet_mtu);
        if (!reason_) culprit_ = operation.work_id();
        end(explained(why, why.code(), why.operation(),
                      concat(why.cause(), "; what is posted cannot be taken back, so the connection has been ended",
                             large ? mtu_advice() : ""),
                      Stage::transfer));
        return;
    }
    dequeue(operation);
    loop->finish(operation, why);
    // It may have been a batch or a flush that held up others for which there is room.
    if (!queued_.empty() || refusal_) post_queued();
}

Error MessageQueuePair::failure(const Error& cause) const {
    return explained(cause, cause.code(), name(), cause.cause(), Stage::transfer);
}

void MessageQueuePair::set_reason(const Error& why) {
    was_retryable_ = why.retryable();
    reason_ = with_retryable(why, false);
}

void MessageQueuePair::fail(const Error& why) {
    if (reason_) return;
    set_reason(why);
    halted_ = true;
    loop->end_soon(token_);
}

void MessageQueuePair::drain() {
    if (loop_domain_ != nullptr) loop_domain_->drain(*reservation_.shared_cq);
}

void MessageQueuePair::end(const Error& why) {
    halted_ = true;
    // A failure that is waiting in the completion queue came first.
    drain();
    if (!reason_) set_reason(why);
    end();
}

/// An adapter flushes in its own time, which is microseconds, and says when it is done with the shared queue. Some
/// firmware never does, so after one long wait in vain the next are short.
void MessageQueuePair::await_last_receive() {
    if (!domain_.device().capabilities().last_receive_event) return;
    bool& missed = loop_domain_->missed_last_receive;
    const Clock::time_point limit = Clock::now() + std::chrono::milliseconds(missed ? 1 : 50);
    for (missed = true; missed && Clock::now() < limit;) {
        const auto event = queue_pair.try_next_event();
        missed = event && (!*event || (*event)->kind != AsyncEventKind::last_receive_reached);
        if (missed && !*event) std::this_thread::yield();
    }
}

void MessageQueuePair::end() {
    if (std::exchange(ended_, true)) return;
    if (queue_pair) {
        const std::uint32_t number = queue_pair.number();
        // Some providers discard a queue pair's completions with it, and those of a shared queue carry its buffers.
        if (reservation_.shared != nullptr && queue_pair.flush()) await_last_receive();
        drain();
        queue_pair = {};
        drain();
        reservation_.shared_cq->members.erase(number);
    }
    const Error flushed(Errc::flushed, name(), concat("this operation was discarded after: ", reason_->message()),
                        {.stage = Stage::transfer});
    for (List<Operation>* const operations : {&posted_, &queued_}) {
        while (!operations->empty()) {
            Operation& operation = operations->front();
            dequeue(operation);
            loop->finish(operation, !culprit_ || culprit_ == operation.work_id() ? *reason_ : flushed);
        }
    }
    release_receives();
    if (loop_domain_ != nullptr) {
        std::exchange(loop_domain_, nullptr)->leave(std::exchange(reservation_, {}));
        for (BufferCache* const cache : {message_buffers_, receive_buffers_, atomic_buffers_}) cache->remove_user();
    }
    on_ended();
    if (protocol) protocol->on_ended();
}

}  // namespace rdmx::net
