#pragma once

#include "core/Ops.h"

namespace kina {

/// Rewrites `kina.print`, `kina.load` and `kina.save` to `kina.call_runtime`. The services are in
/// runtime/services, where Request.h describes what they are passed.
void lowerEffects(ModuleOp module);

} // namespace kina
