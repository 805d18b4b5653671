// Usage: measure_collectives ze|cuda|by-hand POINT...
// Times collectives and a halo exchange on device memory. by-hand is the same program as one would
// write it for an MPI that knows no GPU: with blocking copies to and from pinned memory.
#include "contrib/benchmark/programs/gpu_memory.h"
#include "contrib/benchmark/programs/sampling.h"
#include "tools/perftest_gpus.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <sstream>

namespace bench
{
namespace
{

using word = uint64_t;
using ucxze::perftest::gpus;

constexpr size_t grid_columns = 256;
constexpr word untouched = ~word{0};

int rank = 0;
int ranks = 0;

word word_of(size_t owner, size_t index)
{
    return (index + 1) * 1000003 + owner;
}

class hand_copier
{
public:
    void copy(word* to, const word* from, size_t count)
    {
        ZE_OR_THROW(zeCommandListAppendMemoryCopy, list_.next(), to, from, count * sizeof(word),
                    nullptr, 0, nullptr);
        list_.retire();
    }

    /// Pitches count words.
    void copy_column(word* to, uint32_t to_pitch, const word* from, uint32_t from_pitch,
                     uint32_t rows)
    {
        const ze_copy_region_t column{0, 0, 0, sizeof(word), rows, 1};
        ZE_OR_THROW(zeCommandListAppendMemoryCopyRegion, list_.next(), to, &column,
                    to_pitch * sizeof(word), 0, from, &column, from_pitch * sizeof(word), 0,
                    nullptr, 0, nullptr);
        list_.retire();
    }

private:
    ucxze::perftest::immediate_list list_{
        gpus::instance().context(), gpus::instance().at(rank).device,
        gpus::instance().at(rank).copy_group, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS};
};

struct buffers {
    word* sent;
    word* received;
};

/// What one rank does in a collective with `count` words for each peer.
struct collective {
    size_t words_sent;
    size_t words_received;
    std::function<void(buffers)> call;
    std::function<word(size_t index)> expected;
};

collective collective_named(const std::string& name, size_t count)
{
    const int n = int(count);
    MPI_Comm all = MPI_COMM_WORLD;
    if (name == "allreduce") {
        return {
            count, count,
            [=](buffers on) { MPI_Allreduce(on.sent, on.received, n, MPI_UINT64_T, MPI_SUM, all); },
            [](size_t index) { return ranks * word_of(0, index) + ranks * (ranks - 1) / 2; }};
    }
    if (name == "bcast") {
        return {rank == 0 ? count : 0, rank == 0 ? 0 : count,
                [=](buffers on) {
                    MPI_Bcast(rank == 0 ? on.sent : on.received, n, MPI_UINT64_T, 0, all);
                },
                [](size_t index) { return word_of(0, index); }};
    }
    if (name == "allgather") {
        return {count, count * ranks,
                [=](buffers on) {
                    MPI_Allgather(on.sent, n, MPI_UINT64_T, on.received, n, MPI_UINT64_T, all);
                },
                [=](size_t index) { return word_of(index / count, index % count); }};
    }
    if (name == "alltoall") {
        return {count * ranks, count * ranks,
                [=](buffers on) {
                    MPI_Alltoall(on.sent, n, MPI_UINT64_T, on.received, n, MPI_UINT64_T, all);
                },
                [=](size_t index) { return word_of(index / count, rank * count + index % count); }};
    }
    throw std::invalid_argument("no collective is called '" + name + "'");
}

/// The left and right halo arrive in `halos`, from each neighbour's `edges`.
void exchange_halos(std::array<word*, 2> halos, std::array<word*, 2> edges, int count,
                    MPI_Datatype type)
{
    const std::array neighbours{(rank + ranks - 1) % ranks, (rank + 1) % ranks};
    std::array<MPI_Request, 4> requests{};
    for (int side = 0; side < 2; ++side) {
        MPI_Irecv(halos[side], count, type, neighbours[side], side, MPI_COMM_WORLD,
                  &requests[side]);
    }
    for (int side = 0; side < 2; ++side) {
        MPI_Isend(edges[side], count, type, neighbours[side], 1 - side, MPI_COMM_WORLD,
                  &requests[2 + side]);
    }
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
}

struct point {
    explicit point(const std::string& text)
    {
        std::string interface;
        size_t window = 0;
        if (!(std::istringstream(text) >> interface >> name >> count >> window >> seconds)) {
            throw std::invalid_argument("'" + text +
                                        "' is not a point; contrib/bench runs this program");
        }
        count = (count + sizeof(word) - 1) / sizeof(word);
    }

    size_t words() const { return count * (name == "halo" ? grid_columns : ranks); }

