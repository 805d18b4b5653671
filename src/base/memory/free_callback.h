// Hears of a free inside the application's zeMemFree: from the driver or, where that is too old to
// tell, by standing in for the function in the program and the libraries that are linked with it.
#pragma once

#include "base/memory/allocation.h"

#include <functional>

namespace ucxze
{

class free_callback
{
public:
    // `on_free` gets an allocation's base, on the thread that frees it.
    free_callback(const node& gpus, std::function<void(uintptr_t)> on_free);
    free_callback(const free_callback&) = delete;
    free_callback& operator=(const free_callback&) = delete;
    // Waits for calls under way.
    ~free_callback();

    // From any thread. False if the driver has no callback.
    static bool request_for(const allocation& memory);

private:
    static void on_driver_free(void* base);
    static void stand_in_for_free();

    const std::function<void(uintptr_t)> on_free_;
};

} // namespace ucxze
