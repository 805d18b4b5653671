// Hears of a free inside the application's zeMemFree, where the driver offers that.
#pragma once

#include "base/memory/allocation.h"

#include <functional>

namespace ucxze
{

class free_callback
{
public:
    // `on_free` gets an allocation's base, on the thread that frees it.
    explicit free_callback(std::function<void(uintptr_t)> on_free);
    free_callback(const free_callback&) = delete;
    free_callback& operator=(const free_callback&) = delete;
    // Waits for calls under way.
    ~free_callback();

    // From any thread. False if the driver has no callback.
    static bool request_for(const allocation& memory);

private:
    static void on_driver_free(void* base);

    const std::function<void(uintptr_t)> on_free_;
};

} // namespace ucxze
