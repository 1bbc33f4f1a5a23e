#pragma once

#include <fusewright/activations.h>
#include <fusewright/bench.h>
#include <fusewright/device.h>
#include <fusewright/gradients.h>
#include <fusewright/indexing.h>
#include <fusewright/jit.h>
#include <fusewright/math.h>
#include <fusewright/norms.h>
#include <fusewright/quantization.h>
#include <fusewright/random.h>
#include <fusewright/reductions.h>
#include <fusewright/scans.h>
#include <fusewright/tensor.h>
#include <fusewright/views.h>
#include <fusewright/windows.h>
