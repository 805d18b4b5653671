// One hardware context, which interprets the commands of batch buffers.
#pragma once

#include "test/stub/gpu_memory.h"

namespace gpu_stub
{

enum class generation { alchemist, ponte_vecchio, battlemage };

constexpr int timestamp_hz = 19'200'000;
uint64_t timestamp_now();

/// On Alchemist, whose batches the stub runs one at a time to their end, semaphore waits are passed
/// over and compute kernels only signal.
class engine
{
public:
    enum class outcome { waits, ended, faulted };

    engine(address_space& addresses, generation hardware) : memory_(addresses), hardware_(hardware)
    {
    }

    void start(uint64_t batch_address);
    /// Goes on until the batch ends, or waits on a semaphore. A fault is printed and counted.
    outcome run();
    /// Where the next command is.
    uint64_t position() const { return next_; }

private:
    struct command;

    /// False if the command has to wait.
    bool step();
    bool run_mi(const command& mi);
    bool is_released(const command& wait);
    void start_batch(const command& start);
    void run_atomic(const command& atomic);
    void run_blitter(const command& blit);
    void run_pipeline(const command& pipeline);
    void run_walker(const command& walker);
    void signal(uint32_t operation, uint64_t address, uint64_t data);
    uint32_t& register_at(uint32_t offset);

    gpu_memory memory_;
    const generation hardware_;
    uint64_t next_ = 0; ///< zero when no batch is running
    std::vector<uint64_t> callers_;
    uint64_t indirect_data_base_ = 0;
    uint64_t instruction_base_ = 0;
    std::array<uint32_t, 32> general_registers_{};
    uint32_t other_register_ = 0;
};

} // namespace gpu_stub
