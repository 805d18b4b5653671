// Open MPI's op component: wherever it reduces with a predefined operation, operands in a GPU's
// memory go through the host. Any thread may call.
#include "base/core.h"
#include "base/transfer/failure_trap.h"
#include "mpi/ompi/library.h"

#include <cstring>

namespace ucxze::ompi
{
namespace
{

constexpr size_t most_types = 64;

// The tables of an ompi_op_t, in order.
enum table : size_t { functions_of_2, modules_of_2, functions_of_3, modules_of_3, table_count };

struct layout {
    size_t types = 0; // 43 in 5.0, and 44 in 6.0
    size_t tables_offset = 0;
} constinit found;

constinit lazy_core* gpu_core = nullptr;

void** functions_of(op_module* module)
{
    return reinterpret_cast<void**>(module + 1);
}

// What the operation had before this module took its place. It follows the module's own functions.
void*& displaced(op_module* module, table which, size_t type)
{
    return functions_of(module)[(2 + which) * found.types + type];
}

// The host's copy of an operand, or the operand itself.
class operand
{
public:
    operand(core& parts, const void* address, size_t bytes)
        : original_(const_cast<void*>(address)), bytes_(bytes)
    {
        if (parts.memory.verify(reinterpret_cast<uintptr_t>(address)).where.needs_engine()) {
            staged_ = parts.buffers.acquire(bytes);
        }
    }

