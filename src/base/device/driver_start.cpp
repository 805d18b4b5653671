#include "base/device/driver_start.h"

#include "base/util/log.h"
#include "base/util/process_life.h"

#include <dlfcn.h>
#include <level_zero/ze_api.h>
#include <pthread.h>

#include <array>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

// UCX's code patcher, which libucs brings with it. Its header is not installed. Its other functions
// spin for 50 ms at each change, so a patch here is one instruction, written in one store.
extern "C" ucs_status_t ucm_bistro_apply_patch(void* function, const void* code, size_t size);

namespace ucxze::driver_start
{

std::atomic<stage> current{stage::waiting};

namespace
{

// The start is caught, not polled for. An inline send asks nobody about its buffer, and a loader
// that is asked in the middle of another thread's zeInit gives its driver up for good. The
// functions' own code is patched, since SYCL finds them with dlsym.
struct entry_point {
    const char* name;
    void* address = nullptr;
    std::array<uint8_t, 16> code{}; // as it was
    bool is_patched = false;
};

struct watcher {
    // The loader calls its own entry points.
    std::recursive_mutex mutex;
    entry_point init{"zeInit"};
    entry_point init_drivers{"zeInitDrivers"};
    std::vector<const std::function<void()>*> listeners;
    bool is_watching = false;
    bool has_told = false;

    static watcher& get()
    {
        static auto& only = *new watcher;
        return only;
    }

    void tell_listeners()
    {
        if (!std::exchange(has_told, true)) {
            for (const std::function<void()>* prepare : listeners) {
                (*prepare)();
            }
        }
    }

    void note_start()
    {
        static std::once_flag once;
        tell_listeners();
        process_life::watch();
        std::call_once(once,
                       [] { pthread_atfork(nullptr, nullptr, [] { current = stage::waiting; }); });
        current = stage::started;
    }
};

void* loader()
{
    static void* const handle = dlopen("libze_loader.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return handle;
}

bool loader_has_driver()
{
    uint32_t count = 0;
    return zeDriverGet(&count, nullptr) != ZE_RESULT_ERROR_UNINITIALIZED;
}

template <entry_point watcher::*Which, typename... Arguments>
ze_result_t on_call(Arguments... arguments) noexcept
{
    watcher& self = watcher::get();
    entry_point& called = self.*Which;
    const std::lock_guard lock(self.mutex);
    if (std::exchange(called.is_patched, false)) {
        ucm_bistro_apply_patch(called.address, called.code.data(), called.code.size());
    }
    self.tell_listeners();
    const ze_result_t result =
        reinterpret_cast<ze_result_t (*)(Arguments...)>(called.address)(arguments...);
    if (process_life::is_forked_child() || current == stage::started) {
        return result;
    }
    if (result == ZE_RESULT_SUCCESS) {
        self.note_start();
    } else {
        current = stage::unwatched; // a later call may ask for another kind of driver
    }
    return result;
}

// True also if the loader is too old to have the function.
template <typename Replacement>
bool patch(entry_point& function, Replacement* replacement)
{
    function.address = loader_function(function.name);
    if (function.address == nullptr) {
        return true;
    }
    std::memcpy(function.code.data(), function.address, function.code.size());
    // jmp *0(%rip), and the address that it reads
    decltype(function.code) jump{0xff, 0x25, 0, 0, 0, 0};
    const auto target = reinterpret_cast<uintptr_t>(replacement);
    std::memcpy(&jump[6], &target, sizeof target);
    function.is_patched =
        ucm_bistro_apply_patch(function.address, jump.data(), jump.size()) == UCS_OK;
    return function.is_patched;
}

} // namespace

bool has_loader()
{
    return loader() != nullptr;
}

void* loader_function(const char* name)
{
    return dlsym(loader(), name);
}

bool ask_loader()
{
    watcher& self = watcher::get();
    if (const std::unique_lock lock(self.mutex, std::try_to_lock);
        lock && process_life::driver_usable() && loader_has_driver()) {
        self.note_start();
    }
    return current == stage::started;
}

void watch()
{
    if (current == stage::started || !has_loader() || ask_loader()) {
        return;
    }
    watcher& self = watcher::get();
    const std::lock_guard lock(self.mutex);
    if (!process_life::driver_usable() || std::exchange(self.is_watching, true)) {
        return;
    }
    if (!patch(self.init, on_call<&watcher::init, ze_init_flags_t>) ||
        !patch(self.init_drivers, on_call<&watcher::init_drivers, void*, void*, void*>)) {
        ucs_diag("ucx-ze: zeInit cannot be watched, so the loader is asked about each buffer");
        self.tell_listeners();
        current = stage::unwatched;
    }
}

listener::listener(std::function<void()> prepare) : prepare_(std::move(prepare))
{
    watch();
    watcher& self = watcher::get();
    const std::lock_guard lock(self.mutex);
    if (self.has_told) {
        prepare_();
    }
    self.listeners.push_back(&prepare_);
}

listener::~listener()
{
    watcher& self = watcher::get();
    const std::lock_guard lock(self.mutex);
    std::erase(self.listeners, &prepare_);
}

} // namespace ucxze::driver_start
