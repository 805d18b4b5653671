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
    const device& default_device(const core& parts) const;
    // The same for UCX's list, which it needs whether or not the driver has started.
    abi::tl_device listed_device() const;

private:
    struct entry_points;

    void describe(core& parts, const allocation& memory, uintptr_t address,
                  abi::mem_attr& attributes);

    const unsigned device_ordinal_;
    dmabuf_offer dmabufs_;
};

} // namespace ucxze::copy
