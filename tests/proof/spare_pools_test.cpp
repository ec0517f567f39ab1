// Destroying a CUDA pool can crash another thread's synchronization, so Culvert keeps them.

#include "proof/scene.hpp"
#include "proof/shared_memory.hpp"
#include "simulator/simulator.hpp"

using namespace testing;

namespace {

/// Unlike `native()`, it leaves the pool fit for reuse.
CUmemoryPool handle_of(cu::PoolResource& pool) { return cu::detail::state_of(pool).pool->handle; }

std::size_t reserved_by(CUmemoryPool pool) {
  std::size_t used = 0;
  std::size_t reserved = 0;
  must(cu::check(cu::detail::read_pool(pool, used, reserved)));
  return reserved;
}

struct Pools {
  Pools() {
    must(cu::collect());
    destroy_spare_pools();
  }

  /// Leaves freed memory in it.
  void use(cu::PoolResource& pool) const {
    constexpr std::size_t bytes = 1 << 20;
    pool.deallocate(must(pool.allocate(bytes, raw.get())), bytes, raw.get());
    must(cu::StreamRef{raw.get()}.synchronize());
  }

  const DriverProbe probe = (require_gpu(), DriverProbe{});
  RawStream raw;
};

}  // namespace

TEST_CASE_METHOD(Pools, "a pool that is dropped gives its memory back, and serves the next",
                 "[pool]" CULVERT_DRIVER_TAG) {
  using enum cu::MemoryKind;
  const cu::MemoryKind kind = GENERATE(device, pinned);
  CAPTURE(kind);
  auto pool = must(cu::PoolResource::create({.kind = kind}));
  CUmemoryPool const first = handle_of(*pool);
  use(*pool);
  REQUIRE(reserved_by(first) != 0);
  pool.reset();
  must(cu::collect());
  REQUIRE(contains(probe.describe_live(), "from MemPoolCreate"));
  CHECK(reserved_by(first) == 0);

  CHECK(handle_of(*must(cu::PoolResource::create({.kind = kind == device ? pinned : device}))) !=
        first);
  pool = must(cu::PoolResource::create({.kind = kind}));
  CHECK(handle_of(*pool) == first);
  use(*pool);
  CHECK(reserved_by(first) != 0);  // The keep limit is the new one's.
}

TEST_CASE_METHOD(Pools, "a pool that the user may have changed is not reused, and few are kept",
                 "[pool]" CULVERT_DRIVER_TAG) {
  const bool grants = GENERATE(false, true);
  constexpr std::size_t most = cu::detail::SparePools::most;
  for (std::size_t i = 0; i < most + 5; ++i) {
    const auto pool = must(cu::PoolResource::create());
    if (grants) {
      must(pool->grant_access(pool->device()));
    } else {
      static_cast<void>(pool->native());
    }
  }
  CHECK(contains(probe.describe_live(), std::to_string(most) + " from MemPoolCreate"));
}

TEST_CASE_METHOD(Pools, "a pool that is dropped is no longer the device's current one",
                 "[pool]" CULVERT_DRIVER_TAG) {
  auto pool = must(cu::PoolResource::create());
  const int device = pool->device().native();
  const auto current = [&] {
    cudaMemPool_t handle = nullptr;
    must(cu::check(cudaDeviceGetMemPool(&handle, device)));
    return handle;
  };
  CUmemoryPool const usual = current();
  // Raw code can also find the handle from a pointer.
  must(cu::check(
      cudaDeviceSetMemPool(device, GENERATE(false, true) ? pool->native() : handle_of(*pool))));
  REQUIRE(current() != usual);
  pool.reset();
  must(cu::collect());
  CHECK(current() == usual);
}

TEST_CASE_METHOD(Pools, "kept pools give way when a new one is out of addresses",
                 "[pool]" CULVERT_DRIVER_TAG) {
  const bool when_created = GENERATE(false, true);
  static_cast<void>(must(cu::PoolResource::create())->native());
  REQUIRE(contains(probe.describe_live(), "1 from MemPoolCreate"));

  // A machine with addresses for one pool. The probe puts the driver's table back.
  static const DriverProbe* counter = nullptr;
  static cu::detail::Driver real{};
  counter = &probe;
  cu::detail::Driver& table = cu::detail::driver();
  real = table;
  table.MemAddressReserve = [](auto...) noexcept { return CUDA_ERROR_OUT_OF_MEMORY; };
  if (when_created) {
    table.MemPoolCreate = [](auto... arguments) noexcept {
      if (contains(counter->describe_live(), "from MemPoolCreate")) return CUDA_ERROR_OUT_OF_MEMORY;
      return real.MemPoolCreate(arguments...);
    };
  } else {
    table.MemAllocFromPoolAsync = [](auto... arguments) noexcept {
      if (contains(counter->describe_live(), "2 from MemPoolCreate"))
        return CUDA_ERROR_OUT_OF_MEMORY;
      return real.MemAllocFromPoolAsync(arguments...);
    };
  }
  const auto pool = must(cu::PoolResource::create());
  use(*pool);
  CHECK(reserved_by(handle_of(*pool)) != 0);
}

