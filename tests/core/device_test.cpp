#include "support/fresh_thread.hpp"
#include "support/kernels.hpp"

#include <culvert/kernel/launch.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>

using namespace testing;

TEST_CASE("Device::count agrees with the runtime, with or without a GPU", "[device]") {
  int raw = 0;
  const cu::Result<void> status = cu::check(cudaGetDeviceCount(&raw));
  if (status) {
    CHECK(must(cu::Device::count()) == raw);
  } else {
    must_fail(cu::Device::count(), status.error().code());
    must_fail(cu::Stream::create(), status.error().code());
  }
}

TEST_CASE("versions decode and compare", "[device]") {
  CHECK(cu::detail::decode_version(12080) == cu::VersionNumber{12, 8});
  CHECK(cu::VersionNumber{12, 8} < cu::VersionNumber{13, 0});
  CHECK(cu::VersionNumber{8, 10} > cu::VersionNumber{8, 9});
}

TEST_CASE("a Device answers as the runtime does", "[device][gpu]") {
  require_gpu();
  const cu::Device device = must(cu::Device::current());
  cudaDeviceProp raw{};
  must(cu::check(cudaGetDeviceProperties(&raw, device.native())));
  CHECK(must(device.name()) == static_cast<const char*>(raw.name));
  CHECK(must(device.compute_capability()) == cu::VersionNumber{raw.major, raw.minor});
  CHECK(must(device.attribute(cudaDevAttrL2CacheSize)) == raw.l2CacheSize);

  const cu::DeviceLimits limits = must(device.limits());
  const auto extent = [](const int (&axes)[3]) { return cu::Extent{axes[0], axes[1], axes[2]}; };
  CHECK(cu::Extent{limits.max_grid} == extent(raw.maxGridSize));
  CHECK(cu::Extent{limits.max_block} == extent(raw.maxThreadsDim));
  CHECK(limits.max_threads_per_block == raw.maxThreadsPerBlock);
  CHECK(limits.max_threads_per_multiprocessor == raw.maxThreadsPerMultiProcessor);
  CHECK(limits.max_registers_per_block == raw.regsPerBlock);
  CHECK(limits.multiprocessors == raw.multiProcessorCount);
  CHECK(limits.warp_size == raw.warpSize);
  CHECK(limits.shared_memory_per_block == raw.sharedMemPerBlock);
  CHECK(limits.max_shared_memory_per_block == raw.sharedMemPerBlockOptin);
  CHECK(limits.shared_memory_per_multiprocessor == raw.sharedMemPerMultiprocessor);

  const cu::MemoryInfo memory = must(device.memory());
  CHECK(memory.total == raw.totalGlobalMem);
  CHECK((memory.free > 0 && memory.free < memory.total));

  cu::PriorityRange range;
  must(cu::check(cudaDeviceGetStreamPriorityRange(&range.lowest, &range.highest)));
  CHECK(must(device.priority_range()).lowest == range.lowest);
  CHECK(must(device.priority_range()).highest == range.highest);

  CHECK(must(cu::runtime_version()).major == CUDART_VERSION / 1000);
  CHECK(must(cu::driver_version()).major >= must(cu::runtime_version()).major);
}

TEST_CASE("a device or an attribute that does not exist is named", "[device][gpu]") {
  require_gpu();
  const std::string count = std::to_string(must(cu::Device::count()));
  for (const cu::Device device : {cu::Device{-1}, cu::Device{must(cu::Device::count())}}) {
    const std::string words =
        "no device " + std::to_string(device.native()) + ": this process sees " + count;
    must_fail(device.make_current(), cudaErrorInvalidDevice, {words});
    must_fail(device.synchronize(), cudaErrorInvalidDevice, {words});
    must_fail(device.limits(), cudaErrorInvalidDevice, {words});
    must_fail(device.memory(), cudaErrorInvalidDevice, {words});
    must_fail(cu::DeviceGuard::enter(device), cudaErrorInvalidDevice, {words});
    must_fail(cu::Stream::create({.device = device}), cudaErrorInvalidDevice, {words});
    must_fail(cu::Event::create({.device = device}), cudaErrorInvalidDevice, {words});
  }
  must_fail(cu::Device{0}.attribute(static_cast<cudaDeviceAttr>(255)), cudaErrorInvalidValue,
            {"attribute 255"});
}

