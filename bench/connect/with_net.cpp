#include <vector>

#include <rdmx/net/listener.hpp>

#include "churn.hpp"

namespace bench {
namespace {

class WithNet final : public Churn {
public:
    WithNet(const rdmx::Context& context, const Setting& setting)
        : options_{.timeout = std::chrono::minutes(2),
                   .send_depth = queue_depth,
                   .receive_depth = queue_depth,
                   .read_depth = 1,
                   .queue_pair_pool = setting.pool_size},
          loop_(rdmx::Loop::create(context).value()),
          listener_(rdmx::Listener::listen(loop_, setting.address, {.backlog = backlog}).value()) {}

    void play(std::uint32_t count, std::uint32_t in_flight) override {
        std::uint32_t to_dial = count;
        std::uint32_t to_serve = count;
        std::vector<rdmx::Task<>> tasks;
        for (std::uint32_t slot = 0; slot < in_flight; ++slot) {
            tasks.push_back(dial(to_dial));
            tasks.push_back(serve(to_serve));
        }
        loop_.run(rdmx::when_all(std::move(tasks)));
    }

private:
    rdmx::Task<> dial(std::uint32_t& left) {
        while (left != 0) {
            --left;
            rdmx::Connection connection = (co_await rdmx::connect(loop_, listener_.local_address(), options_)).value();
            (co_await connection.close()).value();
        }
    }

    rdmx::Task<> serve(std::uint32_t& left) {
        while (left != 0) {
            --left;
            rdmx::Connection connection = (co_await listener_.accept(options_)).value();
            const auto end = co_await connection.receive();
            require(!end && end.error().code() == rdmx::Errc::disconnected, "a connection failed");
        }
    }

    const rdmx::ConnectionOptions options_;
    rdmx::Loop loop_;
    rdmx::Listener listener_;
};

}  // namespace

std::unique_ptr<Churn> with_net(const rdmx::Context& context, const Setting& setting) {
    return std::make_unique<WithNet>(context, setting);
}

}  // namespace bench
