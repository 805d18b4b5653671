// Moves known data through engines and waits for it. Drivers report success for copies that deliver
// garbage, so a path is tried this way before user data takes it.
#pragma once

#include "base/dmabuf.h"
#include "base/own_buffer.h"
#include "base/pool.h"

namespace ucxze
{

class runtime;

class trial
{
public:
    static constexpr size_t bytes = 64 << 10;

    explicit trial(runtime& host);
    trial(const trial&) = delete;
    trial& operator=(const trial&) = delete;
    ~trial();

    // Device memory that other cards and processes should see as it is: an application's kind where
    // the device compresses nothing, and otherwise plain memory. The trial keeps it.
    std::shared_ptr<const own_buffer> allocate(const device& gpu);

    // A view that lasts as long as the trial; returns the address of the allocation in it.
    std::byte* open(const dmabuf& exported, const device* gpu);
    void keep(std::shared_ptr<const resource> used);

    // Each of these copies `bytes` on an engine of `gpu`, and throws if that fails or hangs.
    void copy(const device& gpu, std::byte* to, const std::byte* from);
    void write_pattern(const device& gpu, std::byte* to, uint64_t seed);
    bool holds_pattern(const device& gpu, const std::byte* from, uint64_t seed);

    static std::vector<std::byte> pattern(uint64_t seed);

private:
    struct state;
    std::byte* host_buffer(const device& gpu);

    std::unique_ptr<state> state_;
};

} // namespace ucxze
