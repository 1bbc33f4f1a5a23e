#include "runtime/cpu/llvm/link.h"

#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>

#include <cmath>

#include "runtime/cpu/threads.h"
#include "runtime/float_mode.h"
#include "runtime/locks.h"

namespace fusewright::runtime {
namespace {

namespace orc = llvm::orc;

/// All that a kernel may call. The process's own symbols are not searched, since a program may hide them.
orc::SymbolMap library_symbols(orc::ExecutionSession& session) {
  orc::SymbolMap symbols;
  auto add = [&]<class Function>(const char* name, Function* function) {
    symbols[session.intern(name)] = {orc::ExecutorAddr::fromPtr(function), llvm::JITSymbolFlags::Exported};
  };
#define ADD_MATH(name, ...) \
  add(#name "f", ::name##f), add(#name, static_cast<double (*)(__VA_ARGS__)>(::name))
#define ADD_UNARY(name) ADD_MATH(name, double)
  // The C library's functions that have no short formula in f64, whether or not a primitive calls them.
  ADD_UNARY(sin), ADD_UNARY(cos), ADD_UNARY(tan), ADD_UNARY(asin), ADD_UNARY(acos), ADD_UNARY(atan);
  ADD_UNARY(erf), ADD_UNARY(erfc), ADD_UNARY(cbrt), ADD_UNARY(tgamma);
  ADD_MATH(pow, double, double), ADD_MATH(fmod, double, double), ADD_MATH(atan2, double, double);
  // LLVM calls the rest where the CPU has no instruction for them.
  ADD_UNARY(floor), ADD_UNARY(ceil), ADD_UNARY(trunc), ADD_UNARY(roundeven);
  ADD_MATH(fma, double, double, double);
#undef ADD_UNARY
#undef ADD_MATH
  add("__extendhfsf2", +[](_Float16 x) { return static_cast<float>(x); });
  add("__truncsfhf2", +[](float x) { return static_cast<_Float16>(x); });
  return symbols;
}

void check(llvm::Error error) {
  if (error) throw Error("load: {}", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

class LinkedKernel final : public Kernel {
 public:
  LinkedKernel()
      : session_(checked(orc::SelfExecutorProcessControl::Create(
            nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))),
        linker_(session_) {}
  ~LinkedKernel() override { llvm::consumeError(session_.endSession()); }

  void link(const std::string& object, const std::string& name) {
    session_.setErrorReporter([this](llvm::Error error) { problems_ += llvm::toString(std::move(error)); });
    orc::JITDylib& library = session_.createBareJITDylib(name);
    check(library.define(orc::absoluteSymbols(library_symbols(session_))));
    check(linker_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object, name)));
    auto symbol = session_.lookup({&library}, name);
    if (!symbol) throw Error("load: {} {}", llvm::toString(symbol.takeError()), problems_);
    entry_ = symbol->getAddress().toPtr<CpuEntry>();
  }

  void run(const Launch& launch, int64_t* slots) const override {
    const StandardFloatMode mode;
    launch.threads == 1 ? entry_(slots, 0, launch.blocks) : run_on_threads(entry_, launch, slots);
  }

 private:
  CpuEntry entry_ = nullptr;
  std::string problems_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer linker_;
};

}  // namespace

std::shared_ptr<const Kernel> link_kernel(const std::string& object, const std::string& name) {
  ForkDelay delay;
  std::shared_ptr<LinkedKernel> kernel(new LinkedKernel, [](LinkedKernel* dropped) {
    ForkDelay while_unlinking;
    delete dropped;
  });
  kernel->link(object, name);
  return kernel;
}

}  // namespace fusewright::runtime
