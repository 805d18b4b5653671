// The kernel driver's side of one card: what i915 and xe have in common.
#pragma once

#include "test/stub/counters.h"
#include "test/stub/memory.h"

#include <cerrno>
#include <mutex>

extern "C" [[gnu::visibility("default")]] gpu_stub::counters gpu_stub_counters;

namespace gpu_stub
{

constexpr int max_cards = 8;

class card
{
public:
    card(const card&) = delete;
    card& operator=(const card&) = delete;

    /// From any thread. Returns 0 or an errno value.
    int ioctl(uint32_t request, void* argument);
    /// The file that an mmap offset of the card stands for, or -1.
    int file_at(off_t offset);

protected:
    card(const char* driver_name, int index) : index_(index), driver_name_(driver_name) {}
    ~card() = default;

    /// The driver's own ioctls, by their number above DRM_COMMAND_BASE. `mutex_` is held.
    virtual int driver_ioctl(uint32_t number, void* argument) = 0;
    virtual void on_close(const buffer& /*closing*/) {}

    uint32_t create_buffer(uint64_t size);
    static uint64_t mmap_offset_of(uint32_t handle)
    {
        return uint64_t{handle} << mmap_offset_shift;
    }

    const int index_;
    std::mutex mutex_;
    handle_table handles_;

private:
    static constexpr int mmap_offset_shift = 32;
    const char* const driver_name_;
};

// Each stub's library defines these two. A card is never freed: the driver calls in from its
// destructors.
int card_count();
card* make_card(int index);

/// The number in a variable, or `unset`. Ends the process if it is out of range.
int read_setting(const char* name, int least, int most, int unset);

/// This library's mmap, whatever else the process has under that name.
void* card_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset);

template <typename type>
type& as(void* argument)
{
    return *static_cast<type*>(argument);
}

template <typename type>
std::span<type> user_array(uint64_t address, size_t count)
{
    return {reinterpret_cast<type*>(address), count};
}

inline int valid_if(bool valid)
{
    return valid ? 0 : EINVAL;
}

} // namespace gpu_stub
