// Copies between any buffers of this process, for what is not a transport: MPI's staging, and
// atomics. They take ze_copy's routes and count as its operations.
#pragma once

#include "base/kernel/reducer.h"
#include "base/transfer/scheduler.h"

namespace ucxze
{

// `rows` stretches of `width` bytes. A pitch may be negative, and the source's zero.
struct strided_copy {
    std::byte* to;
    const std::byte* from;
    size_t width;
    size_t rows = 1;
    ptrdiff_t to_pitch = 0;
    ptrdiff_t from_pitch = 0;
};

// For one thread at a time. Copies end in any order, unless a fence parts them.
class copy_stream
{
public:
    copy_stream(memtype_cache& memory, const transfer_resources& shared);
    copy_stream(const copy_stream&) = delete;
    copy_stream& operator=(const copy_stream&) = delete;
    ~copy_stream();

    // These throw if a buffer overruns its allocation. The copy may start only with the next call.
    void post(void* to, const void* from, size_t bytes);
    void post(const strided_copy& copy);
    void fence();

    // How many copies have been posted, and how many have ended. progress() never waits.
    uint64_t posted() const { return posted_; }
    uint64_t progress();

    // Waits for all of them, and throws if one has failed.
    void finish();
    // The same without the verdict, which it discards.
    void drain() noexcept;
    // Throws for a failure that has not been thrown yet.
    void check();

    // See reducer::run(). No copy may be outstanding on its arrays.
    bool reduce(const device& gpu, const reduction& work);

private:
    friend class copy_streams;

    bool post_as_region(const strided_copy& copy);
    void hold(copy_request&& request);
    void start_held();

    memtype_cache& memory_;
    const batcher_resources shared_;
    std::map<const device*, reducer> reducers_;
    std::unique_ptr<scheduler> work_;
    ep_queue& queue_;
    // The last one posted. A small copy that turns out to be alone is quicker as a blocking one.
    std::optional<copy_request> held_;
    uint64_t posted_ = 0;
    uint64_t ended_ = 0;
    ucs_status_t failure_ = UCS_OK;
};

// Lends each thread a stream of its own, so that none waits for another. Any thread may call.
class copy_streams
{
public:
    // Waits for what is outstanding.
    struct returner {
        copy_streams* owner;
        void operator()(copy_stream* stream) const;
    };
    using loan = std::unique_ptr<copy_stream, returner>;

    copy_streams(memtype_cache& memory, const transfer_resources& shared)
        : memory_(memory), shared_(shared)
    {
    }

    // For the rest of the caller's function, unless it `outlasts` that.
    loan borrow(bool outlasts = false);
    // Returns when it is done, and throws if it has failed.
    void copy(void* to, const void* from, size_t bytes);
    // None may be on loan.
    void close() { spare_.clear(); }

private:
    memtype_cache& memory_;
    const transfer_resources shared_;
    std::mutex mutex_;
    std::vector<std::unique_ptr<copy_stream>> spare_;
};

} // namespace ucxze
