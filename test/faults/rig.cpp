#include "test/faults/rig.h"

#include <dirent.h>
#include <unistd.h>

#include <fstream>

namespace ucxze::test
{

rig::rig(transport_id transport, size_t size)
    : uct_stack(transport), remote(*this, transport, {ze_device, size}), heap(pageable, size),
      pinned(ze_host, size), device(ze_device, size)
{
}

rig::~rig()
{
    close_interface(); // before the buffers go
}

ucs_status_t rig::post_part(rma_op direction, const app_buffer& local, size_t offset, size_t bytes,
                            counted_completion* completion, uct_ep_h on) const
{
    return post(direction, {local.data() + offset, bytes}, remote.at(offset), completion, on);
}

void rig::expect_working()
{
    pinned.fill();
    ASSERT_OK(transfer(rma_op::put, pinned, remote.at()));
    EXPECT_OK(flush());
    EXPECT_HOLDS(remote.buffer, pinned);
}

void post_flush(const uct_stack& uct, uct_ep_h ep, counted_completion& completion)
{
    completion.posted(ep != nullptr ? uct_ep_flush(ep, 0, &completion)
                                    : uct_iface_flush(uct.iface(), 0, &completion));
}

ucs_status_t flush_interface(const uct_stack& uct)
{
    counted_completion flushed;
    post_flush(uct, nullptr, flushed);
    return uct.wait(flushed);
}

broken_call::broken_call(std::string function, ze_result_t result) : function_(std::move(function))
{
    simulator()->fail(function_, 1, result, UINT64_MAX);
}

broken_call::~broken_call()
{
    simulator()->fail(function_, 1, ZE_RESULT_SUCCESS, 0);
}

void change_modes(const std::function<void(zesim::modes&)>& change)
{
    zesim::modes modes = simulator()->get_modes();
    change(modes);
    simulator()->set_modes(modes);
}

void wait_for_idle_engines()
{
    wait_until("idle engines", [] { return simulator()->pending() == 0; });
}

uint64_t number_from(const char* name, uint64_t usual)
{
    const std::string text = variable(name);
    if (text.find_first_not_of("0123456789") != std::string::npos) {
        throw std::invalid_argument(std::string(name) + " must be a whole number, not " + text);
    }
    return text.empty() ? usual : std::stoull(text);
}

void expect_one_message(const std::vector<std::string>& parts)
{
    const std::vector<std::string> messages = take_messages(parts.at(0));
    ASSERT_EQ(messages.size(), 1U) << parts[0] << ": " << testing::PrintToString(messages);
    for (const std::string& part : parts) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, part, messages[0]);
    }
}

std::vector<std::string> read_entries(const std::string& folder, const std::string& file)
{
    const owned<DIR*> listing(opendir(folder.c_str()), closedir);
    CHECKED(listing != nullptr);
    std::vector<std::string> found;
    while (const dirent* entry = readdir(listing.get())) {
        std::string path = folder + "/" + entry->d_name;
        std::string text(256, '\0');
        if (file.empty()) {
            text.resize(std::max<ssize_t>(readlink(path.c_str(), text.data(), text.size()), 0));
        } else {
            text.clear();
            std::getline(std::ifstream(path.append("/").append(file)), text);
        }
        if (entry->d_name[0] != '.') {
            found.push_back(text);
        }
    }
    return found;
}

} // namespace ucxze::test
