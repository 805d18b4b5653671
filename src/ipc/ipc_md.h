// The ze_ipc memory domain: registers device memory, and packs and unpacks its keys.
#pragma once

#include "ipc/exporter.h"
#include "ipc/importer.h"
#include "ucx/md.h"

namespace ucxze::ipc
{

// Keys are unpacked by the component, with no domain at hand, so all domains share this. The
// settings of the first hold for the process.
struct exchange {
    explicit exchange(const ipc_settings& config);
    exchange(const exchange&) = delete;
    exchange& operator=(const exchange&) = delete;
    ~exchange() { imports->stop(); }

    const core_ref core;
    // Imports from a card that we cannot see go here, unless the local buffer's device is known.
    const device& default_device;
    exporter exports;
    const std::shared_ptr<importer> imports;
};

class ipc_md : public md
{
public:
    ipc_md(abi::component& owner, const ipc_settings& config);

    static abi::component make_component();

    const shared_instance<exchange> peers;
};

} // namespace ucxze::ipc
