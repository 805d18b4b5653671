// How a test steers and inspects the simulated driver. docs/simulator.md lists the ZESIM_*
// variables, which fix the machine for a process and give the modes their first values.
#pragma once

#include <dlfcn.h>
#include <level_zero/ze_api.h>

#include <cstdint>
#include <string>
#include <vector>

namespace zesim
{

/// A place in the machine, whatever ZE_AFFINITY_MASK hides. Card n is at PCI bus 0x10 + n.
struct location {
    int card = 0;
    int tile = 0; ///< -1 for the root device of a card with two tiles
    bool operator==(const location&) const = default;
};

enum class engine_kind { compute, copy, link };
enum class handle_form { legacy, offset, opaque }; ///< drivers 22.43, 24.39 and 26.18
enum class peer_access { works, refused, fails_at_append, garbage };
enum class kernel_support { works, no_compiler, never_runs }; ///< the last only signals

/// Each field starts from the profile, or from ZESIM_<FIELD>: y or n, a number, or an enumerator.
/// Change them while no other thread is in the driver. Allocations keep the modes of their birth.
struct modes {
    handle_form handles = handle_form::opaque;
    bool import_closes_fd = true; ///< a dma-buf import takes over the fd
    bool import_cache = false;    ///< opaque opens remember (pid, fd number) for ever
    bool deny_pidfd = false;      ///< opaque opens cannot fetch another process's fd
    bool spec_contexts = false;   ///< another context's memory is unknown
    bool pools = true;       ///< device allocations up to 1 MiB share an id and an fd; not `legacy`
    bool park_freed = false; ///< a freed block resolves, and is reissued with its old id
    bool reuse_addresses = true; ///< off: device addresses are ever new
    /// Raw mappings and dma-buf imports show garbage where data compresses. On `bmg` this starts on
    /// unless a visible card has a peer.
    bool compressed = false;
    bool split_tiles = false;   ///< a root device's allocation exports only its first half
    bool refuse_export = false; ///< allocations made meanwhile can never be exported
    bool refuse_import = false; ///< of another card's memory
    bool refuse_mmap = false;   ///< exported fds cannot be mapped for writing
    bool fail_pci = false;      ///< zeDevicePciGetPropertiesExt fails
    bool cpu_copies = true;     ///< some small copies finish inside an immediate append
    bool host_scope = true;     ///< seeing a copy end without a HOST-scope signal is a violation
    bool stale_peers = false;   ///< a free leaves mappings on cards outside the freeing context
    bool log_copies = true;     ///< the log keeps the first 65536 copies after each take
    bool others_hang = false; ///< another queue has hung: each device's status says that it is lost
    bool abort_on_violation = false;
    peer_access peer = peer_access::works; ///< between cards
    kernel_support kernels = kernel_support::works;
    int faulty_card = -1; ///< `peer` and `refuse_import` strike only pairs with this card; -1: all
    uint64_t delay_us = 20; ///< each command takes a seeded random time up to this
    uint64_t query_us = 0;  ///< between a pointer query's lookup and its reading of the record
    uint64_t capacity = 0;  ///< bytes of memory on each tile, for this process; takes K, M and G
};

struct copy_record {
    location device;
    engine_kind kind;
    uint32_t group; ///< the queue group's ordinal
    uint32_t index;
    size_t size;
    const void* source;
    void* destination;
    bool immediate; ///< on an immediate list, not through a queue
};

/// What the application holds now.
struct census {
    int64_t contexts = 0, queues = 0, lists = 0, event_pools = 0, events = 0, fences = 0;
    int64_t modules = 0, kernels = 0;
    int64_t allocations = 0;    ///< device, host and shared, without imports
    int64_t imports = 0;        ///< opened handles and dma-bufs
    int64_t exports = 0;        ///< fds that the driver has handed out and not yet closed
    int64_t host_imports = 0;   ///< zexDriverImportExternalPointer
    int64_t device_bytes = 0;   ///< charged against the capacity, `retained_bytes` included
    int64_t retained_bytes = 0; ///< freed here, but kept by an fd, mapping or import in any process
    bool operator==(const census&) const = default;
};

class control
{
public:
    virtual modes get_modes() = 0;
    virtual void set_modes(const modes&) = 0;
    /// Restores the first modes, disarms faults, releases the engines and revives lost devices.
    virtual void reset() = 0;

    /// Calls so far of a function, such as "zeMemFree"; of all, for "". An unknown name throws.
    virtual uint64_t calls(const std::string& function = "") = 0;
    /// Makes the nth call from now (1 is the next) of a function, or of any for "", and the
    /// `times` - 1 after it, return `result` and do nothing. `times` 0 disarms.
    /// ZESIM_FAIL=[FUNCTION:]NTH[:RESULT[:TIMES]] does the same from the start.
    virtual void fail(const std::string& function, uint64_t nth, ze_result_t result,
                      uint64_t times = 1) = 0;
    /// The functions that `fail` has struck since the last take.
    virtual std::vector<std::string> take_failures() = 0;

    /// Holds the next `count` copies and launches, and so whatever is ordered after them: a hang,
    /// until released.
    virtual void hold_copies(uint64_t count = UINT64_MAX) = 0;
    virtual void release_copies() = 0;
    /// As if the application's kernels ran: compute queues of low priority start nothing meanwhile.
    virtual void occupy_compute_engines(bool is_occupied) = 0;
    /// Drops the card's work (-1: every card's). Its events stay NOT_READY; zeDeviceGetStatus,
    /// waits of 500 ms and new submissions give ZE_RESULT_ERROR_DEVICE_LOST.
    virtual void lose_device(int card = -1) = 0;
    /// Commands that were submitted and have not finished.
    virtual uint64_t pending() = 0;

    virtual std::vector<copy_record> take_copies() = 0;     ///< in order of submission
    virtual std::vector<std::string> take_violations() = 0; ///< each also goes to stderr
    /// First gives back what the driver merely caches: empty pools, parked blocks, its own fds.
    virtual census live() = 0;
    virtual location locate(const ze_device_uuid_t&) = 0;

protected:
    ~control() = default;
};

/// The simulator's control, after zeInit; null on any other driver.
inline control* find_control()
{
    void* library = dlopen("libze_sim.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) {
        return nullptr;
    }
    auto* get = reinterpret_cast<control* (*)()>(dlsym(library, "zesim_control"));
    dlclose(library);
    return get();
}

} // namespace zesim
