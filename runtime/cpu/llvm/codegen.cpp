#include "runtime/cpu/llvm/codegen.h"

#include <fusewright/error.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <algorithm>

#include "runtime/backend.h"
#include "runtime/locks.h"

namespace fusewright::runtime {
namespace {

// Part of the disk cache's key, so it changes with the options and passes below.
constexpr std::string_view kSettings =
    "O1 pic strict-fp no-lsr source-order always-inline mem2reg early-cse dce";

Host detect_host() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  auto has = [&](std::initializer_list<const char*> names) {
    return std::ranges::all_of(names, [&](const char* name) { return features.lookup(name); });
  };
  bool avx2 = has({"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"});
  bool avx512 = avx2 && has({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
  return {llvm::sys::getHostCPUName().str(), avx512 ? 64 : avx2 ? 32 : 16};
}

// A named level rather than the host's model, so that code is the same on every machine that can run it.
const char* instruction_set(const llvm::Triple& triple, int vector_bytes) {
  if (!triple.isX86()) return "generic";
  return vector_bytes == 64 ? "x86-64-v4" : vector_bytes == 32 ? "x86-64-v3" : "x86-64";
}

const llvm::Target& start_llvm(const llvm::Triple& triple) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  auto set = [](const char* option, const char* value) {
    llvm::cl::getRegisteredOptions()[option]->addOccurrence(0, option, value);
  };
  // Kernels index every operand by one counter already, and strength reduction is slow on deep nests.
  set("disable-lsr", "true");
  // Vectors in flight must advance in step. To save registers, the schedulers would finish one at a time.
  set("enable-misched", "false");
  set("pre-RA-sched", "source");

  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple.str(), problem);
  if (!target) throw Error("compile: {}", problem);
  return *target;
}

std::unique_ptr<llvm::TargetMachine> make_machine(int vector_bytes) {
  llvm::Triple triple(llvm::sys::getProcessTriple());
  static const llvm::Target& target = start_llvm(triple);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<llvm::TargetMachine>(
      target.createTargetMachine(triple.str(), instruction_set(triple, vector_bytes), "", options,
                                 llvm::Reloc::PIC_, llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

std::unique_ptr<llvm::Module> parse(const std::string& source, llvm::LLVMContext& context) {
  std::string problem;
  llvm::raw_string_ostream report(problem);
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> module = llvm::parseAssemblyString(source, diagnostic, context);
  if (!module) diagnostic.print(nullptr, report, /*ShowColors=*/false);
  if (!module || llvm::verifyModule(*module, &report)) throw Error("compile: invalid LLVM IR: {}", problem);
  return module;
}

std::string generate_code(std::unique_ptr<llvm::Module> module, int vector_bytes, CodeForm form) {
  std::unique_ptr<llvm::TargetMachine> machine = make_machine(vector_bytes);
  module->setTargetTriple(machine->getTargetTriple().str());
  module->setDataLayout(machine->createDataLayout());

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  // The emitter has vectorised and hoisted, so little is left to do.
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
  passes.add(llvm::createAlwaysInlinerLegacyPass(/*InsertLifetime=*/false));
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  auto type =
      form == CodeForm::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
    throw Error("compile: LLVM cannot generate code for {}", machine->getTargetTriple().str());
  passes.run(*module);
  return std::string(code);
}

}  // namespace

const Host& host() {
  static Lazy<Host> detected;
  return detected.get(detect_host);
}

std::string generate_code(const std::string& source, int vector_bytes, CodeForm form) {
  ForkDelay delay;
  llvm::LLVMContext context;
  return generate_code(parse(source, context), vector_bytes, form);
}

std::string cpu_object_of(const NamedSource& entry, const std::vector<NamedSource>& kernels,
                          const Target& target) {
  ForkDelay delay;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> whole = parse(entry.source, context);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const std::string name = fmt::format("kernel{}", i);
    std::unique_ptr<llvm::Module> module = parse(kernels[i].source, context);
    module->getFunction(kernels[i].name)->setName(name);
    if (llvm::Linker::linkModules(*whole, std::move(module)))
      throw Error("export: LLVM cannot link {}", kernels[i].name);
    whole->getFunction(name)->setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  return generate_code(std::move(whole), target.vector_bytes, CodeForm::object);
}

std::string code_recipe(int vector_bytes) {
  llvm::Triple triple(llvm::sys::getProcessTriple());
  return fmt::format("LLVM " LLVM_VERSION_STRING " {} {} {}", triple.str(),
                     instruction_set(triple, vector_bytes), kSettings);
}

}  // namespace fusewright::runtime
