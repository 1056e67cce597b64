#pragma once

#include <memory>
#include <span>

#include "embedded/command_file.hpp"

namespace rdmx::embedded {

/// An open rdma_cm node.
class CmFile final : public CommandFile {
public:
    CmFile(std::shared_ptr<Node> node, Signal signal) noexcept
        : CommandFile(std::move(node)), connections_(node_->connections), events_(std::move(signal)) {}
    ~CmFile() override;

    abi::Transfer write(std::span<const std::byte> command) override;
    void expect_wait() override { node_->spin_for(events_); }
    [[nodiscard]] int fd() const noexcept override { return events_.fd(); }

private:
    struct Call {
        rdma_ucm_cmd_hdr header{};
        std::span<const std::byte> body;
    };
    enum class Needs : std::uint8_t { id, live_id, device };

    int dispatch(const Call& call);
    /// Calls `handler(id, request, reply)` on the id that the request names.
    template <class C, class Handler>
    int on_id(const Call& call, Needs needs, Handler handler);

    int create_id(const Call& call);
    int get_event(const Call& call);
    int migrate_id(const Call& call);
    int query(const Call& call);
    int set_option(CmId& id, const rdma_ucm_set_option& request);

    ConnectionManager& connections_;
    CmEvents events_;
};

}  // namespace rdmx::embedded
