#pragma once

// What the benchmarks that need a GPU share: checked calls, and raw CUDA for the baselines.

#include "race.hpp"
#include "report.hpp"

#include <culvert/culvert.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

namespace cu = culvert;

namespace bench {

/// @name Each gives the value, or throws with the caller's line.
/// @{
template <class T>
T must(cu::Result<T>&& result) {
  return std::move(result).value();
}
inline void must(cudaError_t status, cu::Location where = cu::Location::current()) {
  if (status != cudaSuccess) must(cu::check(status, "a raw runtime call", where));
}
inline void must(CUresult status, cu::Location where = cu::Location::current()) {
  if (status != CUDA_SUCCESS) {
    must(cu::check(static_cast<cudaError_t>(status), "a raw driver call", where));
  }
}
/// @}

/// Starts CUDA on device 0, and describes it.
inline std::string open_gpu() {
  const std::string name = must(cu::Device{0}.name());
  must(cudaSetDevice(0));
  int driver = 0;
  must(cudaDriverGetVersion(&driver));
  const auto dotted = [](int version) {
    return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  };
  return name + ", CUDA " + dotted(CUDART_VERSION) + ", driver for " + dotted(driver);
}

/// Owns a raw handle, which `make(Handle*)` creates.
template <class Handle, auto Destroy>
class Raw {
 public:
  template <std::invocable<Handle*> Make>
  explicit Raw(Make&& make, cu::Location where = cu::Location::current()) {
    must(make(&handle_), where);
  }
  Raw(const Raw&) = delete;
  Raw& operator=(const Raw&) = delete;
  ~Raw() {
    if (const auto destroyed = cu::check(Destroy(handle_)); !destroyed) {
      Report::note(destroyed.error().message());
    }
  }

  [[nodiscard]] Handle get() const { return handle_; }

 private:
  Handle handle_{};
};

using RawGraph = Raw<cudaGraph_t, cudaGraphDestroy>;

struct RawStream : Raw<cudaStream_t, cudaStreamDestroy> {
  RawStream()
      : Raw([](cudaStream_t* out) {
          return cudaStreamCreateWithFlags(out, cudaStreamNonBlocking);
        }) {}
};

struct RawExec : Raw<cudaGraphExec_t, cudaGraphExecDestroy> {
  explicit RawExec(const RawGraph& graph)
      : Raw([&](cudaGraphExec_t* out) { return cudaGraphInstantiate(out, graph.get(), 0); }) {}
};

template <class Body>
RawGraph raw_capture(cudaStream_t stream, Body&& body) {
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  body();
  return RawGraph{[&](cudaGraph_t* out) { return cudaStreamEndCapture(stream, out); }};
}

/// A driver function, found without linking the driver. `Pointer` is its type at `version`.
template <class Pointer>
Pointer driver_function(const char* name, unsigned version) {
  void* address = nullptr;
  must(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableLegacyStream, nullptr));
  require(address != nullptr, std::string{"the driver has no "} + name);
  return reinterpret_cast<Pointer>(address);
}

/// Waits for a baseline's stream. Its `<<<>>>` launches are checked here, all at once, so that
/// checking does not slow them down.
inline void finish(cudaStream_t stream, cu::Location where = cu::Location::current()) {
  must(cudaStreamSynchronize(stream), where);
  must(cudaGetLastError(), where);
}
inline void finish(const cu::StreamRef& stream, cu::Location where = cu::Location::current()) {
  must(stream.synchronize(where));
}

/// The three ways in which Culvert can be given a stream, which differ in what a call must check.
struct Streams {
  RawStream raw;
  cu::Stream owned = must(cu::Stream::create());
  cu::Stream exposed = must(cu::Stream::create());  ///< Raw code may capture it at any time.
  cudaStream_t exposed_handle = exposed.native();
  cu::StreamRef borrowed{raw.get()};
};

}  // namespace bench
