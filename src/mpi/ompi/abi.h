// The parts of Open MPI 5.0 and 6.0 that its components need. Packages install no header for them,
// so they are declared here, and library.cpp holds them against the running library.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ucxze::ompi
{

enum status : int { success = 0, failure = -1, not_supported = -8, resource_busy = -4 };

struct object;

// opal_class_t
struct object_class {
    const char* name;
    object_class* parent;
    void (*construct)(object*);
    void (*destruct)(object*);
    int initialized;
    int depth;
    void (**constructors)(object*);
    void (**destructors)(object*);
    size_t size;
};

// opal_object_t, as a build without debugging has it
struct object {
    object_class* type;
    int32_t references;
};

// opal_list_item_t
struct list_item {
    object super;
    list_item* next;
    list_item* previous;
    int32_t is_free;
};

// mca_base_component_t and mca_base_component_data_t, with the two functions that follow them
template <typename First, typename Second>
struct component {
    int mca_version[3] = {2, 1, 0};
    char project[16];
    int project_version[3] = {5, 0, 0};
    char framework[32];
    int framework_version[3] = {1, 0, 0};
    char name[64] = "ze";
    int version[3] = {};
    int (*open)() = nullptr;
    int (*close)() = nullptr;
    void* query = nullptr;
    void* register_params = nullptr;
    int32_t flags = 0;
    char reserved[28] = {};
    uint32_t data[9] = {};
    First* first;
    Second* second;
};
using any_component = component<void, void>;

// mca_base_component_list_item_t
struct component_item {
    list_item super;
    const any_component* component;
};

// The head of mca_base_framework_t
struct framework {
    const char* project;
    const char* name;
    const char* description;
    void* functions[3];
    int flags;
    int references;
    void* static_components;
    char* selection;
    int verbosity;
    int output;
    object components; // an opal_list_t, with the next member
    list_item sentinel;
};

// opal_accelerator_stream_t and opal_accelerator_event_t
struct accelerator_object {
    object super;
    void* ours;
};

// ompi_memkind_t, from 6.0
struct memory_kind_names {
    char* name;
    bool has_no_restrictors;
    int restrictor_count;
    char* restrictors[3];
};

// The head of opal_datatype_t
struct datatype {
    static constexpr uint16_t is_predefined = 2;

    object super;
    uint16_t flags;
    uint16_t other[3];
    size_t size;
    ptrdiff_t true_lb;
    ptrdiff_t true_ub;
    ptrdiff_t lb;
    ptrdiff_t ub;
};

// The head of ompi_op_base_module_t. Its functions follow: one of two buffers for each type, and
// then one of three.
struct op_module {
    object super;
    int (*enable)(op_module*, void* op);
    void* op;
};

} // namespace ucxze::ompi
