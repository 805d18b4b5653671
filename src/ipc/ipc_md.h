// The ze_ipc memory domain: registers device memory, and packs and unpacks its keys.
#pragma once

#include "base/util/made_once.h"
#include "ipc/exporter.h"
#include "ipc/importer.h"
#include "ucx/md.h"

namespace ucxze::ipc
{

// Keys are unpacked by the component, with no domain at hand, so all domains share this. The
// settings of the first hold for the process.
class exchange
{
public:
    struct sides {
        sides(core& parts, uint64_t process_id, const ipc_settings& config);
        sides(const sides&) = delete;
        sides& operator=(const sides&) = delete;
        ~sides() { imports->stop(); }

        core& parts;
        // Imports from a card that we cannot see go here, unless the local buffer's device is
        // known.
        const device& default_device;
        exporter exports;
        const std::shared_ptr<importer> imports;
    };

    explicit exchange(const ipc_settings& config);

    // Null while this process can have no GPU memory.
    sides* find() { return plugin_->gpu_core.find() != nullptr ? &start() : nullptr; }
    // Null until either of the others has made them.
    sides* find_made() const { return sides_.find(); }
    // Starts the driver, and throws if there is no GPU.
    sides& start();

private:
    const shared_instance<plugin_state> plugin_;
    std::string socket_dir_;
    ipc_settings config_;
    made_once<sides> sides_;
};

class ipc_md : public md
{
public:
    ipc_md(abi::component& owner, const ipc_settings& config);

    static abi::component make_component();

    const shared_instance<exchange> peers;
};

} // namespace ucxze::ipc
