// Open MPI's accelerator component: its datatype engine, collectives and MPI-IO copy a GPU's memory
// through it. Any thread may call.
#include "base/core.h"
#include "base/util/log.h"
#include "mpi/ompi/library.h"
#include "mpi/ompi/worker_fence.h"

#include <cstring>

namespace ucxze::ompi
{
namespace
{

struct component_state {
    lazy_core gpu_core;
    std::mutex mutex;
    std::map<void*, memory_owner> allocated;
    std::map<void*, pins::registration> registered;
};

// From init() to finalize(). No static destructor may close the core.
std::shared_ptr<component_state>& state()
{
    static auto& only = *new std::shared_ptr<component_state>;
    return only;
}

// Open MPI still asks about buffers while it closes.
core* gpu_core()
{
    return state() ? state()->gpu_core.find() : nullptr;
}

allocation memory_at(const void* address)
{
    core* const parts = gpu_core();
    return parts != nullptr ? parts->memory.verify(reinterpret_cast<uintptr_t>(address))
                            : allocation{};
}

[[gnu::noinline]] int find_owner(const void* address, int* device) noexcept
{
    return passing_failures_on([&] {
        const place where = memory_at(address).where;
        *device = where.needs_engine() ? static_cast<int>(where.owner->index) : -1;
        return where.needs_engine() ? 1 : 0;
    });
}

// Open MPI asks about every buffer, also in a program that uses no GPU.
int check_addr(const void* address, int* device, uint64_t* flags) noexcept
{
    *device = -1;
    *flags = 0;
    return driver_start::may_have_happened() ? find_owner(address, device) : 0;
}

// UCT calls this while it packs a message, so it must not progress UCP.
int mem_copy(int, int, void* to, const void* from, size_t bytes, int) noexcept
{
    return passing_failures_on([&] {
        core* const parts = gpu_core();
        parts != nullptr ? parts->streams.copy(to, from, bytes)
                         : void(std::memcpy(to, from, bytes));
        return success;
    });
}

int mem_move(int, int, void* to, const void* from, size_t bytes, int) noexcept
{
    return passing_failures_on([&] {
        core* const parts = gpu_core();
        if (parts == nullptr) {
            std::memmove(to, from, bytes);
            return success;
        }
        const host_buffers::buffer between = parts->buffers.acquire(bytes);
        parts->streams.copy(between.get(), from, bytes);
        parts->streams.copy(to, between.get(), bytes);
        return success;
    });
}

// Its copies run in order. Open MPI makes streams before the driver has started.
struct stream {
    const std::shared_ptr<component_state> component = state();
    std::mutex mutex;
    copy_streams::loan copies;
};

struct event {
    std::shared_ptr<stream> recorded_on;
    uint64_t copies_before = 0;
};

// What Open MPI holds of a stream or an event, and releases like any object of its own.
template <typename Ours>
int create(const char* parent, accelerator_object** created, Ours ours) noexcept
{
    static object_class type{.name = "ucx_ze_object",
                             .parent = symbol<object_class>(parent),
                             .construct = nullptr,
                             .destruct =
                                 [](object* released) {
                                     delete static_cast<Ours*>(
                                         reinterpret_cast<accelerator_object*>(released)->ours);
                                 },
                             .initialized = 0,
                             .depth = 0,
                             .constructors = nullptr,
                             .destructors = nullptr,
                             .size = sizeof(accelerator_object)};
    *created = reinterpret_cast<accelerator_object*>(new_object(type));
    (*created)->ours = new Ours(std::move(ours));
    return success;
}

const std::shared_ptr<stream>& stream_of(const accelerator_object* handle)
{
    return *static_cast<std::shared_ptr<stream>*>(handle->ours);
}

event& event_of(const accelerator_object* handle)
{
    return *static_cast<event*>(handle->ours);
}

// 6.0 has a small number stand for its default stream, whose copies we finish at once.
bool is_default(const accelerator_object* on)
{
    return reinterpret_cast<uintptr_t>(on) < sizeof(accelerator_object);
}

int create_stream(int, accelerator_object** created) noexcept
{
    return create("opal_accelerator_stream_t_class", created, std::make_shared<stream>());
}

int create_event(int, accelerator_object** created) noexcept
{
    return create("opal_accelerator_event_t_class", created, event{});
}

int mem_copy_async(int, int, void* to, const void* from, size_t bytes, accelerator_object* on,
                   int) noexcept
{
    return passing_failures_on([&]() -> int {
        core* const parts = gpu_core();
        if (parts == nullptr || is_default(on)) {
            return mem_copy(0, 0, to, from, bytes, 0);
        }
        stream& self = *stream_of(on);
        const std::lock_guard lock(self.mutex);
        if (!self.copies) {
            self.copies = parts->streams.borrow(true);
        }
        self.copies->post(to, from, bytes);
        self.copies->fence();
        return success;
    });
}

int record_event(int, accelerator_object* recorded, accelerator_object* on) noexcept
{
    event_of(recorded) = {};
    if (!is_default(on)) {
        stream& self = *stream_of(on);
        const std::lock_guard lock(self.mutex);
        event_of(recorded) = {stream_of(on), self.copies ? self.copies->posted() : 0};
    }
    return success;
}

int query_event(int, accelerator_object* asked) noexcept
{
    const event& self = event_of(asked);
    if (self.copies_before == 0) {
        return success;
    }
    return passing_failures_on([&] {
        const std::lock_guard lock(self.recorded_on->mutex);
        copy_stream& copies = *self.recorded_on->copies;
        if (copies.progress() < self.copies_before) {
            return resource_busy;
        }
        copies.check();
        return success;
    });
}

// The host waits, since a wait on an engine would hold up the application too.
int wait_event(int device, accelerator_object* awaited, accelerator_object* /*waiter*/) noexcept
{
    int result = resource_busy;
    while (result == resource_busy) {
        result = query_event(device, awaited);
    }
    return result;
}

int sync_stream(accelerator_object* on) noexcept
{
    event all;
    accelerator_object marker{{}, &all};
    record_event(0, &marker, on);
    return wait_event(0, &marker, nullptr);
}

int mem_move_async(int, int, void* to, const void* from, size_t bytes, accelerator_object* on,
                   int) noexcept
{
    const int result = sync_stream(on);
    return result == success ? mem_move(0, 0, to, from, bytes, 0) : result;
}

int mem_alloc(int device, void** address, size_t bytes) noexcept
{
    try {
        const node& gpus = state()->gpu_core.start().gpus;
        memory_owner made =
            allocate_memory(memory_kind::device,
                            device < 0 ? *gpus.tiles().front() : gpus.devices().at(device), bytes);
        *address = made.get();
        const std::lock_guard lock(state()->mutex);
        state()->allocated.emplace(*address, std::move(made));
        return success;
    } catch (const std::exception& cause) {
        ucs_error("ucx-ze: for Open MPI, %s", cause.what());
        return failure;
    }
}

int mem_release(int, void* address) noexcept
{
    const std::lock_guard lock(state()->mutex);
    return state()->allocated.erase(address) == 1 || address == nullptr ? success : failure;
}

int get_address_range(int, const void* address, void** base, size_t* size) noexcept
{
    const allocation memory = memory_at(address);
    *base = reinterpret_cast<void*>(memory.base);
    *size = memory.size;
    return memory.buffer_id != 0 ? success : failure;
}

int get_buffer_id(int, const void* address, uint64_t* id) noexcept
{
    *id = memory_at(address).buffer_id;
    return *id != 0 ? success : failure;
}

int host_register(int, void* address, size_t bytes) noexcept
{
    if (core* const parts = gpu_core()) {
        const std::lock_guard lock(state()->mutex);
        state()->registered.try_emplace(address, parts->pinned,
                                        reinterpret_cast<uintptr_t>(address), bytes);
    }
    return success;
}

int host_unregister(int, void* address) noexcept
{
    if (state()) {
        const std::lock_guard lock(state()->mutex);
        state()->registered.erase(address);
    }
    return success;
}

// Level Zero has no current device.
int get_device(int* device) noexcept
{
    *device = 0;
    return success;
}

int num_devices(int* count) noexcept
{
    const core* const parts = gpu_core();
    *count = parts != nullptr ? static_cast<int>(parts->gpus.devices().size()) : 0;
    return success;
}

void get_memkind(memory_kind_names* names) noexcept
{
    *names = {strdup("level_zero"), false, 3, {strdup("host"), strdup("device"), strdup("shared")}};
}

// Between processes, UCX's ze_ipc does the work.
bool is_ipc_enabled() noexcept
{
    return false;
}

int unsupported() noexcept
{
    return not_supported;
}

template <typename... Functions>
auto table_of(Functions*... functions)
{
    return std::array{reinterpret_cast<void*>(functions)...};
}

void* table_for_release()
{
    static std::array<void*, accelerator_slots_in_5> in_5 =
        table_of(check_addr, create_stream, create_event, record_event, query_event, mem_copy_async,
                 mem_copy, mem_move, mem_alloc, mem_release, get_address_range, host_register,
                 host_unregister, get_device, unsupported /* get_device_pci_attr */,
                 unsupported /* device_can_access_peer */, get_buffer_id);
    static std::array<void*, accelerator_slots_in_6> in_6 = table_of(
        check_addr, create_stream, sync_stream, create_event, record_event, query_event, wait_event,
        mem_copy_async, mem_copy, mem_move_async, mem_move, mem_alloc, mem_release,
        unsupported /* mem_alloc_stream */, unsupported /* mem_release_stream */, get_address_range,
        is_ipc_enabled, unsupported, unsupported, unsupported, unsupported, unsupported,
        unsupported, unsupported /* seven for IPC */, host_register, host_unregister, get_device,
        unsupported /* get_device_pci_attr */, unsupported /* device_can_access_peer */,
        get_buffer_id, num_devices, unsupported /* get_mem_bw */, get_memkind);
    return accelerator_slots() == in_5.size() ? in_5.data() : in_6.data();
}

// Open MPI ends the job if two accelerator components start.
const char* rival_component()
{
    const list_item& end = symbol<framework>("opal_accelerator_base_framework")->sentinel;
    for (const list_item* item = end.next; item != &end; item = item->next) {
        const char* const name = reinterpret_cast<const component_item*>(item)->component->name;
        if (std::strcmp(name, "ze") != 0 && std::strcmp(name, "null") != 0) {
            return name;
        }
    }
    return nullptr;
}

// Only a process that uses a GPU needs to hear it.
void stand_aside(const std::string& cause)
{
    new driver_start::listener([cause] {
        ucs_warn("ucx-ze: Open MPI will crash where it copies device memory itself, since our "
                 "components stand aside: %s",
                 cause.c_str());
    });
}

void* init() noexcept
{
    if (const std::string unknown = unknown_layout(); !unknown.empty()) {
        stand_aside("they know Open MPI 5.0 and 6.0, but " + unknown);
        return nullptr;
    }
    if (const char* rival = rival_component()) {
        stand_aside(format("it takes one accelerator component, and has '%s' too; use ucx_ze_run, "
                           "or --mca accelerator ze",
                           rival));
        return nullptr;
    }
    const int result = passing_failures_on([] {
        mend_worker_fence();
        state() = std::make_shared<component_state>();
        return success;
    });
    // Under pml ob1, a large message to oneself would go by memcpy.
    setenv("OMPI_MCA_btl_self_flags", "send,inplace", 0);
    return result == success ? table_for_release() : nullptr;
}

void finalize(void* /*module*/) noexcept
{
    state().reset();
}

} // namespace

extern "C" {
component<decltype(init), decltype(finalize)> mca_accelerator_ze_component{
    .project = "opal", .framework = "accelerator", .first = init, .second = finalize};
}

} // namespace ucxze::ompi
