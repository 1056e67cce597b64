#include "testing/mock/script.hpp"

#include "abi/cm_commands.hpp"
#include "base/text.hpp"

namespace rdmx::testing {

void mock::misuse(std::string_view operation, std::string_view cause) {
    Error(Errc::invalid_argument, concat("mock: ", operation), cause).raise();
}

std::string_view to_string(Command command) noexcept {
    switch (command) {
        case Command::get_context: return "GET_CONTEXT";
        case Command::query_device: return "QUERY_DEVICE";
        case Command::query_port: return "QUERY_PORT";
        case Command::alloc_pd: return "ALLOC_PD";
        case Command::dealloc_pd: return "DEALLOC_PD";
        case Command::create_ah: return "CREATE_AH";
        case Command::destroy_ah: return "DESTROY_AH";
        case Command::reg_mr: return "REG_MR";
        case Command::dereg_mr: return "DEREG_MR";
        case Command::create_comp_channel: return "CREATE_COMP_CHANNEL";
        case Command::create_cq: return "CREATE_CQ";
        case Command::destroy_cq: return "DESTROY_CQ";
        case Command::req_notify_cq: return "REQ_NOTIFY_CQ";
        case Command::create_qp: return "CREATE_QP";
        case Command::query_qp: return "QUERY_QP";
        case Command::modify_qp: return "MODIFY_QP";
        case Command::destroy_qp: return "DESTROY_QP";
        case Command::post_send: return "POST_SEND";
        case Command::attach_mcast: return "ATTACH_MCAST";
        case Command::detach_mcast: return "DETACH_MCAST";
        case Command::create_srq: return "CREATE_SRQ";
        case Command::modify_srq: return "MODIFY_SRQ";
        case Command::query_srq: return "QUERY_SRQ";
        case Command::destroy_srq: return "DESTROY_SRQ";
        default: return abi::cm::command_name(static_cast<std::uint32_t>(command));
    }
}

}  // namespace rdmx::testing
