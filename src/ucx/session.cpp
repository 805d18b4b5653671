#include "ucx/session.h"

#include "base/setting.h"

namespace ucxze
{

session::session() : host(std::make_shared<runtime>(settings::read())), process_id(random_word())
{
    host->stats.publish();
    process_life::set_open(true);
}

session::~session()
{
    process_life::set_open(false);
    host->stop_background();
    host->stats.withdraw();
    const settings config = host->config;
    if (config.stats != 0) {
        host->stats.print(stderr);
    }
    host.reset();
    if (config.leaks_debug != 0) {
        ledger::print(stderr);
    }
    ledger::reset();
    forget_refused_settings();
}

} // namespace ucxze
