// The embedded device's files. Inputs reorder and spoil the commands that the library gave in one rich session.

#include <rdma/ib_user_mad.h>

#include <rdmx/rdmx.hpp>

#include "abi/cm_commands.hpp"
#include "abi/uverbs_commands.hpp"
#include "discovery/tracing.hpp"
#include "embedded/node.hpp"
#include "embedded/platform.hpp"
#include "fuzz/targets.hpp"
#include "stress/gatekeeper.hpp"

namespace rdmx::fuzz {
namespace {

using testing::Command;

struct Recorded {
    Command command;
    Bytes bytes;
};

constexpr std::size_t command_header_size = 8;

template <class Event>
Event next_of(cm::EventChannel& channel) {
    for (;;) {
        cm::Event event = channel.next(std::chrono::seconds(20)).value();
        if (event.is<Event>()) return std::move(*event.get_if<Event>());
    }
}

void use_verbs(const Device& device, const ProtectionDomain& domain, CompletionQueue& completions) {
    MemoryRegion memory = domain.allocate(4096, Access::remote_write | Access::windows).value();
    memory.reregister({.access = Access::remote_read | Access::windows}).value();
    const MemoryWindow window = memory.create_window().value();
    const XrcDomain xrc = device.create_xrc_domain().value();
    const QueuePair target = xrc.create_target().value();
    const QueuePair second_hold = xrc.open_target(target.number()).value();
    const auto xrc_queue =
        domain.create_shared_receive_queue({.depth = 4, .xrc_domain = &xrc, .completions = &completions}).value();
    SharedReceiveQueue shared = domain.create_shared_receive_queue({.depth = 4}).value();
    shared.resize(8).value();
    shared.arm(shared.limit().value() + 1).value();
    QueuePair sharing =
        domain.create_queue_pair(completions, {.capacity = {4, 0}, .shared_receive_queue = &shared}).value();
    sharing.connect(sharing.endpoint().value()).value();
    sharing.resize(8, 0).value();
    completions.resize(32).value();
    completions.arm().value();
    sharing.attributes().value();
    sharing.flush().value();
}

void use_connection_manager(const Context& context, const ProtectionDomain& domain, CompletionQueue& completions) {
    const Address service = Address::parse("127.0.0.1:7471").value();
    cm::EventChannel channel = cm::EventChannel::create(context).value();
    for (const QueuePairType type : {QueuePairType::reliable, QueuePairType::datagram}) {
        const PortSpace space = type == QueuePairType::reliable ? PortSpace::tcp : PortSpace::udp;
        const QueuePairOptions options{.type = type, .capacity = {4, 4}};
        std::array queue_pairs{domain.create_queue_pair(completions, options).value(),
                               domain.create_queue_pair(completions, options).value()};
        cm::Id listener = channel.create_id(space).value();
        listener.set_reuse_address(true).value();
        listener.listen(service).value();
        cm::Id client = channel.create_id(space).value();
        client.set_type_of_service(8).value();
        client.resolve_address(service).value();
        next_of<cm::AddressResolved>(channel);
        client.resolve_route().value();
        next_of<cm::RouteResolved>(channel);
        client.paths().value();
        client.connect(queue_pairs[0]).value();
        cm::Id server = next_of<cm::ConnectRequest>(channel).accept(queue_pairs[1]).value();
        if (type == QueuePairType::reliable) {
            next_of<cm::Established>(channel);
            client.disconnect().value();
            next_of<cm::Closed>(channel);
            continue;
        }
        const auto handle = domain.create_address_handle(next_of<cm::ServiceResolved>(channel).destination).value();
        cm::Id member = channel.create_id(space).value();
        member.bind(service.with_port(7472)).value();
        const Address group = Address::parse("239.0.0.1").value();
        member.join(group, queue_pairs[0]).value();
        next_of<cm::MulticastJoined>(channel);
        member.leave(group).value();
    }
}

std::vector<Recorded> record_session() {
    std::vector<Recorded> session;
    const auto record = [&session](Command command, std::span<const std::byte> bytes) {
        session.push_back({command, {bytes.begin(), bytes.end()}});
        return 0;
    };
    {
        const Context context =
            test::behind(record, Context::open({.backend = Backend::embedded, .fabric = own_fabric()}).value()).value();
        const Device device = context.open_device().value();
        const ProtectionDomain domain = device.create_protection_domain().value();
        const CompletionChannel channel = device.create_completion_channel().value();
        CompletionQueue completions = device.create_completion_queue({.capacity = 16}).value();
        use_connection_manager(context, domain, completions);
        use_verbs(device, domain, completions);
    }
    return session;
}

embedded::Settings small_device() {
    return {.fabric = own_fabric(), .limits = {.completion_queue_capacity = 1024, .queue_depth = 256, .ids = 64}};
}

class Files {
public:
    explicit Files(bool traced)
        : device_(embedded::Platform::create(small_device()).value()),
          platform_(discovery::with_tracing(device_, Logger(traced ? LogLevel::trace : LogLevel::off, checking_sink))),
          record_(platform_->devices()->front()),
          cm_{platform_->open_cm().value(), platform_->open_cm().value()},
          verbs_{platform_->open_verbs(record_).value(), platform_->open_verbs(record_).value()},
          mad_(platform_->open_mad(record_, 1).value()) {}

