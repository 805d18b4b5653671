#include "calls.h"

#include "back_end.h"

#include <pthread.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace zesim
{
namespace
{

constexpr size_t max_records = 1024;

struct records {
    std::mutex mutex;
    std::map<std::string, call_site*> sites;
    std::vector<std::string> violations;
    std::vector<std::string> failures;
};

records& shared()
{
    static auto& instance = *new records;
    return instance;
}

call_site all_calls;
std::atomic<bool> forked;
std::atomic<bool> unloaded;
thread_local const call_site* current = &all_calls;

void note(std::vector<std::string>& list, const std::string& text)
{
    const std::lock_guard lock(shared().mutex);
    if (list.size() < max_records) {
        list.push_back(text);
    }
}

std::vector<std::string> take(std::vector<std::string>& list)
{
    const std::lock_guard lock(shared().mutex);
    return std::exchange(list, {});
}

bool strikes(call_site& site)
{
    const uint64_t number = site.calls.fetch_add(1, std::memory_order_relaxed) + 1;
    const uint64_t failing = site.failing;
    return failing != 0 && number >= site.first_failing && number - site.first_failing < failing;
}

void plant_failure_from_variable()
{
    const char* name = "ZESIM_FAIL";
    std::vector<std::string> fields = split(variable(name), ':');
    if (fields.empty()) {
        return;
    }
    if (std::isdigit(fields[0][0]) != 0) {
        fields.insert(fields.begin(), "");
    }
    auto field = [&](size_t i, uint64_t unset, uint64_t limit) {
        return i < fields.size() ? parse_number(name, fields[i], limit) : unset;
    };
    const auto result = static_cast<ze_result_t>(field(2, ZE_RESULT_ERROR_UNKNOWN, INT32_MAX));
    const uint64_t nth = field(1, 1, UINT64_MAX);
    call_site& site = find_site(fields[0]);
    site.failure = result;
    site.first_failing = nth;
    site.failing = field(3, 1, UINT64_MAX);
}

bool start()
try {
    read_settings();
    plant_failure_from_variable();
    find_devices();
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return true;
} catch (const std::exception& error) {
    std::fprintf(stderr, "zesim: %s\n", error.what());
    return false;
}

// The library is never unmapped, so a late call arrives here and not in freed code.
__attribute__((destructor)) void unload()
{
    unloaded = true;
    if (!forked) {
        back_end::close();
    }
}

} // namespace

const char* current_call()
{
    return current->name;
}

void record_violation(const std::string& misuse)
{
    const std::string text = std::string(current_call()) + ": " + misuse;
    std::fprintf(stderr, "zesim: violation: %s\n", text.c_str());
    if (mode().abort_on_violation) {
        std::abort();
    }
    note(shared().violations, text);
}

std::vector<std::string> take_violations()
{
    return take(shared().violations);
}

std::vector<std::string> take_failures()
{
    return take(shared().failures);
}

void add_site(call_site& site, const char* name)
{
    const std::lock_guard lock(shared().mutex);
    if (shared().sites.emplace(name, &site).second) {
        site.name = name;
    }
}

call_site& find_site(const std::string& name)
{
    if (name.empty()) {
        return all_calls;
    }
    const std::lock_guard lock(shared().mutex);
    const auto found = shared().sites.find(name);
    if (found == shared().sites.end()) {
        throw std::invalid_argument("the simulated driver has no function '" + name + "'");
    }
    return *found->second;
}

void plant_failure(const std::string& name, uint64_t nth, ze_result_t result, uint64_t times)
{
    call_site& site = find_site(name);
    site.failing = 0;
    // Disarming leaves the result, which a call that has just been struck has yet to read.
    if (times != 0) {
        site.failure = result;
        site.first_failing = site.calls + nth;
        site.failing = times;
    }
}

void disarm_failures()
{
    const std::lock_guard lock(shared().mutex);
    all_calls.failing = 0;
    for (const auto& [name, site] : shared().sites) {
        site->failing = 0;
    }
}

void admit(call_site& site)
{
    current = &site;
    // Here and not in zeInit, so that ZESIM_FAIL can strike that too.
    static const bool started = start();
    require(started, ZE_RESULT_ERROR_UNINITIALIZED);
    enforce(!unloaded, "called after the driver was unloaded", ZE_RESULT_ERROR_UNINITIALIZED);
    enforce(!forked, "called in a forked child", ZE_RESULT_ERROR_UNINITIALIZED);
    const bool by_name = strikes(site);
    if (strikes(all_calls) || by_name) {
        note(shared().failures, site.name);
        throw refusal{by_name ? site.failure : all_calls.failure};
    }
}

} // namespace zesim
