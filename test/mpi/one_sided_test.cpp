// Synchronisation of one-sided operations that UCP carries in messages.
#include "test/mpi/ranks.h"

#include <thread>

namespace ucxze::test
{
namespace
{

using namespace std::chrono_literals;

enum class closing { fence, request, flush_all };

/// Gets `exposed` of the other rank in `pieces` operations. Rank 1 begins while its answers to rank
/// 0, which sleeps, fill the transport.
void get_while_serving(closing how, MPI_Win window, const app_buffer& origin, int pieces)
{
    const int piece = count_of(origin) / pieces;
    how == closing::fence ? MPI_Win_fence(0, window) : MPI_Win_lock_all(0, window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int pause = 0; rank == 1 && pause < 20; ++pause) {
        std::this_thread::sleep_for(100us);
        int found = 0;
        for (int poll = 0; poll < 200; ++poll) {
            MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        }
    }
    std::vector<MPI_Request> requests;
    for (int offset = 0; offset < count_of(origin); offset += piece) {
        uint8_t* const to = origin.data() + offset;
        how == closing::request&& pieces == 1
            ? MPI_Rget(to, piece, MPI_BYTE, 1 - rank, offset, piece, MPI_BYTE, window,
                       &requests.emplace_back())
            : MPI_Get(to, piece, MPI_BYTE, 1 - rank, offset, piece, MPI_BYTE, window);
    }
    std::this_thread::sleep_for(rank == 0 ? 15ms : 0ms);
    if (how == closing::fence) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else if (how == closing::flush_all) {
        MPI_Win_flush_all(window);
    } else {
        requests.empty() ? MPI_Win_flush(1 - rank, window)
                         : MPI_Wait(requests.data(), MPI_STATUS_IGNORE);
    }
}

SUITE_OVER(mpi_crossing_gets, all_pairs());
SUITE_TAGS(mpi_crossing_gets, "exhaustive network");

TEST_P(mpi_crossing_gets, have_arrived_after_each_kind_of_synchronisation)
{
    const app_buffer exposed(own(GetParam().source), 4 * mib);
    app_buffer origin(own(GetParam().destination), exposed.size());
    const uint64_t seed = from_other_rank(exposed.seed());
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), count_of(exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (const closing how : {closing::fence, closing::request, closing::flush_all}) {
        for (const int pieces : {1, 512}) {
            TRACE(pieces << " pieces, closing " << static_cast<int>(how));
            origin.fill();
            get_while_serving(how, window, origin, pieces);
            EXPECT_HOLDS(origin, seed);
            if (how != closing::fence) {
                MPI_Win_unlock_all(window);
            }
        }
    }
    MPI_Win_free(&window);
}

} // namespace
} // namespace ucxze::test
