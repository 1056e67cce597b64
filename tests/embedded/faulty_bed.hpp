#pragma once

#include <rdmx/testing/faults.hpp>

#include "embedded/peer.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::test {

/// A testbed whose context suffers faults.
class FaultyBed : public Testbed {
public:
    explicit FaultyBed(testing::FaultOptions options = {})
        : Testbed(on_own_fabric()), faults(with_fabric(std::move(options))) {
        context = detail::Internal::wrap<Context>(detail::Internal::use<ContextImpl>(faults.context(), "").value());
        device = context.open_device().value();
    }

    testing::Faults faults;

private:
    static testing::FaultOptions with_fabric(testing::FaultOptions options) {
        options.context.fabric = on_own_fabric().fabric;
        return options;
    }
};

/// Whether the event needs a listener or a multicast group.
inline bool needs_more_than_an_id(testing::EventNumber event) {
    using enum testing::EventNumber;
    return event == connect_request || event == multicast_join || event == multicast_error;
}

inline Pair connect_across(const Testbed& client, const Testbed& server, const Address& address = {}) {
    Service service = server.listen(address);
    return server.establish(client.dial(service.address), service);
}

}  // namespace rdmx::test
