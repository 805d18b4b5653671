// Point-to-point calls, and each way to complete them.
#include "test/mpi/table/scene.h"

namespace ucxze::test
{
namespace
{

using blocking_send = decltype(&MPI_Send);
using request_send = decltype(&MPI_Isend);

/// Attaches one of the scene's buffers if the interposer can stand in for it.
class attached_buffer
{
public:
    explicit attached_buffer(void* memory = nullptr)
        : host_(size), given_(memory != nullptr ? memory : host_.data())
    {
        MPI_Buffer_attach(given_, size);
    }
    attached_buffer(const attached_buffer&) = delete;
    ~attached_buffer()
    {
        void* returned = nullptr;
        int bytes = 0;
        MPI_Buffer_detach(static_cast<void*>(&returned), &bytes);
        EXPECT_EQ(returned, given_);
    }

    static constexpr int size = mib;

private:
    byte_vector host_;
    void* given_;
};

MPI_Request post_receive(scene& stage, elements some, int tag = 0)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(stage.buffer(some.count, some.type), some.count, some.type, previous_rank(), tag,
              world, &request);
    return request;
}

void send(scene& stage, elements some, int tag = 0)
{
    MPI_Send(stage.buffer(some.count, some.type), some.count, some.type, next_rank(), tag, world);
}

TEST(messages, blocking_sends_of_each_mode)
{
    const attached_buffer attached;
    for (const blocking_send mode : {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend}) {
        for_each_shape([&](scene& stage, elements some) {
            MPI_Request request = post_receive(stage, some);
            MPI_Barrier(world);
            mode(stage.buffer(some.count, some.type), some.count, some.type, next_rank(), 0, world);
            MPI_Status status;
            MPI_Wait(&request, &status);
            stage.note(status, some.type);
        });
    }
}

TEST(messages, non_blocking_sends_of_each_mode)
{
    const attached_buffer attached;
    for (const request_send mode : {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend}) {
        for_each_shape([&](scene& stage, elements some) {
            std::array requests{post_receive(stage, some), MPI_Request{}};
            MPI_Barrier(world);
            mode(stage.buffer(some.count, some.type), some.count, some.type, next_rank(), 0, world,
                 &requests[1]);
            MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        });
    }
}

TEST(messages, persistent_ones_carry_the_bytes_of_each_start)
{
    const attached_buffer attached;
    for (const request_send mode :
         {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init}) {
        for_each_shape([&](scene& stage, elements some) {
            MPI_Request requests[2];
            MPI_Recv_init(stage.buffer(some.count, some.type), some.count, some.type,
                          previous_rank(), 0, world, &requests[0]);
            mode(stage.buffer(some.count, some.type), some.count, some.type, next_rank(), 0, world,
                 &requests[1]);
            for (int round = 0; round < 2; ++round) {
                stage.refill();
                MPI_Start(&requests[0]);
                MPI_Barrier(world);
                MPI_Startall(1, &requests[1]);
                MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
                stage.note_buffers();
            }
            stage.refill();
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); // inactive, so nothing may change
            MPI_Request_free(&requests[0]);
            MPI_Request_free(&requests[1]);
        });
    }
}

