#include "engines.h"
#include "test/sim/front/commands.h"
#include "test/sim/front/events.h"
#include "test/sim/front/kernels.h"
#include "test/sim/front/memory.h"

namespace zesim
{
namespace
{

class model_control final : public control
{
public:
    modes get_modes() override { return mode(); }

    void set_modes(const modes& wanted) override
    {
        const std::lock_guard table(memory().mutex);
        const std::lock_guard engines(model_mutex);
        config().now = wanted;
    }

    void reset() override
    {
        set_modes(config().machine.first_modes);
        disarm_failures();
        engines::release();
        engines::occupy_compute(false);
        lost_cards = 0;
        const std::lock_guard lock(memory().mutex);
        memory().stale_mappings.clear();
    }

    uint64_t calls(const std::string& function) override { return find_site(function).calls; }

    void fail(const std::string& function, uint64_t nth, ze_result_t result,
              uint64_t times) override
    {
        plant_failure(function, nth, result, times);
    }

    std::vector<std::string> take_failures() override { return zesim::take_failures(); }
    void hold_copies(uint64_t count) override { engines::hold(count); }
    void release_copies() override { engines::release(); }
    void occupy_compute_engines(bool is_occupied) override { engines::occupy_compute(is_occupied); }
    void lose_device(int card) override { engines::lose(card < 0 ? UINT64_MAX : card_bit(card)); }
    uint64_t pending() override { return engines::pending(); }
    std::vector<copy_record> take_copies() override { return engines::take_copies(); }
    std::vector<std::string> take_violations() override { return zesim::take_violations(); }
    location locate(const ze_device_uuid_t& uuid) override { return zesim::locate(uuid); }

    census live() override
    {
        census now{context::live, command_queue::live, command_list::live, event_pool::live,
                   event::live,   fence::live,         module::live,       kernel::live};
        const std::lock_guard lock(memory().mutex);
        memory().trim();
        memory().count(now);
        count_device_bytes(now);
        return now;
    }
};

} // namespace
} // namespace zesim

extern "C" ZE_DLLEXPORT zesim::control* zesim_control()
{
    static zesim::model_control instance;
    return &instance;
}
