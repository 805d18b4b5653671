// Gives UCP the settings that GPU memory needs, unless the user has chosen otherwise.
//
// UCP has read its settings before it loads any module, so neither a variable nor a new default
// would reach the first context. They are changed when ucp_init copies them.
#pragma once

#include <string>

namespace ucxze::ucp_settings
{

// Once, when the module loads. `copy_device` gives the name that ze_copy would list.
void take_over(std::string (*copy_device)());

} // namespace ucxze::ucp_settings