TEST(messages, blocking_and_matched_receives)
{
    for_each_shape([](scene& stage, elements some) {
        const uint8_t* const sent = stage.buffer(some.count, some.type);
        MPI_Request requests[4];
        for (int tag = 0; tag < 3; ++tag) {
            MPI_Isend(sent, some.count, some.type, next_rank(), tag, world, &requests[tag]);
        }
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Recv(stage.buffer(some.count, some.type), some.count, some.type, MPI_ANY_SOURCE, 0,
                 world, MPI_STATUS_IGNORE);
        MPI_Mprobe(previous_rank(), 1, world, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(stage.buffer(some.count, some.type), some.count, some.type, &message,
                  MPI_STATUS_IGNORE);
        MPI_Mprobe(previous_rank(), 2, world, &message, MPI_STATUS_IGNORE);
        MPI_Imrecv(stage.buffer(some.count, some.type), some.count, some.type, &message,
                   &requests[3]);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    });
}

TEST(messages, exchanges_with_a_peer_oneself_and_nobody)
{
    for (const auto& [to, from] :
         {std::pair(next_rank(), previous_rank()), {rank, rank}, {MPI_PROC_NULL, MPI_PROC_NULL}}) {
        for_each_shape([to = to, from = from](scene& stage, elements some) {
            const auto [count, type] = some;
            const uint8_t* const sent = stage.buffer(count, type);
            MPI_Request requests[2];
            MPI_Sendrecv(sent, count, type, to, 0, stage.buffer(count, type), count, type, from, 0,
                         world, MPI_STATUS_IGNORE);
            MPI_Sendrecv_replace(stage.buffer(count, type), count, type, to, 0, from, 0, world,
                                 MPI_STATUS_IGNORE);
            MPI_Isendrecv(sent, count, type, to, 1, stage.buffer(count, type), count, type, from, 1,
                          world, &requests[0]);
            MPI_Isendrecv_replace(stage.buffer(count, type), count, type, to, 2, from, 2, world,
                                  &requests[1]);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        });
    }
}

TEST(messages, a_short_one_leaves_the_rest_of_the_buffer_alone)
{
    for (const int ints : {0, 1, 4, 6, 17}) {
        expect_as_on_host([ints](scene& stage) {
            const elements room{4, stage.type(MPI_Type_vector, 2, 3, 4, MPI_INT)};
            MPI_Request request = post_receive(stage, room);
            send(stage, {ints, MPI_INT});
            MPI_Status status;
            MPI_Wait(&request, &status);
            stage.note(status, room.type);
        });
    }
}

TEST(messages, a_cancelled_receive_writes_nothing)
{
    for_each_shape([](scene& stage, elements some) {
        MPI_Request request = post_receive(stage, some, 99);
        MPI_Cancel(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
}

using completer = void (*)(scene&, int count, MPI_Request* requests);

const std::array<completer, 7> completers{
    [](scene&, int count, MPI_Request* requests) {
        for (int done = 0, flag = 0; done < count; done += flag) {
            MPI_Test(&requests[done], &flag, MPI_STATUS_IGNORE);
        }
    },
    [](scene&, int count, MPI_Request* requests) {
        for (int flag = 0; flag == 0;) {
            MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE);
        }
    },
    [](scene&, int count, MPI_Request* requests) {
        for (int index = 0; index != MPI_UNDEFINED;) {
            MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE);
        }
    },
    [](scene&, int count, MPI_Request* requests) {
        for (int index = 0, flag = 0; flag == 0 || index != MPI_UNDEFINED;) {
            MPI_Testany(count, requests, &index, &flag, MPI_STATUS_IGNORE);
        }
    },
    [](scene&, int count, MPI_Request* requests) {
        std::vector<int> indices(count);
        for (int done = 0; done != MPI_UNDEFINED;) {
            MPI_Waitsome(count, requests, &done, indices.data(), MPI_STATUSES_IGNORE);
        }
    },
    [](scene&, int count, MPI_Request* requests) {
        std::vector<int> indices(count);
        std::vector<MPI_Status> statuses(count);
        for (int done = 0; done != MPI_UNDEFINED;) {
            MPI_Testsome(count, requests, &done, indices.data(), statuses.data());
        }
    },
    [](scene& stage, int count, MPI_Request* requests) {
        for (int done = 0, flag = 0; done < count; done += flag) {
            MPI_Request_get_status(requests[done], &flag, MPI_STATUS_IGNORE);
        }
        stage.note_buffers();
        stage.refill(); // which the wait must not undo
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    }};

TEST(messages, each_way_to_complete_requests_delivers)
{
    for (size_t way = 0; way < completers.size(); ++way) {
        TRACE("way " << way);
        expect_as_on_host([way](scene& stage) {
            const elements some{3, stage.type(MPI_Type_vector, 4, 1, 3, MPI_INT)};
            std::array requests{post_receive(stage, some, 0), MPI_Request{MPI_REQUEST_NULL},
                                post_receive(stage, some, 1),
                                post_receive(stage, {12, MPI_INT}, 2)};
            for (const int tag : {2, 1, 0}) {
                send(stage, {12 - tag, MPI_INT}, tag);
            }
            completers[way](stage, requests.size(), requests.data());
        });
    }
}

TEST(messages, requests_that_are_freed_while_active_still_deliver)
{
    expect_as_on_host([](scene& stage) {
        const elements some{2, stage.type(MPI_Type_vector, 50, 1, 3, MPI_INT)};
        MPI_Request request = post_receive(stage, some);
        MPI_Request_free(&request);
        MPI_Barrier(world);
        MPI_Isend(stage.buffer(some.count, some.type), some.count, some.type, next_rank(), 0, world,
                  &request);
        MPI_Request_free(&request);
        // An empty message that follows says that the first has arrived.
        MPI_Sendrecv(nullptr, 0, MPI_INT, next_rank(), 0, nullptr, 0, MPI_INT, previous_rank(), 0,
                     world, MPI_STATUS_IGNORE);
        MPI_Barrier(world);
    });
}

void exchange_partitions(scene& stage, elements some)
{
    constexpr int partitions = 4;
    const size_t all = size_t(partitions) * some.count;
    MPI_Request requests[2];
    MPI_Precv_init(stage.buffer(all, some.type), partitions, some.count, some.type, previous_rank(),
                   0, world, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(stage.buffer(all, some.type), partitions, some.count, some.type, next_rank(), 0,
                   world, MPI_INFO_NULL, &requests[1]);
    stage.refill();
    MPI_Startall(2, requests);
    int last[] = {3};
    MPI_Pready(0, requests[1]);
    MPI_Pready_list(1, last, requests[1]);
    MPI_Pready_range(1, 2, requests[1]);
    for (int flag = 0; flag == 0;) {
        MPI_Parrived(requests[0], 3, &flag);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

TEST(messages, partitioned_ones)
{
    for_each_shape(exchange_partitions, true);
    // Open MPI finds a partition by the type's size, so this one has its gap before it.
    expect_as_on_host([](scene& stage) {
        const int offset = 2;
        exchange_partitions(stage,
                            {9, stage.type(MPI_Type_create_indexed_block, 1, 3, &offset, MPI_INT)});
    });
}

TEST_TAGS(messages, the_attached_buffer_may_be_a_gpus, "interposer");
TEST(messages, the_attached_buffer_may_be_a_gpus)
{
    const app_buffer on_device(own(ze_device), attached_buffer::size);
    const attached_buffer attached(on_device.data());
    for_each_shape([](scene& stage, elements some) {
        MPI_Bsend(stage.buffer(some.count, some.type), some.count, some.type, next_rank(), 0,
                  world);
        MPI_Request request = post_receive(stage, some);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
}

} // namespace
} // namespace ucxze::test