    bool is_staged() const { return staged_ != nullptr; }
    void* get() const { return is_staged() ? staged_.get() : original_; }
    void download(copy_stream& copies) const
    {
        copies.post(get(), original_, is_staged() ? bytes_ : 0);
    }
    void upload(copy_stream& copies) const
    {
        copies.post(original_, get(), is_staged() ? bytes_ : 0);
    }

private:
    void* original_;
    size_t bytes_;
    host_buffers::buffer staged_;
};

// Open MPI counts the predefined elements of a derived type.
const datatype& element_of(datatype* type)
{
    static auto* const predefined_in =
        symbol<datatype*(datatype*)>("ompi_datatype_get_single_predefined_type_from_args");
    return *predefined_in(type);
}

// `reduce` gets the addresses of both inputs and of the output, which may be the second input.
template <typename Reduce>
void reduce_on_host(const void* first, const void* second, void* output, int count, datatype* type,
                    Reduce reduce) noexcept
{
    const int result = passing_failures_on([&] {
        core* const parts = gpu_core != nullptr && count > 0 ? gpu_core->find() : nullptr;
        if (parts == nullptr) {
            reduce(first, second, output);
            return success;
        }
        const datatype& element = element_of(type);
        const size_t extent = element.ub - element.lb;
        const size_t bytes = (count - 1) * extent + element.true_ub;
        const bool is_in_place = second == output;
        const operand left(*parts, first, bytes);
        const operand right(*parts, is_in_place ? nullptr : second, bytes);
        const operand out(*parts, output, bytes);
        if (!left.is_staged() && !right.is_staged() && !out.is_staged()) {
            reduce(first, second, output);
            return success;
        }
        const copy_streams::loan copies = parts->streams.borrow();
        left.download(*copies);
        right.download(*copies);
        if (is_in_place || element.size != extent) { // a pair's padding stays as it is
            out.download(*copies);
        }
        copies->finish();
        reduce(left.get(), is_in_place ? out.get() : right.get(), out.get());
        out.upload(*copies);
        copies->finish();
        return success;
    });
    if (result != success) {
        end_process("ucx-ze: a reduction could not reach its operands", "Open MPI");
    }
}

using function_of_2 = void(const void*, void*, int*, datatype**, op_module*);
using function_of_3 = void(const void*, const void*, void*, int*, datatype**, op_module*);

[[gnu::noinline]] void stage_2(const void* input, void* inout, int* count, datatype** type,
                               op_module* its, function_of_2* next) noexcept
{
    reduce_on_host(input, inout, inout, *count, *type,
                   [&](const void* first, const void*, void* output) {
                       next(first, output, count, type, its);
                   });
}

void reduce_2(const void* input, void* inout, int* count, datatype** type, op_module* module,
              size_t index)
{
    auto* const next = reinterpret_cast<function_of_2*>(displaced(module, functions_of_2, index));
    auto* const its = static_cast<op_module*>(displaced(module, modules_of_2, index));
    driver_start::may_have_happened() ? stage_2(input, inout, count, type, its, next)
                                      : next(input, inout, count, type, its);
}

void reduce_3(const void* first, const void* second, void* output, int* count, datatype** type,
              op_module* module, size_t index) noexcept
{
    auto* const next = reinterpret_cast<function_of_3*>(displaced(module, functions_of_3, index));
    auto* const its = static_cast<op_module*>(displaced(module, modules_of_3, index));
    reduce_on_host(first, second, output, *count, *type,
                   [&](const void* left, const void* right, void* out) {
                       next(left, right, out, count, type, its);
                   });
}

// Open MPI does not tell a function which of its types it was chosen for.
template <typename Function, auto Reduce, size_t... Index>
std::array<Function*, most_types> for_each_type(std::index_sequence<Index...> /*indices*/)
{
    return {[](auto... arguments) { Reduce(arguments..., Index); }...};
}

// The modules of lower priority are in the operation by now.
int enable(op_module* module, void* op) noexcept
{
    constexpr auto all = std::make_index_sequence<most_types>();
    static const auto of_2 = for_each_type<function_of_2, reduce_2>(all);
    static const auto of_3 = for_each_type<function_of_3, reduce_3>(all);
    std::memcpy(&displaced(module, functions_of_2, 0), static_cast<char*>(op) + found.tables_offset,
                table_count * found.types * sizeof(void*));
    for (size_t type = 0; type < found.types; ++type) {
        if (displaced(module, functions_of_2, type) != nullptr) {
            ++static_cast<op_module*>(displaced(module, modules_of_2, type))->super.references;
            functions_of(module)[type] = reinterpret_cast<void*>(of_2[type]);
        }
        if (displaced(module, functions_of_3, type) != nullptr) {
            ++static_cast<op_module*>(displaced(module, modules_of_3, type))->super.references;
            functions_of(module)[found.types + type] = reinterpret_cast<void*>(of_3[type]);
        }
    }
    return success;
}

// The accelerator component has said why not.
int init(bool /*progress_threads*/, bool /*mpi_threads*/) noexcept
{
    if (!unknown_layout().empty()) {
        return not_supported;
    }
    found.types = (symbol<object_class>("ompi_op_base_module_t_class")->size - sizeof(op_module)) /
                  (2 * sizeof(void*));
    return found.types > most_types ? not_supported : passing_failures_on([] {
        gpu_core = gpu_core != nullptr ? gpu_core : new lazy_core;
        return success;
    });
}

// A new operation holds its row of the base functions, which shows where its tables lie.
bool find_tables(const void* op)
{
    const size_t row_size = found.types * sizeof(void*);
    const char* const maximum = symbol<char>("ompi_op_base_functions") + row_size;
    const void* const tables =
        memmem(op, symbol<object_class>("ompi_op_t_class")->size, maximum, row_size);
    found.tables_offset =
        tables != nullptr ? static_cast<const char*>(tables) - static_cast<const char*>(op) : 0;
    return tables != nullptr;
}

op_module* query(void* op, int* priority) noexcept
{
    if (found.tables_offset == 0 && !find_tables(op)) {
        return nullptr;
    }
    static object_class type = [] {
        object_class* const parent = symbol<object_class>("ompi_op_base_module_t_class");
        return object_class{"ucx_ze_op_module",
                            parent,
                            nullptr,
                            nullptr,
                            0,
                            0,
                            nullptr,
                            nullptr,
                            parent->size + table_count * found.types * sizeof(void*)};
    }();
    auto* const module = reinterpret_cast<op_module*>(new_object(type));
    // Up to 5.0.10, Open MPI releases a module once too often for each function of three buffers.
    module->super.references = 1 << 30;
    module->enable = enable;
    *priority = 100;
    return module;
}

int close() noexcept
{
    delete std::exchange(gpu_core, nullptr);
    return success;
}

} // namespace

extern "C" {
component<decltype(init), decltype(query)> mca_op_ze_component{
    .project = "ompi", .framework = "op", .close = close, .first = init, .second = query};
}

} // namespace ucxze::ompi
