// LLVM makes some of its static objects on first use, so at exit they would be destroyed before those of the
// program, whose destructors and remaining threads may still compile. The linker therefore sends this
// library's requests for destruction at exit here, where they are dropped.

extern "C" int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }
