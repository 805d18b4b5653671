#include "ucx/session.h"

#include "base/setting.h"
#include "ucx/page_table_guard.h"

namespace ucxze
{

session::session() : host(std::make_shared<runtime>(settings::read())), process_id(random_word())
{
    host->memory.before_recording = guard_page_tables;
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
    if (!host->rings.drain()) {
        abandon(std::make_unique<std::shared_ptr<runtime>>(host));
    }
    host.reset();
    if (config.leaks_debug != 0) {
        ledger::print(stderr);
    }
    ledger::reset();
    forget_refused_settings();
}

} // namespace ucxze
