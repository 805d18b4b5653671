// What a copy, fill or kernel does to the bytes.
#pragma once

#include "test/sim/front/back_end.h"

namespace zesim
{

void carry_out(const command&, const operand& destination, const operand& source);

/// Whether Intel's driver would make this copy on the CPU, inside an immediate append.
bool suits_cpu(const command&, const operand& destination, const operand& source);

} // namespace zesim
