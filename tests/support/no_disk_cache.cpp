// Tests count compilations and leave no trace, so they never use the user's cache, however they are started.

#include <cstdlib>

[[gnu::constructor(101)]] static void turn_disk_cache_off() { setenv("FUSEWRIGHT_CACHE_DIR", "off", 1); }
