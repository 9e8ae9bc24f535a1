// The `kina` ops that place data on a device.
#pragma once

#include "core/Ops.h"

#define GET_OP_CLASSES
#include "core/device-op-decls.inc"
