#pragma once

// The skeleton for a body with a scan. In columns, it steps a strip of channels through time. In rows, the
// lanes are consecutive steps, which are joined in registers.
//
// A split schedule is launched once for each pass, and a part of time always starts from the spans of the
// parts before it. A thread that holds all of a channel's parts finds those spans as it takes the steps, in
// the first pass. So it reads memory once, and gets the same bits as threads that share the channel.

#include "compiler/cpu/loops.h"

namespace fusewright::cpugen {

/// The passes that `plan_passes` gives a scan.
enum ScanPass { kSpans, kSteps, kChannelStores };

/// Turns the time axis of a reverse scan around, since the skeleton only walks forward.
fusion::Body with_time_forward(fusion::Body body);

/// Writes all that `block` does, as one of the thread's `share`. `pass` is read only if the schedule is
/// split.
void write_scan(Context& context, Printer& printer, Loops& loops, const Value& block, const Range& share,
                const Value& pass);

}  // namespace fusewright::cpugen
