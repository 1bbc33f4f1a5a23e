#pragma once

// What the model needs besides Fusewright: f32 matrix products, and a way to repeat a step.

#include <cblas.h>
#include <fusewright/fusewright.h>
#ifdef DECODE_WITH_CUDA
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#endif

#include <functional>
#include <memory>

namespace decode {

namespace fw = fusewright;

class Engine {
 public:
  virtual ~Engine() = default;

  virtual fw::Device device() const = 0;
  /// y = w x, for a row-major matrix w.
  virtual void linear(const fw::Tensor& y, const fw::Tensor& w, const fw::Tensor& x) const = 0;
  /// c[i] = a[i] b[i], or a[i] times the transpose of b[i], for row-major tensors of rank 3.
  virtual void batched(const fw::Tensor& c, const fw::Tensor& a, const fw::Tensor& b,
                       bool transpose) const = 0;
  /// Returns once all is done. The step must do the same calls on the same memory each time.
  virtual void repeat(int64_t count, const std::function<void()>& step) const = 0;

 protected:
  static float* floats(const fw::Tensor& tensor) { return static_cast<float*>(tensor.data()); }
  static int extent(const fw::Tensor& tensor, int axis) { return static_cast<int>(tensor.shape()[axis]); }
};

class BlasEngine final : public Engine {
 public:
  fw::Device device() const override { return fw::cpu; }

  void linear(const fw::Tensor& y, const fw::Tensor& w, const fw::Tensor& x) const override {
    cblas_sgemv(CblasRowMajor, CblasNoTrans, extent(w, 0), extent(w, 1), 1, floats(w), extent(w, 1),
                floats(x), 1, 0, floats(y), 1);
  }

  void batched(const fw::Tensor& c, const fw::Tensor& a, const fw::Tensor& b, bool transpose) const override {
    for (int i = 0; i < extent(c, 0); ++i) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, transpose ? CblasTrans : CblasNoTrans, extent(c, 1),
                  extent(c, 2), extent(a, 2), 1, floats(a.select(0, i)), extent(a, 2), floats(b.select(0, i)),
                  extent(b, 2), 0, floats(c.select(0, i)), extent(c, 2));
    }
  }

  void repeat(int64_t count, const std::function<void()>& step) const override {
    for (int64_t i = 0; i < count; ++i) step();
  }
};

#ifdef DECODE_WITH_CUDA
/// While it lives, our calls and cuBLAS's go to one stream. cuBLAS is column-major, so it is asked for the
/// transpose of each product.
class CublasEngine final : public Engine {
 public:
  CublasEngine() { check(cublasSetStream(blas_.get(), stream_.get())); }

  fw::Device device() const override { return fw::cuda(0); }

  void linear(const fw::Tensor& y, const fw::Tensor& w, const fw::Tensor& x) const override {
    check(cublasSgemv(blas_.get(), CUBLAS_OP_T, extent(w, 1), extent(w, 0), &kOne, floats(w), extent(w, 1),
                      floats(x), 1, &kZero, floats(y), 1));
  }

  void batched(const fw::Tensor& c, const fw::Tensor& a, const fw::Tensor& b, bool transpose) const override {
    check(cublasSgemmStridedBatched(blas_.get(), transpose ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N,
                                    extent(c, 2), extent(c, 1), extent(a, 2), &kOne, floats(b), extent(b, 2),
                                    b.strides()[0], floats(a), extent(a, 2), a.strides()[0], &kZero,
                                    floats(c), extent(c, 2), c.strides()[0], extent(c, 0)));
  }

  /// The step becomes one CUDA graph, so the host's part in a token is a single launch.
  void repeat(int64_t count, const std::function<void()>& step) const override {
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
    step();
    const auto graph =
        owned(cudaGraphDestroy, [&](cudaGraph_t* made) { return cudaStreamEndCapture(stream_.get(), made); });
    const auto replay = owned(cudaGraphExecDestroy, [&](cudaGraphExec_t* made) {
      return cudaGraphInstantiate(made, graph.get(), 0);
    });
    for (int64_t i = 0; i < count; ++i) check(cudaGraphLaunch(replay.get(), stream_.get()));
    fw::synchronize();
  }

 private:
  static constexpr float kOne = 1, kZero = 0;

  static void check(cudaError_t error) {
    if (error != cudaSuccess) throw fw::Error("CUDA: {}", cudaGetErrorString(error));
  }
  static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw fw::Error("cuBLAS: {}", cublasGetStatusString(status));
  }

  template <class Status, class T, class Create>
  static std::shared_ptr<T> owned(Status (*destroy)(T*), Create create) {
    T* handle = nullptr;
    check(create(&handle));
    return {handle, destroy};
  }

  std::shared_ptr<CUstream_st> stream_ = owned(cudaStreamDestroy, cudaStreamCreate);
  std::shared_ptr<cublasContext> blas_ = owned(cublasDestroy, cublasCreate);
  fw::StreamGuard guard_{stream_.get()};
};
#endif

inline std::unique_ptr<Engine> make_engine() {
#ifdef DECODE_WITH_CUDA
  if (fw::default_device().is_cuda()) return std::make_unique<CublasEngine>();
#endif
  return std::make_unique<BlasEngine>();
}

}  // namespace decode
