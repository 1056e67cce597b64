// Commands of the connection manager: mostly the next step of some id's life, and otherwise anything at all.

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include <rdmx/base/address.hpp>

#include "abi/cm_commands.hpp"
#include "differential/player.hpp"

namespace rdmx::test {
namespace {

namespace ucma = abi::cm;
using ucma::EventNumber;

class CmPlayer final : public Player {
public:
    CmPlayer(discovery::Platform& platform, std::uint64_t seed)
        : Player(seed),
          file_(platform.open_cm().value()),
          queue_pairs_(static_cast<std::uint32_t>(seed % 50'000) << 8U) {}

    std::string step() override {
        events_.clear();
        std::vector<Id*> live;
        for (Id& id : ids_) {
            if (id.alive) live.push_back(&id);
        }
        if (live.size() < 2 || (live.size() < 5 && one_in(5))) return create();
        Id& id = *live[below(live.size())];
        Move move = one_in(id.due == &CmPlayer::inspect ? 2 : 4) ? any_move() : id.due;
        // A rejection, which a failed accept also is, leaves the kernel repeating the id's unanswered message, and
        // destroying the id then blocks for over a minute.
        const bool may_reject = move == &CmPlayer::reject || move == &CmPlayer::accept || move == &CmPlayer::confirm;
        if (id.unanswered && may_reject) move = &CmPlayer::inspect;
        return concat("id", id.slot, ' ', (this->*move)(id));
    }

    std::string observe() override {
        while (const auto event = ucma::execute<ucma::GetEvent>(*file_, {})) note(*event);
        // Only each id's own events come in a fixed order.
        std::map<std::string, std::string> by_id;
        for (const std::string& event : events_) by_id[event.substr(0, event.find(' '))] += event + "; ";
        std::string seen;
        for (const auto& [id, events] : by_id) seen += events;
        // An id that gets no events still shows by this whether its handshake goes on.
        seen += "negotiating:";
        for (const Id& id : ids_) {
            const bool asked = id.alive && !id.datagram && id.in_handshake;
            if (asked && ucma::execute<ucma::InitQpAttr>(*file_, {0, id.number, 2})) seen += concat(" id", id.slot);
        }
        return seen;
    }

private:
    struct Id;
    using Move = std::string (CmPlayer::*)(Id&);
    struct Id {
        std::size_t slot;
        std::uint32_t number;
        bool datagram;
        Move due;
        bool alive = true;
        bool in_handshake = false;
        bool unanswered = false;
        bool refused_an_address = false;  // The kernel goes on showing it.
        std::uint32_t timewait_exits = 0;
    };

    Move any_move() {
        return any_of<Move>({&CmPlayer::destroy, &CmPlayer::bind, &CmPlayer::listen, &CmPlayer::resolve,
                             &CmPlayer::route, &CmPlayer::connect, &CmPlayer::accept, &CmPlayer::confirm,
                             &CmPlayer::reject, &CmPlayer::disconnect, &CmPlayer::notify, &CmPlayer::set_option,
                             &CmPlayer::inspect, &CmPlayer::describe_transition, &CmPlayer::use_unknown_id});
    }

    template <class C>
    std::string give(Id& id, typename C::Request request, Move then = nullptr) {
        request.id = id.number;
        const auto reply = ucma::execute<C>(*file_, request);
        if (reply && then != nullptr) id.due = then;
        if constexpr (requires { request.conn_param; }) {
            if (reply) id.unanswered = request.conn_param.valid != 0;
        }
        if (std::is_same_v<C, ucma::Bind> || std::is_same_v<C, ucma::ResolveAddr> || std::is_same_v<C, ucma::Listen>) {
            id.refused_an_address = id.refused_an_address || !reply;
        }
        return answer_of(reply);
    }

    std::string create() {
        // The first id of each sequence listens, and most of the others are of its kind.
        const bool datagram = ids_.empty() ? one_in(4) : ids_.front().datagram != one_in(8);
        rdma_ucm_create_id request{};
        request.uid = ids_.size() + 1;
        request.ps = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
        const Move first = ids_.empty() || one_in(5) ? &CmPlayer::bind : &CmPlayer::resolve;
        ids_.push_back({ids_.size(), ucma::execute<ucma::CreateId>(*file_, request).value().id, datagram, first});
        return concat("id", ids_.back().slot, " create ", datagram ? "udp" : "tcp");
    }

    std::string destroy(Id& id) {
        id.alive = false;
        const auto reply = ucma::execute<ucma::DestroyId>(*file_, {0, id.number, 0});
        return concat("destroy", answer_of(reply), " events ", reply ? reply->events_reported - id.timewait_exits : 0);
    }

    std::string use_unknown_id(Id& /*id*/) {
        return "disconnect an unknown id" + answer_of(ucma::execute<ucma::Disconnect>(*file_, {1U << 30U}));
    }

    static std::uint16_t store(const char* text, __kernel_sockaddr_storage& storage) {
        const Address address = Address::parse(text).value();
        std::memcpy(&storage, address.as_sockaddr(), address.sockaddr_size());
        return static_cast<std::uint16_t>(address.sockaddr_size());
    }

    std::string bind(Id& id) {
        const char* address = one_in(3) ? any_of({"[2001:db8::1]:7001", "192.0.2.1:7002", "192.0.2.1:0", "0.0.0.0:0",
                                                  "198.51.100.1:7001", "[fe80::1]:7001"})
                                        : any_of({"192.0.2.1:7001", "0.0.0.0:7001", "[::]:7001"});
        // The kernel also keeps the interface of an address that it refused, and then takes any address for that one's.
        if (id.refused_an_address && std::string_view(address).starts_with("198.")) address = "192.0.2.1:7002";
        rdma_ucm_bind request{};
        request.addr_size = static_cast<std::uint16_t>(store(address, request.addr) + (one_in(20) ? 4 : 0));
        const Move then = id.slot != 0 && one_in(3) ? &CmPlayer::resolve : &CmPlayer::listen;
        return concat("bind ", address, " size ", request.addr_size, give<ucma::Bind>(id, request, then));
    }

    std::string listen(Id& id) { return "listen" + give<ucma::Listen>(id, {0, below(3)}, &CmPlayer::inspect); }

    std::string resolve(Id& id) {
        const char* peer = one_in(5) ? any_of({"[2001:db8::1]:7001", "192.0.2.1:7002"}) : "192.0.2.1:7001";
        const char* source = one_in(6) ? any_of({"192.0.2.1:0", "192.0.2.1:7002", "[2001:db8::1]:0"}) : nullptr;
        rdma_ucm_resolve_addr request{};
        request.timeout_ms = 20'000;
        request.dst_size = store(peer, request.dst_addr);
        if (source != nullptr) request.src_size = store(source, request.src_addr);
        return concat("resolve ", peer, " from ", source != nullptr ? source : "anywhere",
                      give<ucma::ResolveAddr>(id, request, &CmPlayer::route));
    }

    std::string route(Id& id) {
        const std::uint32_t timeout = one_in(12) ? 0 : 20'000;
        return concat("route timeout ", timeout, give<ucma::ResolveRoute>(id, {0, timeout}, &CmPlayer::connect));
    }

    template <class Message>
    std::string add_private_data(Message& message, int limit) {
        message.private_data_len = static_cast<std::uint8_t>(one_in(10) ? limit + 1 : any_of({0, 9, limit}));
        std::memset(message.private_data, static_cast<int>(1 + below(255)), message.private_data_len);
        return concat(" data ", message.private_data_len);
    }

    std::string offer(rdma_ucm_conn_param& parameters, int limit) {
        parameters.valid = 1;
        parameters.qp_num = ++queue_pairs_;
        parameters.srq = any_of<std::uint8_t>({0, 1});
        parameters.responder_resources = any_of<std::uint8_t>({0, 4, 16, 255});
        parameters.initiator_depth = any_of<std::uint8_t>({0, 2, 16, 255});
        parameters.flow_control = any_of<std::uint8_t>({0, 1});
        parameters.retry_count = any_of<std::uint8_t>({0, 3, 7, 9});
        parameters.rnr_retry_count = any_of<std::uint8_t>({0, 5, 7, 9});
        return add_private_data(parameters, limit) + text_of(parameters);
    }

    static std::string text_of(const rdma_ucm_conn_param& offer) {
        return concat(" qp ", offer.qp_num, " srq ", offer.srq, " depths ", offer.responder_resources, '/',
                      offer.initiator_depth, " flow ", offer.flow_control, " retries ", offer.retry_count, '/',
                      offer.rnr_retry_count);
    }

    std::string connect(Id& id) {
        rdma_ucm_connect request{};
        const std::string text = "connect" + offer(request.conn_param, id.datagram ? 180 : 56);
        const std::string answer = give<ucma::Connect>(id, request, &CmPlayer::inspect);
        id.in_handshake = id.in_handshake || answer == answer_of(0);
        return text + answer;
    }

    std::string accept(Id& id) {
        rdma_ucm_accept request{};
        request.uid = id.slot + 1;
        const std::string text = "accept" + offer(request.conn_param, id.datagram ? 136 : 196);
        if (id.due == &CmPlayer::accept) id.due = &CmPlayer::destroy;
        return text +
               give<ucma::Accept>(id, request, id.datagram ? &CmPlayer::destroy : &CmPlayer::describe_transition);
    }

    std::string confirm(Id& id) {
        if (id.due == &CmPlayer::confirm) id.due = &CmPlayer::destroy;
        return "confirm" + give<ucma::Accept>(id, {}, &CmPlayer::disconnect);
    }

    std::string reject(Id& id) {
        rdma_ucm_reject request{};
        request.reason = any_of<std::uint8_t>({0, 0, 28, 35, 8});
        const std::string text =
            concat("reject reason ", request.reason, add_private_data(request, id.datagram ? 136 : 148));
        return text + give<ucma::Reject>(id, request, &CmPlayer::destroy);
    }

    std::string disconnect(Id& id) {
        return "disconnect" +
               give<ucma::Disconnect>(id, {}, id.due == &CmPlayer::disconnect ? &CmPlayer::destroy : nullptr);
    }

    std::string notify(Id& id) {
        const auto event = any_of<std::uint32_t>({4, 4, 4, 1});
        return concat("notify ", event, give<ucma::Notify>(id, {0, event}));
    }

    std::string set_option(Id& id) {
        const std::uint32_t name = below(5);
        const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
        const std::uint32_t value = is_flag ? below(2) : 16;
        const std::uint32_t size = is_flag != one_in(8) ? 4 : 1;
        return concat(
            "option ", name, " = ", value, " size ", size,
            give<ucma::SetOption>(id, {reinterpret_cast<std::uintptr_t>(&value), 0, RDMA_OPTION_ID, name, size}));
    }

    static std::string text_of(const __kernel_sockaddr_storage& storage) {
        const auto address = Address::from_sockaddr(reinterpret_cast<const sockaddr*>(&storage), sizeof storage);
        // Each device picks ephemeral ports of its own.
        return address ? address->with_port(std::min<std::uint16_t>(address->port(), 32768)).to_string() : "none";
    }

    std::string inspect(Id& id) {
        const auto reply = ucma::execute<ucma::QueryAddr>(*file_, {0, id.number, RDMA_USER_CM_QUERY_ADDR});
        if (!reply || id.refused_an_address) return "query" + answer_of(reply);
        return concat("query -> ", text_of(reply->src_addr), " to ", text_of(reply->dst_addr), " port ",
                      reply->port_num, " pkey ", reply->pkey);
    }

    std::string describe_transition(Id& id) {
        constexpr std::uint32_t without_flush = 0xFF;
        const auto state = any_of<std::uint32_t>({1, 2, 3, 1, 2, 3, 0, 6, 7});
        const auto reply = ucma::execute<ucma::InitQpAttr>(*file_, {0, id.number, state});
        std::string text = concat("attributes for state ", state, answer_of(reply));
        if (!reply) return text;
        return concat(text, " mask ", hex(reply->qp_attr_mask), " access ", reply->qp_access_flags & without_flush,
                      " qkey ", reply->qkey, " peer ", reply->dest_qp_num, " depths ", reply->max_dest_rd_atomic, '/',
                      reply->max_rd_atomic, " retries ", reply->retry_cnt, '/', reply->rnr_retry, " timeout ",
                      reply->timeout, " class ", reply->ah_attr.grh.traffic_class);
    }

    void note(const rdma_ucm_event_resp& event) {
        Id& id = ids_.at(event.uid - 1);
        const EventNumber number{event.event};
        if (number == EventNumber::timewait_exit) {
            ++id.timewait_exits;  // It comes by the clock, and not after any one step.
            return;
        }
        id.unanswered = false;
        const auto data = [](const auto& parameters) {
            const auto bytes = std::as_bytes(std::span(parameters.private_data)).first(parameters.private_data_len);
            return concat(" data ", bytes.size(), ' ', digest_of(bytes));
        };
        events_.push_back(concat("id", id.slot, ' ', ucma::event_name(event.event), " status ",
                                 static_cast<std::int32_t>(event.status)));
        events_.back() +=
            id.datagram ? concat(data(event.param.ud), " qp ", event.param.ud.qp_num, " qkey ", event.param.ud.qkey)
                        : data(event.param.conn) + text_of(event.param.conn);
        if (number == EventNumber::connect_request) {
            ids_.push_back({ids_.size(), event.id, id.datagram, &CmPlayer::accept, true, true});
        } else if (number == EventNumber::connect_response) {
            id.due = &CmPlayer::confirm;
        } else if (!id.datagram && (number == EventNumber::established || number == EventNumber::disconnected)) {
            id.due = &CmPlayer::disconnect;
        } else if (number > EventNumber::connect_response) {
            id.due = &CmPlayer::destroy;
        }
    }

    std::unique_ptr<abi::DeviceFile> file_;
    std::deque<Id> ids_;
    std::vector<std::string> events_;
    std::uint32_t queue_pairs_;  // The kernel remembers the numbers of earlier sequences for a while.
};

}  // namespace

std::unique_ptr<Player> make_cm_player(discovery::Platform& platform, std::uint64_t seed) {
    return std::make_unique<CmPlayer>(platform, seed);
}

}  // namespace rdmx::test
