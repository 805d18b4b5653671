// ze_cpy: allocates, registers and recognises Level Zero memory.
#pragma once

#include "ucx/dmabuf_offer.h"
#include "ucx/md.h"

namespace ucxze::copy
{

struct md_settings {
    unsigned device_ordinal;
    int dmabuf;
};

class copy_md : public md
{
public:
    copy_md(abi::component& owner, const md_settings& config);

    static abi::component make_component();

    // The one that UCX lists, and that allocations go to unless another is asked for.
    const device& default_device;

private:
    struct entry_points;

    void describe(const allocation& memory, uintptr_t address, abi::mem_attr& attributes);

    dmabuf_offer dmabufs_;
};

} // namespace ucxze::copy