    /// A command's pointers are the caller's to get right, as they are with the kernel's copy_from_user.
    void write(Bytes bytes, bool to_verbs, std::size_t which) {
        Bytes pointee;
        if (bytes.size() >= command_header_size) (to_verbs ? aim_verbs : aim_cm)(*this, bytes, pointee);
        const abi::Transfer done = (to_verbs ? verbs_ : cm_).at(which)->write(bytes);
        require(done.bytes == (done.error == 0 ? bytes.size() : 0), "a command is taken whole or not at all");
    }

    void reopen(bool verbs, std::size_t which) {
        auto file = verbs ? platform_->open_verbs(record_) : platform_->open_cm();
        if (ok(file)) (verbs ? verbs_ : cm_).at(which) = std::move(*file);
    }

    void set_present(bool present) {
        device_->node().set_present(present);
        if (present) record_ = platform_->devices()->front();
    }

    void use_management(Input& input) {
        ib_user_mad_reg_req2 agent{};
        agent.qpn = agent.mgmt_class_version = agent.rmpp_version = 1;
        agent.mgmt_class = input.one_of<std::uint8_t>({0, 3, 0x30});
        agent.method_mask[0] = agent.mgmt_class != 0 ? 2 : 0;
        agent.oui = 1;
        input.spoil_value(agent);
        mad_->ioctl(input.below(4) == 1 ? IB_USER_MAD_UNREGISTER_AGENT : IB_USER_MAD_REGISTER_AGENT2, &agent);

        ib_user_mad_hdr header{};
        header.id = agent.id;
        header.qpn = htobe32(1);
        header.qkey = htobe32(0x8001'0000);
        header.grh_present = header.gid[15] = 1;
        header.timeout_ms = 1000;
        input.spoil_value(header);
        Bytes record(sizeof header + input.one_of<std::size_t>({256, 0, 36, 1000}));
        std::memcpy(record.data(), &header, sizeof header);
        const std::array<std::uint8_t, 4> start{1, agent.mgmt_class, 1, input.one_of<std::uint8_t>({1, 0x81})};
        if (record.size() > sizeof header) std::memcpy(&record[sizeof header], start.data(), start.size());
        input.spoil(std::span(record).subspan(sizeof header));
        mad_->write(record);
        Bytes room(input.one_of<std::size_t>({2000, 0, 64, 320}));
        require(mad_->read(room).bytes <= room.size(), "a record fits its room");
    }

private:
    template <class T>
    static T field(const Bytes& bytes, std::size_t at) {
        return Input(std::span(bytes).subspan(std::min(at, bytes.size()))).take<T>();
    }
    static void set_field(Bytes& bytes, std::size_t at, std::uint64_t value) {
        if (at + sizeof value <= bytes.size()) std::memcpy(&bytes[at], &value, sizeof value);
    }
    /// At a block of exactly that size, whose bounds the sanitizer guards.
    static void point(Bytes& bytes, std::size_t at, Bytes& block, std::size_t size) {
        block.resize(size);
        set_field(bytes, command_header_size + at, reinterpret_cast<std::uintptr_t>(block.data()));
    }

    static void aim_cm(Files& files, Bytes& bytes, Bytes& pointee) {
        const auto header = field<rdma_ucm_cmd_hdr>(bytes, 0);
        switch (header.cmd) {
            case RDMA_USER_CM_CMD_CREATE_ID:
                return point(bytes, offsetof(rdma_ucm_create_id, response), pointee, header.out);
            case RDMA_USER_CM_CMD_SET_OPTION: {
                constexpr std::size_t length_at = command_header_size + offsetof(rdma_ucm_set_option, optlen);
                if (bytes.size() < length_at + 4) return;
                bytes[length_at + 2] = bytes[length_at + 3] = {};
                point(bytes, 0, pointee, field<std::uint32_t>(bytes, length_at));
                return std::ranges::fill(pointee, std::byte{1}), void();
            }
            case RDMA_USER_CM_CMD_MIGRATE_ID:
                if (constexpr std::size_t at = command_header_size + offsetof(rdma_ucm_migrate_id, fd);
                    bytes.size() >= at + 4) {
                    const int fd = files.cm_.at(field<std::uint8_t>(bytes, at) % 2U)->fd();
                    std::memcpy(&bytes[at], &fd, sizeof fd);
                }
                [[fallthrough]];
            case RDMA_USER_CM_CMD_DESTROY_ID:
            case RDMA_USER_CM_CMD_QUERY_ROUTE:
            case RDMA_USER_CM_CMD_INIT_QP_ATTR:
            case RDMA_USER_CM_CMD_GET_EVENT:
            case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
            case RDMA_USER_CM_CMD_LEAVE_MCAST:
            case RDMA_USER_CM_CMD_QUERY:
            case RDMA_USER_CM_CMD_JOIN_MCAST: return point(bytes, 0, pointee, header.out);
            default: return;
        }
    }

    static void aim_verbs(Files& files, Bytes& bytes, Bytes& pointee) {
        const auto header = field<ib_uverbs_cmd_hdr>(bytes, 0);
        if (header.out_words != 0) point(bytes, 0, pointee, header.out_words * std::size_t{4});
        if (header.command == IB_USER_VERBS_CMD_REG_MR) files.aim_region(bytes, offsetof(ib_uverbs_reg_mr, start));
        if (header.command == IB_USER_VERBS_CMD_REREG_MR) files.aim_region(bytes, offsetof(ib_uverbs_rereg_mr, start));
        if (header.command == IB_USER_VERBS_CMD_OPEN_XRCD) {
            set_field(
                bytes, command_header_size + offsetof(ib_uverbs_open_xrcd, fd),
                field<std::uint64_t>(bytes, command_header_size + offsetof(ib_uverbs_open_xrcd, fd)) | UINT32_MAX);
        }
    }

    /// The start, the length and the address that peers use follow each other.
    void aim_region(Bytes& bytes, std::size_t start_at) {
        const std::size_t at = command_header_size + start_at;
        const auto start = reinterpret_cast<std::uintptr_t>(memory_.data());
        set_field(bytes, at + 16, field<std::uint64_t>(bytes, at + 16) - field<std::uint64_t>(bytes, at) + start);
        set_field(bytes, at, start);
        set_field(bytes, at + 8, field<std::uint64_t>(bytes, at + 8) % (memory_.size() + 1));
    }

    Bytes memory_ = Bytes(8192);
    std::shared_ptr<embedded::Platform> device_;
    std::shared_ptr<discovery::Platform> platform_;
    discovery::DeviceRecord record_;
    std::array<std::unique_ptr<abi::DeviceFile>, 2> cm_;
    std::array<std::unique_ptr<abi::DeviceFile>, 2> verbs_;
    std::unique_ptr<abi::DeviceFile> mad_;
};

}  // namespace

void commands(Input input) {
    static const std::vector<Recorded> session = record_session();
    Files files(input.flag());
    const auto is_verbs = [](const Recorded& recorded) { return recorded.command >= Command::get_context; };
    for (std::size_t next = 0; !input.empty();) {
        const std::uint8_t choice = input.below(16);
        if (choice < 4) {
            for (unsigned count = input.take(); count != 0 && next < session.size(); --count, ++next) {
                files.write(session[next].bytes, is_verbs(session[next]), 0);
            }
        } else if (choice < 13) {
            const Recorded& chosen = session[(choice < 7 ? next++ : input.take<std::uint16_t>()) % session.size()];
            Bytes bytes = chosen.bytes;
            input.spoil(bytes);
            if (choice == 12) bytes.resize(input.take<std::uint16_t>() % 512);
            files.write({bytes.begin(), bytes.end()}, is_verbs(chosen), choice == 11 ? 1 : 0);
        } else if (choice == 13) {
            files.use_management(input);
        } else if (const bool which = input.flag(); choice == 14) {
            files.reopen(which, input.below(2));
        } else {
            files.set_present(which);
        }
    }
}

}  // namespace rdmx::fuzz
