// Rank 0 sends active messages from device memory, and rank 1 receives them into device memory.
#include "ucp_pair.h"

namespace
{

constexpr unsigned message_id = 1;

// The data stays with UCP, as a descriptor, until ucp_am_recv_data_nbx has moved it.
ucs_status_t on_message(void* arrived, const void*, size_t, void* descriptor, size_t,
                        const ucp_am_recv_param_t*)
{
    *static_cast<void**>(arrived) = descriptor;
    return UCS_INPROGRESS;
}

} // namespace

int main()
{
    ucp_pair pair(UCP_FEATURE_AM);
    gpu device(pair.rank());

    void* arrived = nullptr;
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = message_id;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;
    handler.cb = on_message;
    handler.arg = &arrived;
    UCP(ucp_worker_set_am_recv_handler(pair.worker, &handler));

    const ucp_request_param_t defaults{};
    for (const size_t size : {8, 64 << 10, 4 << 20}) {
        const std::vector<char> message = message_of(0, size);
        char* buffer = device.upload(pair.rank() == 0 ? message : std::vector<char>(size));
        pair.barrier();
        if (pair.rank() == 0) {
            // Before 1.22, UCP crashes on a kept eager message of several fragments.
            ucp_request_param_t sending{};
            sending.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
            sending.flags = size > 4096 ? UCP_AM_SEND_FLAG_RNDV : 0;
            pair.wait(ucp_am_send_nbx(pair.ep, message_id, nullptr, 0, buffer, size, &sending));
            continue;
        }
        while (arrived == nullptr) {
            pair.progress();
        }
        pair.wait(ucp_am_recv_data_nbx(pair.worker, arrived, buffer, size, &defaults));
        arrived = nullptr;
        require(device.download(buffer, size) == message, "wrong bytes arrived");
        std::printf("an active message of %zu bytes matched\n", size);
    }
    pair.barrier();
    return 0;
}
