// A plan as one C function: its header, and its body in CUDA C++ or, for an object file, in LLVM IR.

#include <algorithm>
#include <bit>
#include <cfloat>
#include <set>

#include "runtime/backend.h"
#include "runtime/plan_impl.h"

namespace fusewright {
namespace {

constexpr char kHeader[] = R"(/* {name}, exported by Fusewright for {target}.
 * {how_to_build} */
#ifndef {macro}_H
#define {macro}_H

#include <stdint.h>

#define {macro}_SCRATCH_BYTES {scratch_bytes}

#ifdef __cplusplus
extern "C" {{
#endif

/* Strides count elements. Addresses are multiples of 16, and outputs overlap nothing, unless a line says otherwise.
 *
{operands} *   scratch: {macro}_SCRATCH_BYTES of memory that no other call is using. It need not be cleared.
 *   stream: {stream}
 *
 * Returns 0, or -1 if an address or a number is not as described here.{other_results} */
{signature};

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr char kCudaFile[] = R"(#include "{name}.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <cstring>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {sm}0
#error "compile this with -arch=sm_{sm}"
#endif
#pragma nv_diag_suppress 177  // A helper that is not used.

namespace {{
{kernels}
int64_t slot_of(const void* address) {{ return reinterpret_cast<int64_t>(address); }}
int64_t slot_of(int64_t number) {{ return number; }}
int64_t slot_of(double number) {{
  int64_t bits;
  std::memcpy(&bits, &number, sizeof bits);
  return bits;
}}

// Each parameter has a 64-bit slot, of which a narrower one takes the low bytes.
template <class Kernel, size_t N>
cudaError_t launch(Kernel* kernel, unsigned blocks, unsigned threads, int shared_bytes, bool cooperative,
                   void* stream, const int64_t (&slots)[N]) {{
  void* parameters[N];
  for (size_t i = 0; i < N; ++i) parameters[i] = const_cast<int64_t*>(slots + i);
  const void* code = reinterpret_cast<const void*>(kernel);
  if (shared_bytes > 0) cudaFuncSetAttribute(code, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  const auto on = static_cast<cudaStream_t>(stream);
  return cooperative ? cudaLaunchCooperativeKernel(code, blocks, threads, parameters, shared_bytes, on)
                     : cudaLaunchKernel(code, blocks, threads, parameters, shared_bytes, on);
}}

// The kernels spell out each fused multiply-add, and others would change their results. No macro tells
// whether nvcc was left to add its own, so the first call tries.
__device__ float residue;
__global__ void find_residue(float x, float square) {{ residue = x * x - square; }}

bool was_compiled_with_fmad() {{
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  float found = 0;
  cudaStream_t stream;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess) {{
    find_residue<<<1, 1, 0, stream>>>(4097, 16785408);  // The square, rounded to f32.
    cudaMemcpyFromSymbolAsync(&found, residue, sizeof found, 0, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }}
  cudaThreadExchangeStreamCaptureMode(&mode);
  if (found != 0) std::fputs("{name}.cu must be compiled with --fmad=false\n", stderr);
  return found != 0;
}}

}}  // namespace

{signature} {{
{checks}  static const bool is_miscompiled = was_compiled_with_fmad();
  if (is_miscompiled) return -2;
{launches}  return 0;
}}
)";

// The caller's flush-to-zero and rounding are set aside, as in any call of ours.
#ifdef __x86_64__
constexpr char kFloatModeDeclarations[] =
    "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)\n";
constexpr char kSetFloatMode[] = R"(  call void @llvm.x86.sse.stmxcsr(ptr %callers_mode)
  store i32 8064, ptr %mode
  call void @llvm.x86.sse.ldmxcsr(ptr %mode)
)";
constexpr char kRestoreFloatMode[] = "  call void @llvm.x86.sse.ldmxcsr(ptr %callers_mode)\n";
#else
constexpr char kFloatModeDeclarations[] = "", kSetFloatMode[] = "", kRestoreFloatMode[] = "";
#endif

class Exporter {
 public:
  explicit Exporter(const Plan::Impl& plan) : plan_(plan), name_(identifier_for(plan.name)) {
    for (const Launch& launch : plan.launches) {
      if (number_of(launch) == std::ssize(kernels_)) kernels_.push_back(&launch);
      for (const Parameter& parameter : launch.parameters) {
        if (parameter.kind != Parameter::Kind::fixed) used_.insert(parameter.index);
      }
    }
  }

  std::map<std::string, std::string> files() const {
    if (plan_.target.is_cuda()) return {{name_ + ".h", header()}, {name_ + ".cu", cuda_file()}};
    std::vector<runtime::NamedSource> sources;
    for (const Launch* kernel : kernels_) sources.push_back({kernel->name, kernel->source});
    return {
        {name_ + ".h", header()},
        {name_ + ".o", runtime::cpu_object_of({function_name(), llvm_function()}, sources, plan_.target)}};
  }

 private:
  using Operand = Plan::Impl::Operand;

  // The prefix keeps it from clashing with a keyword, or with such functions as `tanh` and `norm`.
  std::string function_name() const { return "fw_" + name_; }
  int operand_count() const { return static_cast<int>(plan_.operands.size()); }
  int64_t number_of(const Launch& launch) const {
    return std::ranges::find(kernels_, launch.source, &Launch::source) - kernels_.begin();
  }

  std::string name_of(int buffer) const {
    if (plan_.scratch_offsets.contains(buffer)) return "scratch";
    return buffer < plan_.argument_count ? fmt::format("in{}", buffer)
                                         : fmt::format("out{}", buffer - plan_.argument_count);
  }

  int64_t offset_of(const Parameter& parameter) const {
    if (parameter.kind == Parameter::Kind::number) return 0;
    const auto in_scratch = plan_.scratch_offsets.find(parameter.index);
    return parameter.value + (in_scratch == plan_.scratch_offsets.end() ? 0 : in_scratch->second);
  }

  /// Each pointer that a kernel uses, and its address modulo `kMaxAlignment`.
  std::map<std::string, int> alignments() const {
    std::map<std::string, int> wanted;
    for (int buffer : used_) {
      if (plan_.scratch_offsets.contains(buffer)) {
        wanted["scratch"] = 0;
      } else if (!plan_.operands[buffer].is_number) {
        wanted[name_of(buffer)] = plan_.operands[buffer].misalignment;
      }
    }
    return wanted;
  }

  /// The parameters in C's spelling or in LLVM's.
  std::string parameters(bool in_c) const {
    std::vector<std::string> list;
    for (int buffer = 0; buffer < operand_count(); ++buffer) {
      const Operand& operand = plan_.operands[buffer];
      if (operand.is_view) continue;
      const char* type = !operand.is_number          ? (!in_c                           ? "ptr"
                                                        : buffer < plan_.argument_count ? "const void*"
                                                                                        : "void*")
                         : operand.spec.dtype == f64 ? "double"
                         : in_c                      ? "int64_t"
                                                     : "i64";
      list.push_back(fmt::format("{} {}{}", type, in_c ? "" : "%", name_of(buffer)));
    }
    list.emplace_back(in_c ? "void* scratch, void* stream" : "ptr %scratch, ptr %stream");
    return fmt::to_string(fmt::join(list, ", "));
  }

  std::string signature() const {
    return fmt::format("int {}({})", function_name(), parameters(/*in_c=*/true));
  }

  /// The ranges of the numbers, in which a boolean is 0 or 1.
  std::vector<std::pair<int, ir::NumberRange>> ranges() const {
    std::vector<std::pair<int, ir::NumberRange>> all = plan_.ranges;
    for (int i = 0; i < plan_.argument_count; ++i) {
      if (plan_.operands[i].is_number && plan_.operands[i].spec.dtype == boolean)
        all.push_back({i, {0, 1, ""}});
    }
    return all;
  }

  std::string describe(int buffer) const {
    const Operand& operand = plan_.operands[buffer];
    std::string text = operand.is_number ? "a number"
                                         : fmt::format("{}, strides [{}]",
                                                       ir::describe(operand.spec.dtype, operand.spec.shape),
                                                       fmt::join(operand.spec.strides, ","));
    for (const auto& [argument, range] : ranges()) {
      if (argument == buffer) text += fmt::format(" from {} to {}", range.low, range.high);
    }
    if (operand.misalignment != 0)
      text += fmt::format(", {} bytes past a multiple of 16", operand.misalignment);
    if (!operand.same_as.empty()) text += "; it is " + operand.same_as;
    if (operand.is_view) return text + ", and so no parameter";
    return used_.contains(buffer) ? text : text + "; it is not used";
  }

  std::string header() const {
    std::string operands, macro = function_name();
    for (int buffer = 0; buffer < operand_count(); ++buffer)
      operands += fmt::format(" *   {}: {}\n", name_of(buffer), describe(buffer));
    std::ranges::transform(macro, macro.begin(),
                           [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
    const bool is_cuda = plan_.target.is_cuda();
    return fmt::format(
        kHeader, fmt::arg("name", name_), fmt::arg("macro", macro),
        fmt::arg("target", runtime::name_of(plan_.target)),
        fmt::arg("how_to_build",
                 is_cuda ? fmt::format("nvcc -arch=sm_{} --fmad=false {}.cu main.c", plan_.target.sm, name_)
                         : fmt::format("cc main.c {}.o -lm", name_)),
        fmt::arg("scratch_bytes", plan_.scratch_block_bytes), fmt::arg("operands", operands),
        fmt::arg("stream", is_cuda ? "a cudaStream_t of the current device, on which the work is queued."
                                   : "it is not used. The work is done on the calling thread."),
        fmt::arg("other_results", is_cuda ? " Returns -2 if nvcc was not given\n * --fmad=false, or else the "
                                            "cudaError_t of a launch that failed."
                                          : ""),
        fmt::arg("signature", signature()));
  }

  std::string cuda_file() const {
    std::string kernels, checks, launches;
    for (size_t i = 0; i < kernels_.size(); ++i) {
      // Without C linkage, kernels of one name can stand side by side.
      constexpr std::string_view kLinkage = R"(extern "C" __global__)";
      std::string source = kernels_[i]->source;
      source.replace(source.rfind(kLinkage), kLinkage.size(), "__global__");
      kernels += fmt::format("namespace kernel{0} {{\n\n{1}\n}}  // namespace kernel{0}\n", i, source);
    }
    for (const auto& [pointer, misalignment] : alignments())
      checks +=
          fmt::format("  if (slot_of({}) % {} != {}) return -1;\n", pointer, kMaxAlignment, misalignment);
    for (const auto& [argument, range] : ranges()) {
      checks += fmt::format("  if (!({0} >= {1:#} && {0} <= {2:#})) return -1;\n", name_of(argument),
                            std::max(range.low, -DBL_MAX), std::min(range.high, DBL_MAX));
    }
    for (const Launch& launch : plan_.launches) {
      if (launch.blocks == 0) continue;
      std::vector<std::string> slots;
      for (const Parameter& parameter : launch.parameters) {
        if (parameter.kind == Parameter::Kind::fixed) {
          slots.push_back(parameter.value == INT64_MIN ? "INT64_MIN" : fmt::to_string(parameter.value));
        } else {
          const int64_t offset = offset_of(parameter);
          slots.push_back(fmt::format("slot_of({}){}", name_of(parameter.index),
                                      offset ? fmt::format(" + {}", offset) : ""));
        }
      }
      launches += fmt::format(
          "  if (cudaError_t error = launch(kernel{}::{}, {}, {}, {}, {}, stream,\n      {{{}}})) return "
          "error;\n",
          number_of(launch), launch.name, launch.blocks, launch.threads, launch.shared_bytes,
          launch.cooperative, fmt::join(slots, ", "));
    }
    return fmt::format(kCudaFile, fmt::arg("name", name_), fmt::arg("sm", plan_.target.sm),
                       fmt::arg("kernels", kernels), fmt::arg("signature", signature()),
                       fmt::arg("checks", checks), fmt::arg("launches", launches));
  }

  std::string llvm_function() const {
    std::string body;
    int values = 0;
    auto define = [&](const std::string& expression) {
      body += fmt::format("  %v{} = {}\n", values, expression);
      return fmt::format("%v{}", values++);
    };
    auto require = [&](const std::string& condition) {
      const std::string holds = define(condition);
      body += fmt::format("  br i1 {0}, label %after{1}, label %refuse\nafter{1}:\n", holds, values);
    };
    auto bits_of = [&](int buffer) {
      if (plan_.scratch_offsets.contains(buffer) || !plan_.operands[buffer].is_number)
        return define(fmt::format("ptrtoint ptr %{} to i64", name_of(buffer)));
      return define(fmt::format("bitcast {} %{} to i64",
                                plan_.operands[buffer].spec.dtype == f64 ? "double" : "i64",
                                name_of(buffer)));
    };
    for (const auto& [pointer, misalignment] : alignments()) {
      const std::string address = define(fmt::format("ptrtoint ptr %{} to i64", pointer));
      require(fmt::format("icmp eq i64 {}, {}",
                          define(fmt::format("urem i64 {}, {}", address, kMaxAlignment)), misalignment));
    }
    for (const auto& [argument, range] : ranges()) {
      std::string number = "%" + name_of(argument);
      if (plan_.operands[argument].spec.dtype != f64)
        number = define(fmt::format("sitofp i64 {} to double", number));
      require(fmt::format("fcmp oge double {}, 0x{:016X}", number, std::bit_cast<uint64_t>(range.low)));
      require(fmt::format("fcmp ole double {}, 0x{:016X}", number, std::bit_cast<uint64_t>(range.high)));
    }
    body += kSetFloatMode;
    for (const Launch& launch : plan_.launches) {
      for (size_t i = 0; i < launch.parameters.size(); ++i) {
        const Parameter& parameter = launch.parameters[i];
        const std::string value =
            parameter.kind == Parameter::Kind::fixed
                ? fmt::to_string(parameter.value)
                : define(fmt::format("add i64 {}, {}", bits_of(parameter.index), offset_of(parameter)));
        const std::string slot = define(fmt::format("getelementptr i64, ptr %slots, i64 {}", i));
        body += fmt::format("  store i64 {}, ptr {}\n", value, slot);
      }
      body +=
          fmt::format("  call void @kernel{}(ptr %slots, i64 0, i64 {})\n", number_of(launch), launch.blocks);
    }
    std::string declarations = kFloatModeDeclarations;
    for (size_t i = 0; i < kernels_.size(); ++i)
      declarations += fmt::format("declare void @kernel{}(ptr, i64, i64)\n", i);
    return fmt::format(R"({}define i32 @{}({}) nounwind "probe-stack"="inline-asm" {{
  %slots = alloca i64, i64 {}
  %callers_mode = alloca i32
  %mode = alloca i32
{}{}  ret i32 0
refuse:
  ret i32 -1
}}
)",
                       declarations, function_name(), parameters(/*in_c=*/false), kMaxParameters, body,
                       kRestoreFloatMode);
  }

  const Plan::Impl& plan_;
  std::string name_;
  std::vector<const Launch*> kernels_;  ///< One launch of each.
  std::set<int> used_;                  ///< The buffers and numbers that they take.
};

}  // namespace

void Plan::export_to(const std::string& directory) const {
  runtime::write_files("export", directory, Exporter(*impl_).files());
}

}  // namespace fusewright
