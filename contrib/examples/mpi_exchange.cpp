// Two MPI ranks swap Level Zero device buffers. The MPI calls are the ordinary ones: with the
// plugin loaded, UCX finds out by itself what the pointers are.
#define OMPI_SKIP_MPICXX
#include <level_zero/ze_api.h>
#include <mpi.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace
{

void require(bool condition, const char* complaint)
{
    if (!condition) {
        std::fprintf(stderr, "mpi_exchange: %s\n", complaint);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

#define ZE(call) require((call) == ZE_RESULT_SUCCESS, #call " failed")

/// One GPU for each rank, as far as they go round.
class gpu
{
public:
    explicit gpu(int rank)
    {
        ze_driver_handle_t driver = nullptr;
        uint32_t count = 1;
        ZE(zeInit(ZE_INIT_FLAG_GPU_ONLY));
        ZE(zeDriverGet(&count, &driver));
        count = 0;
        ZE(zeDeviceGet(driver, &count, nullptr));
        require(count > 0, "Level Zero shows no GPU");
        std::vector<ze_device_handle_t> devices(count);
        ZE(zeDeviceGet(driver, &count, devices.data()));
        device_ = devices[rank % count];

        const ze_context_desc_t context{ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
        ZE(zeContextCreate(driver, &context, &context_));
        ze_command_queue_desc_t queue{};
        queue.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC;
        queue.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
        ZE(zeCommandListCreateImmediate(context_, device_, &queue, &list_));
    }

    ~gpu()
    {
        zeCommandListDestroy(list_);
        zeContextDestroy(context_);
    }

    void* allocate(size_t size)
    {
        const ze_device_mem_alloc_desc_t desc{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, nullptr, 0,
                                              0};
        void* memory = nullptr;
        ZE(zeMemAllocDevice(context_, &desc, size, 64, device_, &memory));
        return memory;
    }

    void free(void* memory) { ZE(zeMemFree(context_, memory)); }

    void copy(void* to, const void* from, size_t size)
    {
        ZE(zeCommandListAppendMemoryCopy(list_, to, from, size, nullptr, 0, nullptr));
    }

private:
    ze_device_handle_t device_ = nullptr;
    ze_context_handle_t context_ = nullptr;
    ze_command_list_handle_t list_ = nullptr;
};

std::vector<char> message_of(int rank, int size)
{
    std::minstd_rand random(size + rank);
    std::vector<char> bytes(size);
    for (char& byte : bytes) {
        byte = static_cast<char>(random());
    }
    return bytes;
}

/// The plugin counts its operations by transport and route in UCX's virtual file system.
/// Returns those whose count has changed since the last call.
std::string routes_taken()
{
    static std::map<std::string, long> counts;
    std::string taken;
    for (const std::string transport : {"ze_copy/", "ze_ipc/"}) {
        for (const char* route : {"compute", "copy", "link", "mapped", "staged"}) {
            const std::string name = transport + route;
            ucs_string_buffer_t text;
            ucs_string_buffer_init(&text);
            require(ucs_vfs_path_read_file(("/ze/" + name + "/ops").c_str(), &text) == UCS_OK,
                    "UCX has not loaded the plugin; run this through contrib/run");
            const long count = std::atol(ucs_string_buffer_cstr(&text));
            ucs_string_buffer_cleanup(&text);
            if (count != counts[name]) {
                taken += name + " ";
            }
            counts[name] = count;
        }
    }
    return taken;
}

bool exchange(gpu& device, int rank, int size)
{
    const int other = 1 - rank;
    void* outgoing = device.allocate(size);
    void* incoming = device.allocate(size);
    device.copy(outgoing, message_of(rank, size).data(), size);

    MPI_Sendrecv(outgoing, size, MPI_BYTE, other, 0, incoming, size, MPI_BYTE, other, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    std::vector<char> received(size);
    device.copy(received.data(), incoming, size);
    device.free(outgoing);
    device.free(incoming);
    return received == message_of(other, size);
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks == 2, "run this with two ranks: mpirun -n 2 mpi_exchange");
    routes_taken();
    if (rank == 0) {
        std::printf("%10s  %-32s%s\n", "bytes", "transport/route", "data");
    }

    int all_match = 1;
    {
        gpu device(rank);
        for (const int size : {8, 1 << 10, 64 << 10, 1 << 20, 16 << 20}) {
            int match = exchange(device, rank, size) ? 1 : 0;
            const std::string routes = routes_taken();
            MPI_Allreduce(MPI_IN_PLACE, &match, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
            if (rank == 0) {
                std::printf("%10d  %-32s%s\n", size, routes.c_str(),
                            match != 0 ? "matched" : "WRONG");
            }
            all_match &= match;
        }
    }
    MPI_Finalize();
    return all_match != 0 ? 0 : 1;
}
