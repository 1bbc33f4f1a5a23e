// Holds our declarations of the driver and NVRTC against NVIDIA's headers.

#include <gtest/gtest.h>

#include <type_traits>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
// This makes the header declare every version of each function under its own symbol.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <nvrtc.h>
#include <cstring>

namespace fusewright::runtime::gpu {
namespace {

template <class T>
struct Is {
  using type = T;
};

/// NVIDIA's type for one of ours.
template <class T>
struct Theirs : Is<T> {};
template <class T>
struct Theirs<T*> : Is<typename Theirs<T>::type*> {};
template <class T>
struct Theirs<const T> : Is<const typename Theirs<T>::type> {};
template <class Returned, class... Parameters>
struct Theirs<Returned(Parameters...)>
    : Is<typename Theirs<Returned>::type(typename Theirs<Parameters>::type...)> {};

#define STANDS_FOR(ours, theirs)                 \
  static_assert(sizeof(ours) == sizeof(theirs)); \
  template <>                                    \
  struct Theirs<ours> : Is<theirs> {}
STANDS_FOR(Result, CUresult);
STANDS_FOR(Attribute, CUdevice_attribute);
STANDS_FOR(CaptureMode, CUstreamCaptureMode);
STANDS_FOR(CaptureStatus, CUstreamCaptureStatus);
STANDS_FOR(PoolAttribute, CUmemPool_attribute);
STANDS_FOR(PoolProperties, CUmemPoolProps);
STANDS_FOR(LaunchConfig, CUlaunchConfig);
STANDS_FOR(FunctionAttribute, CUfunction_attribute);
STANDS_FOR(NvrtcResult, nvrtcResult);

TEST(Declarations, SignaturesMatchTheHeaders){
#define EXPECT_SIGNATURE(name, symbol, Returned, ...) \
  EXPECT_TRUE((std::is_same_v<Theirs<Returned(__VA_ARGS__)>::type, decltype(::symbol)>)) << #symbol;
#define EXPECT_DRIVER_SIGNATURE(name, symbol, ...) EXPECT_SIGNATURE(name, symbol, Result, __VA_ARGS__)
    FUSEWRIGHT_DRIVER_FUNCTIONS(EXPECT_DRIVER_SIGNATURE) FUSEWRIGHT_NVRTC_FUNCTIONS(EXPECT_SIGNATURE)}

TEST(Declarations, ConstantsMatchTheHeaders) {
  auto expect_same = [](auto ours, int theirs) { EXPECT_EQ(static_cast<int>(ours), theirs); };
  expect_same(Result::success, CUDA_SUCCESS);
  expect_same(Result::invalid_value, CUDA_ERROR_INVALID_VALUE);
  expect_same(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
  expect_same(Result::no_device, CUDA_ERROR_NO_DEVICE);
  expect_same(Result::invalid_device, CUDA_ERROR_INVALID_DEVICE);
  expect_same(Result::invalid_image, CUDA_ERROR_INVALID_IMAGE);
  expect_same(Result::invalid_context, CUDA_ERROR_INVALID_CONTEXT);
  expect_same(Result::invalid_handle, CUDA_ERROR_INVALID_HANDLE);
  expect_same(Result::not_found, CUDA_ERROR_NOT_FOUND);
  expect_same(Result::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS);
  expect_same(Result::launch_timeout, CUDA_ERROR_LAUNCH_TIMEOUT);
  expect_same(Result::ecc_uncorrectable, CUDA_ERROR_ECC_UNCORRECTABLE);
  expect_same(Result::context_is_destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  expect_same(Result::failed_assert, CUDA_ERROR_ASSERT);
  expect_same(Result::hardware_stack_error, CUDA_ERROR_HARDWARE_STACK_ERROR);
  expect_same(Result::misaligned_address, CUDA_ERROR_MISALIGNED_ADDRESS);
  expect_same(Result::launch_failed, CUDA_ERROR_LAUNCH_FAILED);
  expect_same(Result::capture_unsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  expect_same(Result::capture_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  expect_same(Result::capture_implicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  expect_same(Attribute::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  expect_same(Attribute::l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  expect_same(Attribute::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  expect_same(Attribute::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  expect_same(Attribute::clusters, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  expect_same(Attribute::memory_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
  expect_same(Attribute::cooperative_launch, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
  expect_same(Attribute::most_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
#if CUDA_VERSION >= 12030
  expect_same(Attribute::shared_by_mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
#endif
  expect_same(FunctionAttribute::most_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  expect_same(CaptureMode::global, CU_STREAM_CAPTURE_MODE_GLOBAL);
  expect_same(CaptureMode::thread_only, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  expect_same(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  expect_same(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE);
  expect_same(CaptureStatus::active, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  expect_same(CaptureStatus::invalidated, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  expect_same(PoolAttribute::release_threshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
  expect_same(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
  expect_same(kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
  expect_same(kUserObjectNoDestructorSync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  expect_same(kUserObjectMove, CU_GRAPH_USER_OBJECT_MOVE);
  expect_same(NvrtcResult::success, NVRTC_SUCCESS);
  expect_same(NvrtcResult::invalid_option, NVRTC_ERROR_INVALID_OPTION);
  expect_same(NvrtcResult::compilation, NVRTC_ERROR_COMPILATION);
}

TEST(Declarations, AnEarlyStartHasTheHeadersLayout) {
  const EarlyStart ours;
  CUlaunchAttribute theirs;
  static_assert(sizeof theirs == sizeof ours);
  std::memcpy(&theirs, &ours, sizeof theirs);
  EXPECT_EQ(theirs.id, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EXPECT_EQ(theirs.value.programmaticStreamSerializationAllowed, 1);
}

TEST(Declarations, PoolPropertiesHaveTheHeadersLayout) {
  auto theirs = __builtin_bit_cast(CUmemPoolProps, PoolProperties{.device = 7});
  EXPECT_EQ(theirs.allocType, CU_MEM_ALLOCATION_TYPE_PINNED);
  EXPECT_EQ(theirs.handleTypes, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_EQ(theirs.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EXPECT_EQ(theirs.location.id, 7);
}

}  // namespace
}  // namespace fusewright::runtime::gpu

#else

TEST(Declarations, MatchTheHeaders) { GTEST_SKIP() << "cuda.h and nvrtc.h are not installed"; }

#endif
