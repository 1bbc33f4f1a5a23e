#pragma once

#include <fusewright/device.h>
#include <fusewright/jit.h>
#include <fusewright/tensor.h>
