// The simulated engines. Commands finish at seeded random times; whichever thread polls or waits
// carries out those that are due, and a background thread does so when nobody does.
#pragma once

#include "buffers.h"

namespace zesim::engines
{

void hold(uint64_t copies);
void release();
void occupy_compute(bool is_occupied);
void lose(uint64_t cards);
uint64_t pending();
std::vector<copy_record> take_copies();

} // namespace zesim::engines
