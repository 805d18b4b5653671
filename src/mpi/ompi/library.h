// The Open MPI that has loaded us. Any thread may call.
#pragma once

#include "mpi/ompi/abi.h"

#include <string>

namespace ucxze::ompi
{

// Null if it has none.
void* find_symbol(const char* name);
template <typename Type>
Type* symbol(const char* name)
{
    return reinterpret_cast<Type*>(find_symbol(name));
}

// The sizes of the accelerator's table tell the releases apart.
constexpr size_t accelerator_slots_in_5 = 17;
constexpr size_t accelerator_slots_in_6 = 33;
size_t accelerator_slots();

// Which of its layouts is not as abi.h has it; empty if all are.
std::string unknown_layout();

// Whether it has chosen our accelerator component, or another for Level Zero.
bool has_our_accelerator();

// An object of `type`, zeroed, with one reference. Open MPI frees it.
object* new_object(object_class& type);

// Logs the exception being handled. Open MPI aborts on a failure that a component returns, so this
// returns success where a trap takes it.
int report_exception() noexcept;

template <typename Work>
int passing_failures_on(Work work) noexcept
{
    try {
        return work();
    } catch (const std::exception&) {
        return report_exception();
    }
}

} // namespace ucxze::ompi
