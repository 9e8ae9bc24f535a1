// The `kina` ops that exchange data between processes.
#pragma once

#include "core/Ops.h"

#define GET_OP_CLASSES
#include "core/collective-op-decls.inc"
