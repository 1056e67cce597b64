// The framing of uverbs commands, and the event files.

#include "embedded/verbs/verbs_file.hpp"

#include <cerrno>
#include <cstring>
#include <type_traits>

#include "base/errors.hpp"

namespace rdmx::embedded {
namespace {

namespace uverbs = abi::uverbs;

template <class Event>
class EventFile final : public CommandFile {
public:
    EventFile(std::shared_ptr<Node> node, std::shared_ptr<EventQueue<Event>> events) noexcept
        : CommandFile(std::move(node)), events_(std::move(events)) {}

    abi::Transfer write(std::span<const std::byte> /*command*/) override { return {.error = EINVAL}; }
    abi::Transfer read(std::span<std::byte> record) override {
        if (record.size() < sizeof(Event)) return {.error = EINVAL};
        const Node::Locked locked(*node_);
        const std::optional<Event> event = events_->pop();
        if (!event) return {.error = EAGAIN};
        std::memcpy(record.data(), &*event, sizeof(Event));
        return {.bytes = sizeof(Event)};
    }
    [[nodiscard]] int fd() const noexcept override { return events_->fd(); }

private:
    std::shared_ptr<EventQueue<Event>> events_;
};

bool destroys(std::uint32_t command) noexcept {
    return command == uverbs::DeallocPd::number || command == uverbs::DeregMr::number ||
           command == uverbs::DestroyAh::number || command == uverbs::DestroyCq::number ||
           command == uverbs::DestroyQp::number || command == uverbs::DeallocMw::number ||
           command == uverbs::DestroySrq::number || command == uverbs::CloseXrcd::number ||
           command == uverbs::DetachMcast::number;
}

}  // namespace

VerbsFile::~VerbsFile() {
    const Node::Locked locked(*node_);
    node_->adapter.close(async_.get());
    node_->adapter.files.erase(async_.get());
}

Result<std::unique_ptr<abi::DeviceFile>> VerbsFile::adopt(int descriptor) {
    const Node::Locked locked(*node_);
    if (async_ && descriptor == async_->fd())
        return std::make_unique<EventFile<ib_uverbs_async_event_desc>>(node_, async_);
    auto channel = unadopted_.extract(descriptor);
    if (!channel) return CommandFile::adopt(descriptor);
    return std::make_unique<EventFile<ib_uverbs_comp_event_desc>>(node_, std::move(channel.mapped()));
}

int VerbsFile::unframe(std::span<const std::byte> command, Call& call) {
    constexpr std::size_t word = 4;
    if (command.size() < sizeof(ib_uverbs_cmd_hdr)) return EINVAL;
    const auto header = *uverbs::Stored<ib_uverbs_cmd_hdr>(command.first<sizeof(ib_uverbs_cmd_hdr)>());
    if ((header.command & ~(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_CMD_COMMAND_MASK)) != 0) return EINVAL;
    if ((header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0) return EOPNOTSUPP;
    if (header.in_words * word != command.size()) return EINVAL;
    call.number = header.command;
    call.request = command.subspan(sizeof header);
    if (std::uint64_t response = 0; header.out_words != 0 && call.request.size() >= sizeof response) {
        std::memcpy(&response, call.request.data(), sizeof response);
        call.reply = {reinterpret_cast<std::byte*>(response), header.out_words * word};
    }
    return 0;
}

abi::Transfer VerbsFile::write(std::span<const std::byte> command) {
    Call call;
    int error = unframe(command, call);
    if (error == 0)
        error = node_->run_command({CommandSet::verbs, call.number}, [&] {
            const int outcome = dispatch(call);
            return outcome == ENOMEM && node_->settings.habits.eio_for_shortage ? EIO : outcome;
        });
    return {.bytes = error == 0 ? command.size() : 0, .error = error};
}

template <class C, class Handler>
int VerbsFile::run(const Call& call, Handler handler) {
    using Request = typename C::Request;
    using Reply = typename C::Reply;
    constexpr bool has_reply = !std::is_same_v<Reply, uverbs::NoReply>;
    if (call.request.size() < sizeof(Request) || (has_reply && call.reply.size() < sizeof(Reply))) return ENOSPC;
    if (has_reply && call.reply.data() == nullptr) return EFAULT;
    if (!async_ && !std::is_same_v<C, uverbs::GetContext>) return EINVAL;
    const uverbs::Stored<Request> request(call.request.template first<sizeof(Request)>());
    driver_word_.reset();
    if (call.request.size() >= sizeof(Request) + sizeof(DriverWord)) {
        std::memcpy(&driver_word_.emplace(), &call.request[sizeof(Request)], sizeof(DriverWord));
    }
    if constexpr (has_reply) {
        Reply reply{};
        int error = 0;
        if constexpr (std::is_invocable_v<Handler, VerbsFile*, Reply&>) {
            error = (this->*handler)(reply);
        } else {
            error = (this->*handler)(*request, reply);
        }
        if (error != 0) return error;
        std::ranges::fill(call.reply, std::byte{});
        std::memcpy(call.reply.data(), &reply, sizeof reply);
        if (driver_word_ && call.reply.size() >= sizeof reply + sizeof(DriverWord)) {
            std::memcpy(&call.reply[sizeof reply], &*driver_word_, sizeof(DriverWord));
        }
        return 0;
    } else {
        return (this->*handler)(*request);
    }
}

int VerbsFile::dispatch(const Call& call) {
    using namespace uverbs;
    const bool removed = async_ ? !node_->adapter.files.contains(async_.get()) : !node_->present();
    if (removed && !destroys(call.number)) return EIO;
    switch (call.number) {
        case GetContext::number: return run<GetContext>(call, &VerbsFile::get_context);
        case QueryDevice::number: return run<QueryDevice>(call, &VerbsFile::query_device);
        case QueryPort::number: return run<QueryPort>(call, &VerbsFile::query_port);
        case AllocPd::number: return run<AllocPd>(call, &VerbsFile::create_domain);
        case DeallocPd::number: return run<DeallocPd>(call, &VerbsFile::destroy_domain);
        case RegMr::number: return run<RegMr>(call, &VerbsFile::register_region);
        case DeregMr::number: return run<DeregMr>(call, &VerbsFile::deregister_region);
        case CreateAh::number: return run<CreateAh>(call, &VerbsFile::create_address_handle);
        case DestroyAh::number: return run<DestroyAh>(call, &VerbsFile::destroy_address_handle);
        case CreateCompChannel::number: return run<CreateCompChannel>(call, &VerbsFile::create_channel);
        case CreateCq::number: return run<CreateCq>(call, &VerbsFile::create_completion_queue);
        case DestroyCq::number: return run<DestroyCq>(call, &VerbsFile::destroy_completion_queue);
        case ReqNotifyCq::number: return run<ReqNotifyCq>(call, &VerbsFile::arm);
        case CreateQp::number: return run<CreateQp>(call, &VerbsFile::create_queue_pair);
        case ModifyQp::number: return run<ModifyQp>(call, &VerbsFile::modify_queue_pair);
        case QueryQp::number: return run<QueryQp>(call, &VerbsFile::query_queue_pair);
        case DestroyQp::number: return run<DestroyQp>(call, &VerbsFile::destroy_queue_pair);
        case AttachMcast::number: return run<AttachMcast>(call, &VerbsFile::attach);
        case DetachMcast::number: return run<DetachMcast>(call, &VerbsFile::detach);
        case ReregMr::number: return run<ReregMr>(call, &VerbsFile::reregister_region);
        case AllocMw::number: return run<AllocMw>(call, &VerbsFile::create_window);
        case DeallocMw::number: return run<DeallocMw>(call, &VerbsFile::destroy_window);
        case ResizeCq::number: return run<ResizeCq>(call, &VerbsFile::resize_completion_queue);
        case CreateSrq::number: return run<CreateSrq>(call, &VerbsFile::create_shared_queue);
        case CreateXsrq::number: return run<CreateXsrq>(call, &VerbsFile::create_xrc_queue);
        case ModifySrq::number: return run<ModifySrq>(call, &VerbsFile::modify_shared_queue);
        case QuerySrq::number: return run<QuerySrq>(call, &VerbsFile::query_shared_queue);
        case DestroySrq::number: return run<DestroySrq>(call, &VerbsFile::destroy_shared_queue);
        case OpenXrcd::number: return run<OpenXrcd>(call, &VerbsFile::open_xrc_domain);
        case CloseXrcd::number: return run<CloseXrcd>(call, &VerbsFile::close_xrc_domain);
        case OpenQp::number: return run<OpenQp>(call, &VerbsFile::open_target);
        default: return EOPNOTSUPP;
    }
}

}  // namespace rdmx::embedded
