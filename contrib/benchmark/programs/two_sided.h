// A round of sends and receives, the same for UCP's tags and for MPI.
#pragma once

#include "contrib/benchmark/programs/link.h"

namespace bench
{

class two_sided_link : public link
{
public:
    explicit two_sided_link(const team& processes) : processes_(processes) {}

    /// Each other process ends its round with an empty message to process 0.
    void run(std::span<const transfer> round) final
    {
        for (const transfer& one : round) {
            if (one.destination != nullptr) {
                receive(one.destination, one.where.size,
                        processes_.process_of(one.where.route->source), int(one.flow_index) + 1);
            }
        }
        for (const transfer& one : round) {
            if (one.source != nullptr) {
                send(one.source, one.where.size,
                     processes_.process_of(one.where.route->destination), int(one.flow_index) + 1);
            }
        }
        if (processes_.own_index() == 0) {
            for (unsigned other = 1; other < processes_.size(); ++other) {
                receive(nullptr, 0, other, done_tag);
            }
        } else {
            wait_for_all();
            send(nullptr, 0, 0, done_tag);
        }
        wait_for_all();
    }

private:
    static constexpr int done_tag = 0;

    virtual void receive(void* buffer, size_t size, unsigned from, int tag) = 0;
    virtual void send(const void* buffer, size_t size, unsigned to, int tag) = 0;
    virtual void wait_for_all() = 0;

    const team& processes_;
};

} // namespace bench
