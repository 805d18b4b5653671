// Watches the plugin's calls to the Level Zero loader, on any driver. The test program defines the
// loader's symbols itself and passes each call on; the application's own calls are left out.
#pragma once

#include "test/support/check.h"

#include <dlfcn.h>

/// The library's own definition of a function that the test program defines too.
#define NEXT_DEFINITION(call)                                                                      \
    ([] {                                                                                          \
        static const auto next = reinterpret_cast<decltype(&(call))>(dlsym(RTLD_NEXT, #call));     \
        return next;                                                                               \
    }())

namespace ucxze::test
{

enum class engine_group { compute, copy_only };

struct engine_id {
    int device; ///< an index into devices()
    uint32_t ordinal;

    engine_group group() const;
};

struct seen_copy {
    engine_id engine;
    const void* destination;
    const void* source;
    size_t size;
};

struct sightings {
    std::vector<seen_copy> copies;
    std::vector<engine_id> queues;    ///< queues and immediate lists that were created
    std::vector<const void*> queried; ///< the pointers that any thread has asked about
    size_t lists = 0;
    size_t events = 0;
    size_t imports = 0;
    size_t refusals = 0;
    // These count only the thread that made the spy.
    size_t property_queries = 0;
    size_t range_queries = 0;
    size_t blocking_waits = 0;
};

/// Records from its construction on. One exists at a time.
class loader_spy
{
public:
    loader_spy();
    ~loader_spy();
    loader_spy(const loader_spy&) = delete;
    loader_spy& operator=(const loader_spy&) = delete;

    /// What was seen since the last call.
    sightings take();

    /// Until the spy is destroyed, makes these calls of the plugin fail.
    void refuse_queues(engine_group group);
    void refuse_imports();

    /// Runs `action` once, straight after the plugin's next such call, as another thread might.
    void after_export(std::function<void()> action);
    void after_import(std::function<void()> action);
};

/// Lists that ran on a queue of another group or device, since the last call.
size_t take_misplaced_lists();

} // namespace ucxze::test
