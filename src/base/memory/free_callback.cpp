#include "base/memory/free_callback.h"

#include "base/device/driver_start.h"
#include "base/util/loaded_objects.h"

#include <dlfcn.h>

#include <cstring>
#include <mutex>
#include <shared_mutex>

namespace ucxze
{
namespace
{

// The driver's callback cannot be withdrawn, and so may outlive whoever asked for it.
struct live_callbacks {
    std::shared_mutex mutex;
    std::vector<const free_callback*> all;

    static live_callbacks& get()
    {
        static auto& instance = *new live_callbacks;
        return instance;
    }
};

} // namespace

free_callback::free_callback(const node& gpus, std::function<void(uintptr_t)> on_free)
    : on_free_(std::move(on_free))
{
    if (std::ranges::any_of(gpus.drivers(), [](const ze_driver& driver) {
            return driver.register_free_callback == nullptr;
        })) {
        stand_in_for_free();
    }
    const std::unique_lock lock(live_callbacks::get().mutex);
    live_callbacks::get().all.push_back(this);
}

free_callback::~free_callback()
{
    const std::unique_lock lock(live_callbacks::get().mutex);
    std::erase(live_callbacks::get().all, this);
}

bool free_callback::request_for(const allocation& memory)
{
    const ze_driver& driver = *memory.where.driver;
    free_callback_description description{.callback = on_driver_free,
                                          .argument = reinterpret_cast<void*>(memory.base)};
    return driver.register_free_callback != nullptr &&
           driver.register_free_callback(driver.native_context, &description,
                                         description.argument) == ZE_RESULT_SUCCESS;
}

void free_callback::stand_in_for_free()
{
    static void* const real = driver_start::loader_function("zeMemFree");
    if (dlsym(RTLD_DEFAULT, "zeMemFree") != real) {
        return; // a tracing tool stands in already
    }
    const decltype(&zeMemFree) stand_in = [](ze_context_handle_t context, void* address) noexcept {
        on_driver_free(address);
        return reinterpret_cast<decltype(&zeMemFree)>(real)(context, address);
    };
    void* const target = reinterpret_cast<void*>(stand_in);
    for (const dl_phdr_info& object : loaded_objects()) {
        if (!holds_address(object, target)) {
            rebind_imports(object, [target](const char* name) {
                return std::strcmp(name, "zeMemFree") == 0 ? target : nullptr;
            });
        }
    }
}

void free_callback::on_driver_free(void* base)
{
    if (process_life::driver_usable()) {
        const std::shared_lock lock(live_callbacks::get().mutex);
        for (const free_callback* each : live_callbacks::get().all) {
            each->on_free_(reinterpret_cast<uintptr_t>(base));
        }
    }
}

} // namespace ucxze
