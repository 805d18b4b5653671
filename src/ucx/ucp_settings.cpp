#include "ucx/ucp_settings.h"

#include "base/device/driver_start.h"
#include "ucx/boundary.h"

#include <ucs/config/parser.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <span>

namespace ucxze::ucp_settings
{
namespace
{

// Any yes-or-no setting that every release has.
constexpr const char* trigger = "FLUSH_WORKER_EPS";

struct located_field {
    ucs_config_field_t* field = nullptr;
    size_t offset = 0; // in the whole configuration
};

located_field find_field(ucs_config_field_t* table, std::string_view name)
{
    for (ucs_config_field_t* field = table; field->name != nullptr; ++field) {
        if (name == field->name) {
            return {field, field->offset};
        }
        if (field->name[0] == '\0' && field->parser.arg != nullptr) {
            // NOLINTNEXTLINE(*-const-cast): a nested table, which UCP has not made const
            auto* nested = static_cast<ucs_config_field_t*>(const_cast<void*>(field->parser.arg));
            if (const located_field found = find_field(nested, name); found.field != nullptr) {
                return {found.field, field->offset + found.offset};
            }
        }
    }
    return {};
}

struct state {
    ucs_config_field_t* table = nullptr;
    std::string (*copy_device)() = nullptr;
    size_t trigger_offset = 0;
    std::mutex mutex;
    std::set<std::string> warnings;
    std::list<driver_start::listener> warn_at_start;

    static state& get()
    {
        static auto& only = *new state;
        return only;
    }
};

// One of UCP's lists of transports or devices, in one configuration.
class allow_list
{
public:
    allow_list(void* config, const char* name) : config_(config), name_(name)
    {
        const auto [field, offset] = find_field(state::get().table, name);
        const void* const value = static_cast<char*>(config) + offset;
        if (field->parser.read != ucs_config_sscanf_array) {
            list_ = *static_cast<const ucs_config_allow_list_t*>(value);
            return;
        }
        // In older releases, a list of devices cannot forbid any.
        list_ = {*static_cast<const ucs_config_names_array_t*>(value), UCS_CONFIG_ALLOW_LIST_ALLOW};
        list_.mode = names_any({"all"}) ? UCS_CONFIG_ALLOW_LIST_ALLOW_ALL : list_.mode;
    }

    bool allows_all() const { return list_.mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL; }

    bool names_any(std::initializer_list<std::string_view> wanted) const
    {
        return std::ranges::any_of(entries(), [&](std::string_view entry) {
            entry.remove_prefix(entry.starts_with('\\') ? 1 : 0); // "this is no alias"
            return std::ranges::find(wanted, entry) != wanted.end();
        });
    }

    // A site's list of what to allow predates us, and is extended. One that forbids us is obeyed.
    void admit(const std::string& ours, std::string_view alias, const char* with = "") const
    {
        const bool is_named = names_any({ours, alias});
        if (list_.mode == UCS_CONFIG_ALLOW_LIST_ALLOW && !is_named) {
            const std::string extended = text() + "," + ours + with;
            ucs_diag("ucx-ze: UCX_%s is extended to %s, for GPU memory", name_, extended.c_str());
            ucs_config_parser_set_value(config_, state::get().table, nullptr, name_,
                                        extended.c_str());
        } else if (list_.mode == UCS_CONFIG_ALLOW_LIST_NEGATE && is_named) {
            warn(format("ucx-ze: UCX_%s=^%s forbids ze_copy, so UCP takes device memory for host "
                        "memory and crashes on it; take %s out of that list",
                        name_, text().c_str(),
                        std::string(names_any({ours}) ? ours : alias).c_str()));
        }
    }

private:
    std::span<char* const> entries() const
    {
        return {list_.array.names, allows_all() ? 0 : list_.array.count};
    }

    std::string text() const
    {
        std::string joined;
        for (const char* entry : entries()) {
            joined += (joined.empty() ? "" : ",") + std::string(entry);
        }
        return joined;
    }

    // Only a process that uses a GPU needs to hear it.
    static void warn(const std::string& message)
    {
        if (state::get().warnings.insert(message).second) {
            state::get().warn_at_start.emplace_back([message] { ucs_warn("%s", message.c_str()); });
        }
    }

    void* config_;
    const char* name_;
    ucs_config_allow_list_t list_{};
};

void admit_transports(void* config)
{
    const allow_list transports(config, "TLS");
    const bool shares_memory = transports.names_any({"sm", "shm", "mm", "posix", "sysv", "xpmem"});
    const bool adds_ipc = shares_memory && !transports.names_any({"ze_ipc"});
    transports.admit("ze_copy", "ze", adds_ipc ? ",ze_ipc" : "");
    if (const allow_list devices(config, "ACC_DEVICES"); !devices.allows_all()) {
        const std::string device = state::get().copy_device();
        devices.admit(device, device);
    }
}

// Only ucp_init copies this value, and it looks at the lists afterwards.
ucs_status_t on_copy_of_trigger(const void* source, void* copy, const void* /*arg*/) noexcept
{
    return guarded("ucx-ze", [&] {
        state& self = state::get();
        const std::lock_guard lock(self.mutex);
        *static_cast<int*>(copy) = *static_cast<const int*>(source);
        // NOLINTNEXTLINE(*-const-cast): UCP allocated it
        admit_transports(const_cast<char*>(static_cast<const char*>(source)) - self.trigger_offset);
        return UCS_OK;
    });
}

} // namespace

void take_over(std::string (*copy_device)())
{
    state& self = state::get();
    self.copy_device = copy_device;
    ucs_list_link_t* const head = &ucs_config_global_list;
    for (ucs_list_link_t* link = head->next; link != head; link = link->next) {
        const auto* entry = reinterpret_cast<const ucs_config_global_list_entry_t*>(
            reinterpret_cast<char*>(link) - offsetof(ucs_config_global_list_entry_t, list));
        if (std::string_view(entry->name) != "UCP context") {
            continue;
        }
        self.table = entry->table;
        const located_field copied = find_field(entry->table, trigger);
        self.trigger_offset = copied.offset;
        copied.field->parser.clone = on_copy_of_trigger;
    }
}

} // namespace ucxze::ucp_settings
