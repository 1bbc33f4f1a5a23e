#pragma once

// What makes a freshly lowered body fit for the targets.

#include "compiler/fusion/body.h"

namespace fusewright::fusion {

/// Puts the kept axes before the `reduced` ones, orders each kind by stride, merges neighbours where every
/// affine function allows, and annotates the body.
void arrange_axes(Body& body, AxisSet reduced);

/// Works out each step's `varies` and `phase`, and the parts of the scan.
void annotate(Body& body);

/// Removes the steps and accesses that no store needs, and annotates the rest.
void tidy(Body& body);

}  // namespace fusewright::fusion
