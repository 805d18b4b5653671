// The ze_ipc memory domain: registers device memory, and packs and unpacks its keys.
#pragma once

#include "ipc/exporter.h"
#include "ipc/importer.h"

namespace ucxze::ipc
{

// Keys are unpacked by the component, with no domain at hand, so all domains share this.
struct exchange {
    explicit exchange(const md_settings& config);

    const shared_instance<session> shared;
    // Imports from a card that we cannot see go here, unless the local buffer's device is known.
    const device& default_device;
    exporter exports;
    const std::shared_ptr<importer> imports;
};

class ipc_md : public md
{
public:
    ipc_md(abi::component& owner, const md_settings& config);

    static abi::component make_component();

    const shared_instance<exchange> peers;
};

} // namespace ucxze::ipc
