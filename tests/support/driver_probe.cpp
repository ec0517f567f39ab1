#include "support/driver_probe.hpp"

#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/stream/stream.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <set>

namespace testing {
namespace {

using cu::detail::Driver;

Driver real{};
Driver counting{};  // Notes handles, and calls `real`.

std::mutex mutex;
std::map<const void*, const char*> live;
std::set<CUstream> filling_a_graph;

std::atomic<long> countdown{0};
std::atomic<CUresult> injected{CUDA_SUCCESS};
std::atomic<const char*> failed{""};

template <auto Function>
const char* name_of = "";

const void* key(const void* handle) { return handle; }
const void* key(CUdeviceptr address) { return cu::detail::to_pointer(address); }

template <auto Function, class Handle, class... Args>
CUresult CUDAAPI create(Handle* handle, Args... args) noexcept {
  const CUresult status = (real.*Function)(handle, args...);
  const std::scoped_lock lock{mutex};
  if (status == CUDA_SUCCESS) live[key(*handle)] = name_of<Function>;
  return status;
}

/// Forgets the handle first: once it is destroyed, another thread may be given the same value.
template <auto Function, class Handle, class... Args>
CUresult CUDAAPI destroy(Handle handle, Args... args) noexcept {
  std::unique_lock lock{mutex};
  auto entry = live.extract(key(handle));
  lock.unlock();
  const CUresult status = (real.*Function)(handle, args...);
  lock.lock();
  if (status != CUDA_SUCCESS) live.insert(std::move(entry));
  return status;
}

template <class... Args>
CUresult CUDAAPI begin_capture_to_graph(CUstream stream, Args... args) noexcept {
  const CUresult status = real.StreamBeginCaptureToGraph(stream, args...);
  const std::scoped_lock lock{mutex};
  if (status == CUDA_SUCCESS) filling_a_graph.insert(stream);
  return status;
}

CUresult CUDAAPI end_capture(CUstream stream, CUgraph* graph) noexcept {
  const CUresult status = real.StreamEndCapture(stream, graph);
  const std::scoped_lock lock{mutex};
  const bool is_new = filling_a_graph.erase(stream) == 0;
  if (status == CUDA_SUCCESS && is_new) live[*graph] = "StreamEndCapture";
  return status;
}

template <auto Function, class... Args>
CUresult CUDAAPI may_fail(Args... args) noexcept {
  if (countdown > 0 && countdown.fetch_sub(1) == 1) {
    failed = name_of<Function>;
    return injected;
  }
  return (counting.*Function)(args...);
}

template <auto... Functions>
void count_as_creating() {
  ((counting.*Functions = create<Functions>), ...);
}

template <auto... Functions>
void never_fail(Driver& table) {
  ((table.*Functions = counting.*Functions), ...);
}

template <auto... Functions>
void count_as_destroying(Driver& table) {
  ((counting.*Functions = destroy<Functions>), ...);
  never_fail<Functions...>(table);
}

/// Makes what lasts as long as the process: the built-in pools, the private stream, and the
/// kernels of any checks.
void warm_up() {
  const auto stream = must(cu::Stream::create());
  must(cu::Buffer<int>::uninitialized(stream, 1));
  must(cu::launch(stream, {1, 1}, do_nothing));
  must(stream.synchronize());
  must(cu::PinnedBuffer<int>::uninitialized(1));
}

}  // namespace

DriverProbe::DriverProbe() {
  warm_up();
  must(cu::collect());
  Driver& table = cu::detail::driver();
  counting = real = table;
  live.clear();

#define CULVERT_WRAP(name, version) \
  name_of<&Driver::name> = #name;   \
  table.name = may_fail<&Driver::name>;
  CULVERT_DETAIL_DRIVER_FUNCTIONS(CULVERT_WRAP)
#undef CULVERT_WRAP

  count_as_creating<&Driver::StreamCreateWithPriority, &Driver::EventCreate, &Driver::MemAlloc,
                    &Driver::MemAllocManaged, &Driver::MemHostAlloc, &Driver::MemPoolCreate,
                    &Driver::MemAllocFromPoolAsync, &Driver::ModuleLoadDataEx, &Driver::GraphCreate,
                    &Driver::GraphClone, &Driver::GraphInstantiateWithFlags>();
  count_as_destroying<&Driver::StreamDestroy, &Driver::EventDestroy, &Driver::MemFree,
                      &Driver::MemFreeHost, &Driver::MemFreeAsync, &Driver::MemPoolDestroy,
                      &Driver::ModuleUnload, &Driver::GraphDestroy, &Driver::GraphExecDestroy>(
      table);
  count_as_creating<&Driver::MemAddressReserve, &Driver::MemCreate, &Driver::Array3DCreate,
                    &Driver::MipmappedArrayCreate, &Driver::TexObjectCreate,
                    &Driver::SurfObjectCreate>();
  count_as_destroying<&Driver::MemAddressFree, &Driver::MemRelease, &Driver::ArrayDestroy,
                      &Driver::MipmappedArrayDestroy, &Driver::TexObjectDestroy,
                      &Driver::SurfObjectDestroy>(table);
  count_as_creating<&Driver::MemPoolImportFromShareableHandle, &Driver::MemPoolImportPointer>();
  never_fail<&Driver::MemUnmap>(table);
  counting.StreamBeginCaptureToGraph = begin_capture_to_graph;
  counting.StreamEndCapture = end_capture;
  // A failure of CtxGetId is how the driver says that a context is gone.
  never_fail<&Driver::StreamEndCapture, &Driver::UserObjectRelease, &Driver::CtxSetCurrent,
             &Driver::ThreadExchangeStreamCaptureMode, &Driver::CtxGetId>(table);
}

DriverProbe::~DriverProbe() {
  countdown = 0;
  cu::detail::driver() = real;
}

std::size_t DriverProbe::live_handles() const {
  const std::scoped_lock lock{mutex};
  return live.size();
}

std::string DriverProbe::describe_live() const {
  const std::scoped_lock lock{mutex};
  std::map<std::string, int> counts;
  for (const auto& entry : live) ++counts[entry.second];
  std::string words;
  for (const auto& [maker, count] : counts) {
    words += (words.empty() ? "" : ", ") + std::to_string(count) + " from " + maker;
  }
  return words;
}

void DriverProbe::fail_call(long n, CUresult status) {
  failed = "";
  injected = status;
  countdown = n;
}

std::string DriverProbe::stop_failing() {
  countdown = 0;
  return failed.load();
}

void destroy_spare_pools() { cu::detail::process_part<cu::detail::SparePools>().shrink_to(0); }

}  // namespace testing
