// Level Zero as a measuring program uses it: as an application would, apart from the plugin.
#pragma once

#include <level_zero/ze_api.h>
#include <ucs/memory/memory_type.h>

#include <deque>
#include <mutex>
#include <string>
#include <vector>

/// Throws std::runtime_error, naming the call, if it fails.
#define ZE_OR_THROW(function, ...) ::ucxze::perftest::check_ze(function(__VA_ARGS__), #function)

namespace ucxze::perftest
{

void check_ze(ze_result_t result, const char* call);

/// A descriptor that is all zero but for its type.
template <typename descriptor>
descriptor zeroed(ze_structure_type_t type)
{
    descriptor made{};
    made.stype = type;
    return made;
}

class immediate_list
{
public:
    immediate_list(ze_context_handle_t context, ze_device_handle_t device, uint32_t group,
                   ze_command_queue_mode_t mode);
    immediate_list(const immediate_list&) = delete;
    immediate_list& operator=(const immediate_list&) = delete;
    ~immediate_list();

    /// The list to append one command to.
    ze_command_list_handle_t next();
    /// Call when all commands have finished. Once a copy engine's list outgrows its first command
    /// buffer, after some 6,000 copies, Intel's driver 22.43 repeats old copies with each new
    /// one, and a reset breaks the list; so a well-used list is replaced.
    void retire();

private:
    ze_context_handle_t context_;
    ze_device_handle_t device_;
    ze_command_queue_desc_t queue_;
    ze_command_list_handle_t list_ = nullptr;
    size_t commands_ = 0;
};

/// The tiles of the first driver that has any, in a context of their own.
class gpus
{
public:
    struct tile {
        ze_device_handle_t device;
        std::string name;
        uint32_t compute_group;
        /// The first copy-only group, or the compute group if there is none.
        uint32_t copy_group;
    };

    /// Made on first use and never destroyed, since the driver may be gone at exit.
    static gpus& instance();

    ze_context_handle_t context() const { return context_; }
    size_t count() const { return tiles_.size(); }
    /// Indices wrap, so that a rank can serve as one.
    const tile& at(size_t index) const { return tiles_[index % tiles_.size()]; }

    void* allocate(ucs_memory_type_t type, size_t index, size_t size) const;
    /// Returns when the bytes have arrived.
    void copy(void* to, const void* from, size_t size);

private:
    gpus();
    size_t owner_index(const void* to, const void* from) const;

    ze_context_handle_t context_ = nullptr;
    std::vector<tile> tiles_;
    std::mutex copy_mutex_;
    std::deque<immediate_list> copy_lists_;
};

} // namespace ucxze::perftest
