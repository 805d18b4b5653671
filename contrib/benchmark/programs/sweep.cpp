#include "contrib/benchmark/programs/sweep.h"

#include <algorithm>

namespace bench
{
namespace
{

/// One point. All processes take the same steps, since all act on process 0's clock.
class measurement
{
public:
    /// Makes the arenas, so that the link's set-up time leaves them out.
    measurement(const point& measured, team& processes, arenas& memory)
        : point_(measured), layout_(measured), processes_(processes), memory_(memory)
    {
        for (const std::vector<slot>& set : layout_.sets) {
            std::vector<transfer>& round = rounds_.emplace_back();
            for (const slot& one : set) {
                round.push_back(
                    {one, size_t(one.route - point_.flows.data()),
                     address(one.route->source, role::source, one.source_offset),
                     address(one.route->destination, role::destination, one.destination_offset)});
            }
        }
        processes_.broadcast(0, {}, {});
    }

    /// Returns the line for the driver.
    std::string run(link& through, double setup_seconds)
    {
        link_ = &through;
        meanwhile_ = through.meanwhile();
        for (void* allocation : memory_.idle_allocations(point_.live_allocations)) {
            through.notice(allocation);
        }
        std::string figures = as_nanoseconds(setup_seconds) + as_nanoseconds(time_rounds(1));
        wait_for_plugin();
        time_rounds(rounds_.size());
        poison();
        figures += take_samples(point_.seconds, rounds_.size(), rounds_[0].size(),
                                [this](size_t count) { return time_rounds(count); });
        return (all_arrived() ? "ok" : "wrong") + figures;
    }

private:
    std::byte* address(place where, role use, size_t offset)
    {
        return processes_.owns(where) ? memory_.at(where, use).base + offset : nullptr;
    }

    double time_rounds(size_t count)
    {
        double start = seconds_now();
        for (size_t round = 0; round < count; ++round) {
            link_->run(rounds_[next_set_]);
            next_set_ = next_set_ + 1 == rounds_.size() ? 0 : next_set_ + 1;
        }
        double end = seconds_now();
        if (processes_.own_index() == 0 && end - last_sign_of_life_ > 1) {
            tell_driver("alive");
            last_sign_of_life_ = end;
        }
        return std::stod(processes_.broadcast(0, as_nanoseconds(end - start), meanwhile_)) / 1e9;
    }

    void poison()
    {
        std::vector<const arena*> done;
        for (const flow& route : point_.flows) {
            if (processes_.owns(route.destination)) {
                const arena& target = memory_.at(route.destination, role::destination);
                if (std::find(done.begin(), done.end(), &target) == done.end()) {
                    memory_.poison(target, layout_.extent);
                    done.push_back(&target);
                }
            }
        }
        processes_.broadcast(0, {}, meanwhile_);
    }

    bool all_arrived()
    {
        bool here = true;
        for (const std::vector<slot>& set : layout_.sets) {
            for (const slot& one : set) {
                if (place where = one.route->destination; here && processes_.owns(where)) {
                    here = memory_.arrived(memory_.at(where, role::destination), one);
                }
            }
        }
        bool everywhere = true;
        for (unsigned process = 0; process < processes_.size(); ++process) {
            everywhere &= processes_.broadcast(process, here ? "yes" : "no", meanwhile_) == "yes";
        }
        return everywhere;
    }

    const point& point_;
    const layout layout_;
    team& processes_;
    arenas& memory_;
    std::vector<std::vector<transfer>> rounds_;
    size_t next_set_ = 0;
    link* link_ = nullptr;
    std::function<void()> meanwhile_;
    double last_sign_of_life_ = seconds_now();
};

bool share_link(const point& one, const point& other)
{
    return one.interface == other.interface && one.path == other.path &&
           one.scattered == other.scattered;
}

} // namespace

void sweep(std::span<const point> points, team& processes, arenas& memory, bool uses_cuda)
{
    for (const point& one : points) {
        size_t extent = layout(one).extent;
        for (const flow& route : one.flows) {
            memory.reserve(route.source, role::source, extent);
            memory.reserve(route.destination, role::destination, extent);
        }
    }

    auto tell = [&](const std::string& text) {
        if (processes.own_index() == 0) {
            tell_driver(text);
        }
    };
    // After a failure the link is left as it is: closing it with work in flight could hang.
    link* current = nullptr;
    double setup_seconds = 0;
    for (size_t index = 0; index < points.size(); ++index) {
        const point& one = points[index];
        tell("begin");
        measurement next(one, processes, memory);
        if (current == nullptr) {
            double start = seconds_now();
            current = make_link({one, processes, memory, uses_cuda}).release();
            setup_seconds = seconds_now() - start;
        }
        tell(next.run(*current, setup_seconds));
        if (index + 1 == points.size() || !share_link(one, points[index + 1])) {
            delete current;
            current = nullptr;
        }
    }
}

} // namespace bench