TEST_CASE("Device::synchronize waits for non-blocking streams", "[device][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto buffer = must(cu::Buffer<int>::zeros(stream, 1 << 18));
  must(cu::launch(stream, {1, 1}, add_to, buffer.size(), 1, buffer));
  must(must(stream.device()).synchronize());
  CHECK(must(stream.is_complete()));
}

TEST_CASE("make_current lasts, and a DeviceGuard restores even a null context", "[device][gpu]") {
  require_gpu();
  const cu::Device device = must(cu::Device::current());
  CUcontext guarded = nullptr;
  on_fresh_thread([&]() -> cu::Result<void> {
    CULVERT_ASSIGN(auto guard, cu::DeviceGuard::enter(device));
    const cu::DeviceGuard moved = std::move(guard);
    guarded = current_context();
    return {};
  });
  CUcontext lasting = nullptr;
  std::thread{[&] { lasting = device.make_current() ? current_context() : nullptr; }}.join();
  CHECK(guarded != nullptr);
  CHECK(lasting == guarded);
}

TEST_CASE("a thread that never called CUDA can ask a Device anything", "[device][gpu]") {
  require_gpu();
  on_fresh_thread([]() -> cu::Result<void> {
    CULVERT_ASSIGN(const cu::Device device, cu::Device::current());
    CULVERT_TRY(device.name());
    CULVERT_TRY(device.limits());
    CULVERT_TRY(device.memory());
    CULVERT_TRY(device.priority_range());
    return device.synchronize();
  });
}

TEST_CASE("a thread that never called CUDA can make, use and drop objects", "[device][gpu]") {
  require_gpu();
  auto owned = must(cu::Stream::create());
  const auto lender = must(cu::Stream::create());
  const auto count_on = [](const cu::StreamRef& stream) {
    int value = 0;
    on_fresh_thread([&]() -> cu::Result<void> {
      CULVERT_ASSIGN(const auto other, cu::Stream::create());
      CULVERT_ASSIGN(const auto event, cu::Event::create());
      CULVERT_ASSIGN(auto buffer, cu::Buffer<int>::from(stream, {40}));
      CULVERT_TRY(cu::launch(stream, {1, 1}, add_to, 1, 2, buffer));
      CULVERT_TRY(event.record(stream));
      CULVERT_TRY(other.wait(event));
      CULVERT_TRY(event.synchronize());
      CULVERT_ASSIGN(value, cu::read_element(other, buffer));
      return stream.synchronize();
    });
    return value;
  };
  CHECK(count_on(owned) == 42);
  CHECK(count_on(lender.native()) == 42);
  CHECK(count_on(cu::StreamRef::legacy()) == 42);
  CHECK(count_on(cu::StreamRef::per_thread()) == 42);

  const HandlerLog log;
  auto buffer = must(cu::Buffer<int>::zeros(owned, 4));
  on_fresh_thread([&] {
    buffer = {};
    owned = {};
    return cu::collect();
  });
  CHECK(HandlerLog::messages().empty());
}

TEST_CASE("objects work whichever device is current", "[device][gpu][multi_gpu]") {
  require_gpu();
  if (must(cu::Device::count()) < 2) SKIP("needs two GPUs");
  const auto guard = must(cu::DeviceGuard::enter(cu::Device{0}));
  const auto stream = must(cu::Stream::create({.device = cu::Device{1}}));
  auto buffer = must(cu::Buffer<int>::zeros(stream, 1));
  must(cu::launch(stream, {1, 1}, add_to, 1, 3, buffer));
  CHECK(must(cu::read_element(stream, buffer)) == 3);
  CHECK(must(buffer.device()) == cu::Device{1});
  CHECK(must(cu::Device::current()) == cu::Device{0});
  must_fail(must(cu::Event::create()).record(stream), cudaErrorInvalidResourceHandle,
            {"device 0", "device 1"});
}