    std::string name;
    size_t count = 0;
    double seconds = 0;
};

class session
{
public:
    session(const std::string& how, size_t words)
        : gpu_(how == "cuda" ? cuda_memory() : level_zero_memory())
    {
        for (word** each : {&device_.sent, &device_.received}) {
            *each = static_cast<word*>(gpu_->allocate_device(rank, words * sizeof(word)));
        }
        for (word** each : {&pinned_.sent, &pinned_.received}) {
            *each = static_cast<word*>(gpu_->allocate_pinned(words * sizeof(word)));
        }
        by_hand_ = how == "by-hand" ? std::make_unique<hand_copier>() : nullptr;
    }

    /// Returns the line for the driver.
    std::string measure(const point& asked)
    {
        const collective work = asked.name == "halo"
                                    ? halo(asked.count)
                                    : wrapped(collective_named(asked.name, asked.count));
        const auto time_rounds = [&](size_t rounds) {
            MPI_Barrier(MPI_COMM_WORLD);
            double seconds = -seconds_now();
            for (size_t round = 0; round < rounds; ++round) {
                work.call(device_);
            }
            seconds += seconds_now();
            MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
            return seconds;
        };
        fill(device_.sent, asked.words(), [](size_t index) { return word_of(rank, index); });
        std::string figures = as_nanoseconds(0) + as_nanoseconds(time_rounds(1));
        constexpr size_t warming_rounds = 4;
        wait_for_plugin();
        time_rounds(warming_rounds);
        fill(device_.received, asked.words(), [](size_t) { return untouched; });
        figures += take_samples(asked.seconds, 1, 1, time_rounds);

        gpu_->copy(pinned_.received, device_.received, asked.words() * sizeof(word));
        int is_right = 1;
        for (size_t index = 0; index < asked.words(); ++index) {
            is_right &= int(pinned_.received[index] ==
                            (index < work.words_received ? work.expected(index) : untouched));
        }
        MPI_Allreduce(MPI_IN_PLACE, &is_right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        return (is_right != 0 ? "ok" : "wrong") + figures;
    }

private:
    void fill(word* on_device, size_t words, word (*value)(size_t))
    {
        for (size_t index = 0; index < words; ++index) {
            pinned_.sent[index] = value(index);
        }
        gpu_->copy(on_device, pinned_.sent, words * sizeof(word));
    }

    collective wrapped(collective work)
    {
        if (by_hand_) {
            work.call = [this, work](buffers on) {
                if (work.words_sent > 0) {
                    by_hand_->copy(pinned_.sent, on.sent, work.words_sent);
                }
                work.call(pinned_);
                if (work.words_received > 0) {
                    by_hand_->copy(on.received, pinned_.received, work.words_received);
                }
            };
        }
        return work;
    }

    /// The first and last column of one grid go to the neighbours' last and first of another.
    collective halo(size_t rows)
    {
        constexpr size_t last = grid_columns - 1;
        MPI_Datatype column = MPI_DATATYPE_NULL;
        MPI_Type_vector(int(rows), 1, grid_columns, MPI_UINT64_T, &column);
        MPI_Type_commit(&column);
        const auto call = [=, this](buffers on) {
            if (!by_hand_) {
                return exchange_halos({on.received, on.received + last}, {on.sent, on.sent + last},
                                      1, column);
            }
            for (size_t side = 0; side < 2; ++side) {
                by_hand_->copy_column(pinned_.sent + side * rows, 1, on.sent + side * last,
                                      grid_columns, rows);
            }
            exchange_halos({pinned_.received, pinned_.received + rows},
                           {pinned_.sent, pinned_.sent + rows}, int(rows), MPI_UINT64_T);
            for (size_t side = 0; side < 2; ++side) {
                by_hand_->copy_column(on.received + side * last, grid_columns,
                                      pinned_.received + side * rows, 1, rows);
            }
        };
        return {0, rows * grid_columns, call, [](size_t index) {
                    const size_t place = index % grid_columns;
                    return place == 0      ? word_of((rank + ranks - 1) % ranks, index + last)
                           : place == last ? word_of((rank + 1) % ranks, index - last)
                                           : untouched;
                }};
    }

    std::unique_ptr<gpu_memory> gpu_;
    buffers device_{};
    buffers pinned_{};
    std::unique_ptr<hand_copier> by_hand_;
};

void measure(std::span<char*> arguments)
{
    if (arguments.size() < 2) {
        throw std::invalid_argument("usage: measure_collectives ze|cuda|by-hand POINT...");
    }
    const std::vector<point> points(arguments.begin() + 1, arguments.end());
    session measuring(arguments[0], std::ranges::max(points, {}, &point::words).words());
    for (const point& one : points) {
        if (rank == 0) {
            tell_driver("begin");
        }
        if (const std::string line = measuring.measure(one); rank == 0) {
            tell_driver(line);
        }
    }
}

} // namespace
} // namespace bench

int main(int count, char** arguments)
{
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &bench::rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench::ranks);
    try {
        bench::measure(std::span(arguments, count).subspan(1));
    } catch (const std::exception& error) {
        bench::tell_driver(std::string("failed ") + error.what());
        std::_Exit(EXIT_FAILURE);
    }
    return MPI_Finalize();
}
