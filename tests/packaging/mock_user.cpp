// An application's test, built against an installed rdmx.

#include <cerrno>
#include <cstdio>
#include <string>

#include <rdmx/rdmx.hpp>
#include <rdmx/testing/mock.hpp>

int main() {
    rdmx::testing::Mock mock;
    const auto events = rdmx::cm::EventChannel::create(mock.context()).value();
    auto listener = events.create_id().value();
    const auto address = rdmx::Address::any(rdmx::AddressFamily::ipv4, 7471);

    mock.fail(rdmx::testing::Command::bind, EADDRINUSE);
    std::puts(std::string(to_string(listener.listen(address).error().code())).c_str());
    listener.listen(address).value();
    std::puts(listener.local_address().value().to_string().c_str());
}
