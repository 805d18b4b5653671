// Shared memory as Intel's driver keeps it on a discrete card: in two copies, of which one is
// current.
#pragma once

#include <cstddef>

namespace zesim
{

/// Any thread may call. A touch by the CPU brings the allocation back, whatever an engine is doing.
class migrating_memory
{
public:
    migrating_memory(size_t size, size_t alignment);
    migrating_memory(const migrating_memory&) = delete;
    migrating_memory& operator=(const migrating_memory&) = delete;
    ~migrating_memory();

    void move_to_device();

    const size_t size;
    std::byte* const pages; ///< the application's address, protected while the device has it
    std::byte* const device_copy;

private:
    struct fault_handler;

    std::byte* const host_copy_; ///< `pages` again, never protected
    bool is_on_device_ = false;
};

} // namespace zesim
