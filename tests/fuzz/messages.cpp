// Netlink replies and management datagrams.

#include <rdma/ib_user_mad.h>

#include <cerrno>

#include <rdmx/mad/path_query.hpp>

#include "base/errors.hpp"
#include "codecs/cm_messages.hpp"
#include "discovery/netlink_devices.hpp"
#include "discovery/netlink_resources.hpp"
#include "fuzz/targets.hpp"
#include "mad/datagram.hpp"
#include "mad/umad.hpp"

namespace rdmx::fuzz {
namespace {

/// Attributes whose lengths add up, which mutation alone would seldom keep so.
Bytes well_framed_attributes(Input& input, int depth) {
    Bytes all;
    for (unsigned count = input.below(16); count != 0; --count) {
        const std::uint8_t type = input.take();
        Bytes contents(input.one_of<std::size_t>({0, 1, 4, 8, 128}));
        std::ranges::copy(input.bytes(std::min<std::size_t>(contents.size(), 8)), contents.begin());
        if (contents.empty() && depth != 0) contents = well_framed_attributes(input, depth - 1);
        const std::array<std::uint16_t, 2> header{static_cast<std::uint16_t>(4 + contents.size()), type};
        std::ranges::copy(std::as_bytes(std::span(header)), std::back_inserter(all));
        std::ranges::copy(contents, std::back_inserter(all));
        all.resize((all.size() + 3) / 4 * 4);
    }
    return all;
}

template <class... Resources>
void decode_as(const Bytes& payload) {
    (ok(discovery::decode_resources<Resources>(payload)), ...);
}

/// Gives one record as the kernel's `umad` file does.
class OneRecord final : public abi::DeviceFile {
public:
    explicit OneRecord(std::span<const std::byte> record) : record_(record) {}

    abi::Transfer read(std::span<std::byte> room) override {
        std::ranges::copy(record_.first(std::min(room.size(), record_.size())), room.begin());
        if (record_.size() <= room.size()) return {.bytes = record_.size()};
        const auto length = static_cast<std::uint32_t>(record_.size());
        std::memcpy(&room[offsetof(ib_user_mad_hdr, length)], &length, sizeof length);
        return {.error = ENOSPC};
    }
    abi::Transfer write(std::span<const std::byte> /*command*/) override { return {.error = EINVAL}; }
    int ioctl(unsigned long /*request*/, void* /*argument*/) override { return ENOTTY; }
    Result<Mapping> map(std::uint64_t /*offset*/, std::size_t /*size*/) override { return errno_error("map", ENODEV); }
    Result<std::unique_ptr<DeviceFile>> adopt(int /*descriptor*/) override { return errno_error("adopt", EBADF); }
    [[nodiscard]] int fd() const noexcept override { return -1; }

private:
    std::span<const std::byte> record_;
};

}  // namespace

void netlink(Input input) {
    using namespace discovery;
    std::vector<Payload> payloads;
    if (input.flag()) {
        const auto rest = input.bytes();
        ok(collect_replies(Bytes(rest.begin(), rest.end()), payloads));
    } else {
        Bytes built = well_framed_attributes(input, 2);
        input.spoil(built);
        payloads.emplace_back(built.begin(), built.end());
    }
    for (const Payload& payload : payloads) {
        if (const auto device = decode_device(payload); ok(device))
            require(device->index.has_value(), "it has an index");
        if (const auto node = decode_node(payload); ok(node)) {
            require(!node->name.empty() && node->name.find('/') == std::string::npos, "a node's name is a file's");
        }
        ok(decode_port(payload));
        decode_as<IdResource, QueuePairResource, CompletionQueueResource, RegionResource, ProtectionDomainResource,
                  SharedReceiveQueueResource, DeviceUser>(payload);
    }
}

void mads(Input input) {
    // The datagram comes first and is padded as asked, so that short inputs reach the decoders of whole ones.
    Bytes record(sizeof(ib_user_mad_hdr) + input.take<std::uint16_t>() % 1024);
    std::ranges::copy(input.bytes(std::min<std::size_t>(record.size() - sizeof(ib_user_mad_hdr), input.take())),
                      record.begin() + sizeof(ib_user_mad_hdr));
    input.spoil(record);
    if (input.below(16) == 1) record.resize(input.take());
    OneRecord file(record);
    const auto read = mad::read_datagram(file, 1);
    if (!ok(read) || !*read) return;
    const mad::Message& message = **read;

    if (Bytes wire; !message.timed_out && ok(mad::encode_datagram(wire, message.header, message.data, false))) {
        const mad::Message again = mad::decode_datagram(wire).value();
        require(again.header == message.header && again.data.size() >= message.data.size() &&
                    std::equal(message.data.begin(), message.data.end(), again.data.begin()),
                "a datagram survives being encoded");
    }
    if (const auto paths = mad::decode_paths(message); ok(paths)) {
        require(paths->size() * PathRecord::encoded_size <= message.data.size(), "no path is made up");
    }
    if (const auto decoded = mad::decode_cm_message(message); ok(decoded)) {
        const mad::Message once = mad::encode_cm_message(*decoded, 1).value();
        require(mad::encode_cm_message(mad::decode_cm_message(once).value(), 1)->data == once.data,
                "a connection message survives being encoded");
    }
}

}  // namespace rdmx::fuzz
