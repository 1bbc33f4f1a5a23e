// Lives inside a CUDA program: a fused bias and GELU runs between two cuBLAS products, on the program's own
// memory and stream, and then all three are replayed as one CUDA graph.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <fusewright/fusewright.h>

#include <cmath>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace fw = fusewright;

namespace {

constexpr int kRows = 64, kWidth = 96, kHidden = 256;
constexpr int kSkipped = 77;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

/// Row-major, with a copy on each side.
struct Matrix {
  int rows, columns;
  std::vector<float> host = std::vector<float>(size_t{1} * rows * columns);
  std::shared_ptr<float> device = [this] {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes()));
    return std::shared_ptr<float>(static_cast<float*>(memory), cudaFree);
  }();

  size_t bytes() const { return host.size() * sizeof(float); }
  fw::Tensor view() const {
    return fw::view(device.get(), {rows, columns}, {columns, 1}, fw::f32, fw::cuda(0));
  }

  void randomize(cudaStream_t stream) {
    host = fw::randn({rows, columns}).to_vector<float>();
    check(cudaMemcpyAsync(device.get(), host.data(), bytes(), cudaMemcpyHostToDevice, stream));
  }
};

/// `c = a b`. cuBLAS is column-major, so it is asked for the transpose.
void multiply(cublasHandle_t blas, const Matrix& a, const Matrix& b, const Matrix& c) {
  const float one = 1, zero = 0;
  check(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, c.columns, c.rows, a.columns, &one, b.device.get(),
                    b.columns, a.device.get(), a.columns, &zero, c.device.get(), c.columns));
}

/// How far `y` is from `gelu(x up + bias) down` as the host works it out, relative to the size of that.
double error_of(const Matrix& y, const Matrix& x, const Matrix& up, const Matrix& bias, const Matrix& down) {
  double squared_error = 0, squared_size = 0;
  for (int row = 0; row < kRows; ++row) {
    std::vector<double> expected(kWidth);
    for (int k = 0; k < kHidden; ++k) {
      double h = bias.host[k];
      for (int i = 0; i < kWidth; ++i) h += double{x.host[row * kWidth + i]} * up.host[i * kHidden + k];
      double activated = h / 2 * std::erfc(-h / std::sqrt(2.0));
      for (int i = 0; i < kWidth; ++i) expected[i] += activated * down.host[k * kWidth + i];
    }
    for (int i = 0; i < kWidth; ++i) {
      squared_error += std::pow(y.host[row * kWidth + i] - expected[i], 2);
      squared_size += std::pow(expected[i], 2);
    }
  }
  return std::sqrt(squared_error / squared_size);
}

}  // namespace

int main() try {
  if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::cout << "Skipped: there is no GPU\n";
    return kSkipped;
  }
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas));
  check(cublasSetStream(blas, stream));

  Matrix x{kRows, kWidth}, up{kWidth, kHidden}, bias{1, kHidden}, down{kHidden, kWidth};
  Matrix hidden{kRows, kHidden}, y{kRows, kWidth};
  for (Matrix* weights : {&up, &bias, &down}) weights->randomize(stream);

  auto activate = fw::jit([](fw::Value h, fw::Value b) { return fw::gelu(h + b); });
  auto layer = [&] {
    multiply(blas, x, up, hidden);
    fw::StreamGuard guard(stream);
    activate.into(hidden.view(), hidden.view(), bias.view());
    multiply(blas, hidden, down, y);
  };

  auto try_new_input = [&](const char* how, const auto& run) {
    x.randomize(stream);
    run();
    check(cudaMemcpyAsync(y.host.data(), y.device.get(), y.bytes(), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    double error = error_of(y, x, up, bias, down);
    std::cout << how << ": relative error " << error << '\n';
    if (!(error < 1e-5)) throw std::runtime_error("the result is wrong");
  };
  try_new_input("called directly", layer);

  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  layer();
  check(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiate(&replay, graph, 0));
  for (int i = 0; i < 3; ++i) try_new_input("replayed", [&] { check(cudaGraphLaunch(replay, stream)); });

  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cublasDestroy(blas));
  check(cudaStreamDestroy(stream));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
