// A list or queue is a CUDA stream, an event is a CUDA event, a copy is one CUDA copy, and a launch
// is one of the same kernel, built by nvcc.
#include "gpu.h"

#include <algorithm>
#include <chrono>
#include <thread>

asm(".pushsection .rodata\nzesim_ptx: .incbin \"test/kernels/on_cuda.ptx\"\n.byte 0\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const char zesim_ptx[];

namespace zesim
{
namespace
{

using namespace std::chrono_literals;

bool finished(CUresult result)
{
    check(result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result);
    return result == CUDA_SUCCESS;
}

/// Polls until the timeout; once `spin` has passed, with a nap between polls.
template <typename Done>
ze_result_t poll(uint64_t timeout_ns, std::chrono::nanoseconds spin, Done done)
{
    bind_context();
    if (timeout_ns == 0) {
        return done() ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
    }
    const auto start = std::chrono::steady_clock::now();
    while (!done()) {
        const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
        if (static_cast<uint64_t>(waited.count()) >= timeout_ns) {
            return ZE_RESULT_NOT_READY;
        }
        if (waited > spin) {
            std::this_thread::sleep_for(20us);
        }
    }
    return ZE_RESULT_SUCCESS;
}

CUfunction function_of(const launch& what)
{
    static CUmodule loaded = [] {
        CUmodule made = nullptr;
        check(cuModuleLoadData(&made, zesim_ptx));
        return made;
    }();
    CUfunction found = nullptr;
    check(cuModuleGetFunction(&found, loaded, std::string(what.facts->name).c_str()));
    return found;
}

/// CUDA's address for one of ours.
CUdeviceptr translate(uint64_t address, const operand& resident)
{
    const piece& part = *std::ranges::find_if(resident.pieces, [address](const piece& each) {
        return address - each.address < each.size;
    });
    CUdeviceptr start = device_pointer(part.data());
    if (part.memory == nullptr) {
        check(cuMemHostGetDevicePointer(&start, part.data(), 0));
    }
    return start + (address - part.address);
}

class cuda_flag : public flag
{
public:
    cuda_flag()
    {
        bind_context();
        check(cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING));
    }
    ~cuda_flag() override { cuEventDestroy(event_); }

    ze_result_t wait(uint64_t timeout_ns) override
    {
        // A wait without end is somebody's blocking copy, whose time a nap would inflate.
        return poll(timeout_ns, timeout_ns == UINT64_MAX ? 1s : 20'000ns, [this] {
            const state now = state_;
            return now == state::set || (now == state::recorded && finished(cuEventQuery(event_)));
        });
    }

    void set() override { state_ = state::set; }
    void reset() override { state_ = state::clear; }

    void record(CUstream on)
    {
        check(cuEventRecord(event_, on));
        state_ = state::recorded;
    }

    void block(CUstream waiter)
    {
        // A CUDA stream can wait only for work that has been submitted.
        require(state_ != state::clear, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
        if (state_ == state::recorded) {
            check(cuStreamWaitEvent(waiter, event_, 0));
        }
    }

private:
    enum class state { clear, recorded, set };

    CUevent event_ = nullptr;
    std::atomic<state> state_{state::clear};
};

class cuda_stream : public stream
{
public:
    cuda_stream()
    {
        bind_context();
        check(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    }
    ~cuda_stream() override { cuStreamDestroy(stream_); }

    void submit(const command& what, const operand& destination, const operand& source,
                use_count* /*list*/) override
    {
        bind_context();
        for (flag* each : what.waits) {
            static_cast<cuda_flag*>(each)->block(stream_);
        }
        if (what.kernel) {
            run(*what.kernel, destination);
        } else if (what.rows > 1 && destination.pieces.size() == 1 && source.pieces.size() == 1) {
            copy_region(what, destination.pieces.front(), source.pieces.front());
        } else if (what.kind == command::type::copy) {
            for_each_stretch(what, destination, source,
                             [this](const auto&... stretch) { copy(stretch...); });
        } else if (what.kind == command::type::fill) {
            fill(what, destination);
        }
        if (what.kind == command::type::reset) {
            what.target->reset();
        } else if (what.target != nullptr) {
            static_cast<cuda_flag*>(what.target)->record(stream_);
        }
    }

    ze_result_t wait(uint64_t timeout_ns) override
    {
        return poll(timeout_ns, 1s, [&] {
            return finished(timeout_ns == UINT64_MAX ? cuStreamSynchronize(stream_)
                                                     : cuStreamQuery(stream_));
        });
    }

private:
    void copy(const piece& to, const piece& from, size_t size)
    {
        const CUdeviceptr destination = device_pointer(to.data());
        const CUdeviceptr source = device_pointer(from.data());
        if (to.memory != nullptr) {
            check(from.memory != nullptr
                      ? cuMemcpyDtoDAsync(destination, source, size, stream_)
                      : cuMemcpyHtoDAsync(destination, from.data(), size, stream_));
        } else {
            check(from.memory != nullptr ? cuMemcpyDtoHAsync(to.data(), source, size, stream_)
                                         : cuMemcpyAsync(destination, source, size, stream_));
        }
    }

    void run(const launch& what, const operand& resident)
    {
        std::vector<uint64_t> values = what.arguments;
        std::vector<void*> arguments;
        for (uint64_t& each : values) {
            if (arguments.size() < what.facts->buffers && each != 0) {
                each = translate(each, resident);
            }
            arguments.push_back(&each);
        }
        check(cuLaunchKernel(function_of(what), what.groups, 1, 1, what.group_size, 1, 1, 0,
                             stream_, arguments.data(), nullptr));
    }

    void copy_region(const command& what, const piece& to, const piece& from)
    {
        const auto type_of = [](const piece& side) {
            return side.memory != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        };
        CUDA_MEMCPY2D region{};
        region.srcMemoryType = type_of(from);
        region.srcHost = from.data();
        region.srcDevice = device_pointer(from.data());
        region.srcPitch = what.source_pitch;
        region.dstMemoryType = type_of(to);
        region.dstHost = to.data();
        region.dstDevice = device_pointer(to.data());
        region.dstPitch = what.destination_pitch;
        region.WidthInBytes = what.size;
        region.Height = what.rows;
        check(cuMemcpy2DAsync(&region, stream_));
    }

    void fill(const command& what, const operand& destination)
    {
        size_t position = 0;
        for (const piece& to : destination.pieces) {
            if (to.memory != nullptr && what.pattern.size() == 1) {
                check(cuMemsetD8Async(device_pointer(to.data()),
                                      static_cast<unsigned char>(what.pattern[0]), to.size,
                                      stream_));
                continue;
            }
            std::vector<std::byte> bytes(to.size);
            position = repeat(what.pattern, position, bytes);
            copy(to, {nullptr, reinterpret_cast<uintptr_t>(bytes.data()), to.size, false, nullptr},
                 to.size);
            check(cuStreamSynchronize(stream_));
        }
    }

    CUstream stream_ = nullptr;
};

} // namespace

std::unique_ptr<flag> back_end::make_flag()
{
    return std::make_unique<cuda_flag>();
}

std::unique_ptr<stream> back_end::make_stream(const engine_address& /*engine*/)
{
    return std::make_unique<cuda_stream>();
}

} // namespace zesim