TEST_CASE_METHOD(Pools, "kept pools stay when it is memory that runs out",
                 "[pool]" CULVERT_DRIVER_TAG) {
  const auto pool = must(cu::PoolResource::create());
  static_cast<void>(must(cu::PoolResource::create()));
  REQUIRE(contains(probe.describe_live(), "2 from MemPoolCreate"));
  must_fail(pool->allocate(std::size_t{1} << 42, raw.get()), cudaErrorMemoryAllocation);
  CHECK(contains(probe.describe_live(), "2 from MemPoolCreate"));
}

TEST_CASE_METHOD(Pools, "a managed pool that is dropped needs no later call to be destroyed",
                 "[pool]" CULVERT_DRIVER_TAG) {
  // A device pool stands in for it, since not every driver has managed ones.
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, must(cu::Device::current()).native()};
  CUmemoryPool handle = nullptr;
  must(cu::check(cu::detail::driver().MemPoolCreate(&handle, &properties)));
  properties.allocType = CU_MEM_ALLOCATION_TYPE_INVALID;
  REQUIRE(cu::detail::is_managed(properties));
  REQUIRE(contains(probe.describe_live(), "1 from MemPoolCreate"));
  static_cast<void>(cu::detail::make_block<cu::detail::Pool>(handle, properties));
  CHECK_FALSE(contains(probe.describe_live(), "from MemPoolCreate"));
}

#if !defined(CULVERT_SIMULATED)
TEST_CASE_METHOD(Pools, "a pool that is dropped leaves the GPU's memory free",
                 "[pool][gpu][whole_gpu][no_memcheck]") {
  const cu::MemoryKind kind = GENERATE(cu::MemoryKind::device, cu::MemoryKind::managed);
  CAPTURE(kind);
  const auto free_bytes = [] {
    cu::MemoryInfo info;
    must(cu::check(cudaMemGetInfo(&info.free, &info.total)));
    return info.free;
  };
  const std::size_t before = free_bytes();
  auto made = cu::PoolResource::create({.kind = kind});
  if (kind == cu::MemoryKind::managed && !made) return must_fail(made, cudaErrorNotSupported);
  auto pool = must(std::move(made));
  constexpr std::size_t bytes = std::size_t{1} << 30;
  void* const memory = must(pool->allocate(bytes, raw.get()));
  must(cu::check(cudaMemsetAsync(memory, 1, bytes, raw.get())));
  pool->deallocate(memory, bytes, raw.get());
  must(cu::StreamRef{raw.get()}.synchronize());
  REQUIRE(free_bytes() < before - bytes / 2);
  pool.reset();
  CHECK(free_bytes() > before - bytes / 4);
}

TEST_CASE_METHOD(Pools, "a new pool inherits nothing from one that was dropped", "[pool][gpu]") {
  auto pool = must(cu::PoolResource::create());
  constexpr auto setting = cudaMemPoolReuseAllowOpportunistic;
  int is_on = 0;
  must(cu::check(cudaMemPoolSetAttribute(handle_of(*pool), setting, &is_on)));
  void* const memory = must(pool->allocate(1 << 20, raw.get()));
  // The driver learns that this free has run only from a synchronization.
  must(cu::check(cudaFreeAsync(memory, raw.get())));
  if (GENERATE(false, true)) must(cu::StreamRef{raw.get()}.synchronize());
  pool.reset();

  pool = must(cu::PoolResource::create());
  CHECK(must(pool->usage()).reserved == 0);
  must(cu::check(cudaMemPoolGetAttribute(handle_of(*pool), setting, &is_on)));
  CHECK(is_on == 1);
  must(cu::StreamRef{raw.get()}.synchronize());
}

TEST_CASE_METHOD(Pools, "an exported pool keeps no memory once it is dropped, and is not reused",
                 "[pool][ipc][gpu]") {
  CUmemoryPool exported = nullptr;
  {
    const SharedMemory shared{all(1)};
    if (!shared.is_supported()) SKIP("this system cannot share a pool");
    CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    void* answer = static_cast<void*>(&exported);
    must(cu::check(cu::detail::driver().PointerGetAttributes(
        1, &question, &answer, cu::detail::address_of(shared.buffer.data()))));
    REQUIRE(exported != nullptr);
  }
  must(cu::collect());
  if (!contains(probe.describe_live(), "from MemPoolCreate")) return;  // It could not be trimmed.
  CHECK(reserved_by(exported) == 0);
  CHECK(handle_of(*must(cu::PoolResource::create({.shareable = true}))) != exported);
}
#endif
