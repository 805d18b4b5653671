#include "base/device/expected_gpu.h"

#include <gtest/gtest.h>

#include <fstream>

namespace ucxze
{
namespace
{

namespace fs = std::filesystem;

/// Two cards of two tiles, as xe and i915 show them, and another vendor's.
class expected_gpus : public testing::Test
{
protected:
    void SetUp() override
    {
        add("card0", "0000:9a:00.0", "0x8086");
        fs::create_directories(drm_ / "card0/device/tile1");
        add("card1", "0000:02:00.0", "0x1a03");
        add("card2", "0000:3a:00.0", "0x8086");
        fs::create_directories(drm_ / "card2/gt/gt1");
        std::ofstream(drm_ / "card2/lmem_total_bytes") << 1;
    }
    void TearDown() override
    {
        fs::remove_all(drm_);
        unsetenv("ZE_AFFINITY_MASK");
        unsetenv("ZE_FLAT_DEVICE_HIERARCHY");
    }

    std::string expect(unsigned ordinal, const char* mask = "", const char* hierarchy = "FLAT")
    {
        setenv("ZE_AFFINITY_MASK", mask, 1);
        setenv("ZE_FLAT_DEVICE_HIERARCHY", hierarchy, 1);
        const expected_gpu gpu = expect_gpu(ordinal, drm_);
        return gpu.name + (gpu.pci ? " on bus " + std::to_string(gpu.pci->bus) : "");
    }

private:
    void add(const char* card, const char* pci, const char* vendor)
    {
        fs::create_directories(drm_ / pci);
        fs::create_directories(drm_ / card);
        fs::create_directory_symlink(drm_ / pci, drm_ / card / "device");
        std::ofstream(drm_ / pci / "vendor") << vendor << '\n';
    }

    const fs::path drm_ = testing::TempDir() + "ucx-ze-drm-" + std::to_string(getpid());
};

TEST_F(expected_gpus, are_named_as_the_driver_will_have_them)
{
    EXPECT_EQ(expect(0), "GPU0.0 on bus 58");
    EXPECT_EQ(expect(3), "GPU1.1 on bus 154");
    EXPECT_EQ(expect(4), "GPU4");
    EXPECT_EQ(expect(0, "3"), "GPU0 on bus 154");
    EXPECT_EQ(expect(1, "1", "COMPOSITE"), "GPU0.1 on bus 154");
    EXPECT_EQ(expect(1, "0.1,1.0", "COMPOSITE"), "GPU1 on bus 154");
    EXPECT_EQ(expect(0, "nonsense"), "GPU0");
}

} // namespace
} // namespace ucxze
