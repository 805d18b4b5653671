// The door that every driver call passes: counts, planted failures, errors and violations.
#pragma once

#include "settings.h"

#include <atomic>
#include <cstring>
#include <new>

namespace zesim
{

/// Thrown to end the current driver call with an error.
struct refusal {
    ze_result_t result;
};

inline void require(bool condition, ze_result_t result = ZE_RESULT_ERROR_INVALID_ARGUMENT)
{
    if (!condition) {
        throw refusal{result};
    }
}

template <typename T>
T& given(T* pointer)
{
    require(pointer != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    return *pointer;
}

/// The name of the driver function that this thread is in.
const char* current_call();
void record_violation(const std::string& misuse);
std::vector<std::string> take_violations();

/// Records the misuse and refuses the call, unless the rule holds.
inline void enforce(bool rule, const char* misuse,
                    ze_result_t result = ZE_RESULT_ERROR_INVALID_ARGUMENT)
{
    if (!rule) {
        record_violation(misuse);
        throw refusal{result};
    }
}

/// The number of unfinished commands, or of objects, that depend on something.
using use_count = std::atomic<int>;

inline void enforce_unused(const use_count& users, const char* misuse)
{
    enforce(users == 0, misuse, ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
}

/// The structure of the given type in a pNext chain, or null.
template <typename T>
T* find_extension(const void* chain, uint32_t type)
{
    auto* link = static_cast<const ze_base_desc_t*>(chain);
    // The bytes are compared since newer callers pass types that our enumeration lacks.
    while (link != nullptr && std::memcmp(&link->stype, &type, sizeof type) != 0) {
        link = static_cast<const ze_base_desc_t*>(link->pNext);
    }
    return reinterpret_cast<T*>(const_cast<ze_base_desc_t*>(link));
}

/// The base of a Self that the application holds as a Handle.
template <typename Self, typename Handle>
class object
{
public:
    object() { ++live; }
    object(const object&) = delete;
    ~object()
    {
        tag_ = nullptr;
        --live;
    }

    Handle handle() { return reinterpret_cast<Handle>(this); }
    static Self& of(Handle handle)
    {
        require(handle != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
        auto* self = reinterpret_cast<object*>(handle);
        enforce(self->tag_ == &live, "the handle is destroyed or of another kind");
        return static_cast<Self&>(*self);
    }

    static inline std::atomic<int64_t> live;

private:
    const void* volatile tag_ = &live;
};

/// One driver function, or all of them together.
struct call_site {
    const char* name = "";
    std::atomic<uint64_t> calls;
    std::atomic<uint64_t> first_failing;
    std::atomic<uint64_t> failing;
    std::atomic<ze_result_t> failure;
};

void add_site(call_site&, const char* name);
call_site& find_site(const std::string& name);
void plant_failure(const std::string& name, uint64_t nth, ze_result_t result, uint64_t times);
void disarm_failures();
std::vector<std::string> take_failures();

/// Counts the call, and throws if it is to fail.
void admit(call_site&);

template <auto Function>
struct gate;

template <typename Result, typename... Arguments, Result (*Function)(Arguments...)>
struct gate<Function> {
    static inline call_site site;

    static ze_result_t call(Arguments... arguments) noexcept
    try {
        admit(site);
        if constexpr (std::is_void_v<Result>) {
            Function(arguments...);
            return ZE_RESULT_SUCCESS;
        } else {
            return Function(arguments...);
        }
    } catch (const refusal& error) {
        return error.result;
    } catch (const std::bad_alloc&) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
};

/// The C entry point for Function, which may throw and may return nothing for success.
template <auto Function>
auto entry(const char* name)
{
    add_site(gate<Function>::site, name);
    return &gate<Function>::call;
}

/// Fills a slot that API 1.4's headers lack, if the loader's table has it.
template <typename Table, typename Function>
void set_newer(Table& table, size_t slot, ze_api_version_t loader, uint32_t minor, Function* call)
{
    if (ZE_MINOR_VERSION(loader) >= minor && !old_api()) {
        reinterpret_cast<Function**>(&table)[slot] = call;
    }
}

/// Answers a count-then-items query by calling fill(item, position).
template <typename Item, typename Fill>
void enumerate(size_t available, uint32_t* count, Item* items, Fill fill)
{
    if (given(count) == 0 || items == nullptr) {
        *count = available;
        return;
    }
    *count = std::min<size_t>(*count, available);
    for (uint32_t i = 0; i < *count; ++i) {
        fill(items[i], i);
    }
}

} // namespace zesim
