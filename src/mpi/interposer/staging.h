// The host's copies of the GPU buffers of one MPI call. MPI is given those instead, so it never
// touches a GPU's memory. Only a datatype's own bytes are ever written back.
// For one thread at a time, except that separate parts may be copied at once.
#pragma once

#include "base/core.h"
#include "mpi/interposer/datatype.h"

#include <functional>

namespace ucxze::mpi
{

// What the call does with some elements.
enum class use : uint8_t { none = 0, read = 1, write = 2, both = 3 };

// Some elements of a buffer, such as those for one peer.
struct block {
    ptrdiff_t first;
    ptrdiff_t count;
    use how;
};

// A buffer's blocks, which are computed only as far as they are needed.
struct block_list {
    size_t size;
    std::function<block(size_t)> at;
    bool keeps_apart = false; // each is a part, even where they touch
};

struct form {
    static constexpr size_t never = SIZE_MAX;

    // A buffer without gaps goes to MPI as it is, if its blocks have this many bytes on average.
    size_t direct_from = never;
    // The copy has the datatype's layout, which an operation expects. Otherwise it is packed.
    bool keeps_gaps = false;
};
constexpr form packed{};
constexpr form with_gaps{.keeps_gaps = true};

// A buffer among the arguments, which staging replaces.
struct buffer_argument {
    buffer_argument(void*& address) : address(address) {}
    buffer_argument(const void*& address) : address(const_cast<void*&>(address)) {}

    void*& address;
};

class staging
{
public:
    explicit staging(core& parts) : core_(&parts) {}

    // These replace the buffer and its type, unless it is the host's or may go as it is.
    void add(buffer_argument buffer, MPI_Datatype& type, const block_list& blocks, form shape);
    void add(buffer_argument buffer, ptrdiff_t count, MPI_Datatype& type, use how, form shape)
    {
        const block whole{0, count, how};
        add(buffer, type, {1, [&whole](size_t) { return whole; }}, shape);
    }

    // For MPI_Alltoallw, whose blocks each have a type. `first` counts bytes. True if it has
    // replaced the buffer, the types, and each block's offset in `offsets`.
    bool add_mixed(buffer_argument buffer, const MPI_Datatype*& types, const block_list& blocks,
                   std::vector<ptrdiff_t>& offsets);

    // For an array that MPI may read until the call is complete.
    template <typename Element>
    const Element* keep(std::vector<Element> array)
    {
        auto kept = std::make_shared<std::vector<Element>>(std::move(array));
        kept_.push_back(kept);
        return kept->data();
    }

    core& parts() const { return *core_; }
    bool is_empty() const { return buffers_.empty(); }
    size_t part_count() const { return parts_.size(); }
    void* first_buffer() const { return parts_.empty() ? nullptr : parts_.front().host; }

    // Both return when the copies are done, and throw if one has failed.
    void download(size_t first_part = 0, size_t count = SIZE_MAX) const;
    // Of each part, at most `bytes` as packed.
    void upload(ptrdiff_t bytes = PTRDIFF_MAX) const;

    void post_upload(copy_stream& copies, size_t part, ptrdiff_t bytes) const;

private:
    struct part {
        std::shared_ptr<const datatype> type;
        std::byte* application;
        std::byte* host;
        ptrdiff_t count;
        use how;
        bool keeps_gaps;
    };

    bool is_on_gpu(const std::byte* elements, const datatype& type) const;
    static void post(copy_stream& copies, const part& staged, use way, ptrdiff_t bytes);

    core* core_;
    std::vector<host_buffers::buffer> buffers_;
    std::vector<part> parts_;
    std::vector<std::shared_ptr<void>> kept_;
};

} // namespace ucxze::mpi
