#pragma once

#include "compiler/fusion/body.h"

namespace fusewright::cudagen {

/// Lets `sum(exp(v - max(v)))` and a centred sum of squares be accumulated in the same pass as the maximum
/// or the mean that they depend on, whoever typed them. It pays when a row must be read again for each pass.
fusion::Body with_one_pass_statistics(fusion::Body body);

}  // namespace fusewright::cudagen
