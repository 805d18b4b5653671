// Raw Level Zero on the simulator or its CUDA back end.
#pragma once

#include "control.h"

#include <gtest/gtest.h>

#include <functional>

#define EXPECT_OK(call) EXPECT_EQ((call), ZE_RESULT_SUCCESS)

namespace zesim
{

constexpr size_t large = size_t{4} << 20; // too large for a pool
using bytes = std::vector<uint8_t>;

inline bytes pattern(size_t size, unsigned seed)
{
    bytes result(size);
    for (size_t i = 0; i < size; ++i) {
        result[i] = seed + i + i / 251;
    }
    return result;
}

using variables = std::initializer_list<std::pair<const char*, const char*>>;

/// Starts the current test again, with these variables, and runs `checks` there.
inline void in_new_process(variables values, const std::function<void()>& checks)
{
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    for (const auto& [name, value] : values) {
        setenv(name, value, 1);
    }
    EXPECT_EXIT((checks(), std::_Exit(testing::Test::HasFailure() ? 1 : 0)),
                testing::ExitedWithCode(0), "");
    for (const auto& [name, value] : values) {
        unsetenv(name);
    }
}

/// What holds for both back ends.
class Driver : public testing::Test
{
protected:
    void SetUp() override
    {
        ASSERT_EQ(zeInit(ZE_INIT_FLAG_GPU_ONLY), ZE_RESULT_SUCCESS);
        uint32_t count = 1;
        EXPECT_OK(zeDriverGet(&count, &driver_));
        count = 64;
        devices_.resize(count);
        EXPECT_OK(zeDeviceGet(driver_, &count, devices_.data()));
        devices_.resize(count);
        sim_ = find_control();
        context_ = make_context();
    }

    void TearDown() override
    {
        if (sim_ != nullptr) {
            sim_->reset();
        }
        for (; !undo_.empty(); undo_.pop_back()) {
            EXPECT_OK(undo_.back()());
        }
        if (sim_ != nullptr) {
            EXPECT_EQ(sim_->take_violations(), std::vector<std::string>{});
            EXPECT_EQ(sim_->live(), census{});
        }
    }

    template <typename Handle>
    Handle keep(Handle handle, ze_result_t (*destroy)(Handle))
    {
        undo_.emplace_back([=] { return destroy(handle); });
        return handle;
    }

    uint8_t* keep(void* pointer)
    {
        undo_.emplace_back([this, pointer] { return zeMemFree(context_, pointer); });
        return static_cast<uint8_t*>(pointer);
    }

    ze_context_handle_t make_context()
    {
        const ze_context_desc_t description{ZE_STRUCTURE_TYPE_CONTEXT_DESC, nullptr, 0};
        ze_context_handle_t made = nullptr;
        EXPECT_OK(zeContextCreate(driver_, &description, &made));
        return keep(made, zeContextDestroy);
    }

    static ze_command_queue_desc_t on_group(uint32_t group, ze_command_queue_mode_t mode)
    {
        return {ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC, nullptr, group, 0, 0, mode, {}};
    }

    ze_command_list_handle_t immediate(ze_command_queue_mode_t mode = {})
    {
        const auto description = on_group(0, mode);
        ze_command_list_handle_t made = nullptr;
        EXPECT_OK(zeCommandListCreateImmediate(context_, devices_[0], &description, &made));
        return keep(made, zeCommandListDestroy);
    }

    ze_event_handle_t make_event(ze_event_scope_flags_t scope = ZE_EVENT_SCOPE_FLAG_HOST)
    {
        const ze_event_pool_desc_t pool_description{ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr,
                                                    ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
        ze_event_pool_handle_t pool = nullptr;
        EXPECT_OK(zeEventPoolCreate(context_, &pool_description, 0, nullptr, &pool));
        keep(pool, zeEventPoolDestroy);
        const ze_event_desc_t description{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, 0, scope, 0};
        ze_event_handle_t made = nullptr;
        EXPECT_OK(zeEventCreate(pool, &description, &made));
        return keep(made, zeEventDestroy);
    }

    /// Null on failure.
    uint8_t* allocate(size_t size, size_t device = 0, const void* extension = nullptr)
    {
        const ze_device_mem_alloc_desc_t description{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
                                                     extension, 0, 0};
        void* pointer = nullptr;
        zeMemAllocDevice(context_, &description, size, 0, devices_[device], &pointer);
        return static_cast<uint8_t*>(pointer);
    }

    static ze_result_t append(ze_command_list_handle_t list, void* to, const void* from,
                              size_t size, ze_event_handle_t signal = nullptr)
    {
        return zeCommandListAppendMemoryCopy(list, to, from, size, signal, 0, nullptr);
    }

    ze_result_t copy(void* to, const void* from, size_t size)
    {
        return append(immediate(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS), to, from, size);
    }

    bytes write(void* to, size_t size, unsigned seed = 1)
    {
        bytes data = pattern(size, seed);
        EXPECT_OK(copy(to, data.data(), size));
        return data;
    }

    bytes read(const void* from, size_t size)
    {
        bytes data(size);
        EXPECT_OK(copy(data.data(), from, size));
        return data;
    }

    ze_driver_handle_t driver_ = nullptr;
    std::vector<ze_device_handle_t> devices_;
    ze_context_handle_t context_ = nullptr;
    control* sim_ = nullptr;

private:
    std::vector<std::function<ze_result_t()>> undo_;
};

/// What only the simulator does, in its default profile.
class Simulator : public Driver
{
protected:
    void SetUp() override
    {
        Driver::SetUp();
        if (sim_ == nullptr) {
            GTEST_SKIP() << "steers the simulated driver";
        }
    }

    template <typename Value>
    void set(Value modes::*field, std::type_identity_t<Value> value)
    {
        modes now = sim_->get_modes();
        now.*field = value;
        sim_->set_modes(now);
    }

    void expect_violation(const char* words)
    {
        const auto violations = sim_->take_violations();
        ASSERT_EQ(violations.size(), 1U) << words;
        EXPECT_NE(violations[0].find(words), std::string::npos) << violations[0];
    }

    void expect_rejected(ze_result_t result, const char* words)
    {
        EXPECT_NE(result, ZE_RESULT_SUCCESS) << words;
        expect_violation(words);
    }
};

} // namespace zesim
