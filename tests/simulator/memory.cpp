// Allocations and pools, and the checks of each access against stream order.

#include "simulator/machine.hpp"
#include "simulator/simulator.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace simulator {
namespace {

/// All simulated memory lies in one range of the host's addresses, which is never unmapped.
struct Arena {
  static constexpr std::size_t size = std::size_t{16} << 30;

  CUdeviceptr start = address_of(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t top = 0;
  std::multimap<std::size_t, CUdeviceptr> spare;  ///< By size.
  std::size_t taken[2]{};                         ///< On the device, and on the host.
  /// Where plain memory waits after `cuMemFreeAsync`.
  std::shared_ptr<Pool> plain = std::make_shared<Pool>();
};

Arena& arena() {
  static auto* const only = new Arena;
  return *only;
}

/// In whole pages where `lock_managed_memory` needs that.
std::size_t block_size(std::size_t bytes) {
  const auto unit =
      static_cast<std::size_t>(profile().has_concurrent_managed_access ? 512 : getpagesize());
  return (bytes + unit - 1) / unit * unit;
}

void protect(CUdeviceptr address, std::size_t bytes, bool locked) {
  if (profile().has_concurrent_managed_access) return;
  mprotect(to_pointer(address), block_size(bytes), locked ? PROT_NONE : PROT_READ | PROT_WRITE);
}

bool fits(std::size_t bytes, bool on_host) {
  return bytes <= machine().capacity &&
         arena().taken[on_host] + block_size(bytes) <= machine().capacity;
}

CUdeviceptr take_block(std::size_t bytes, bool on_host) {
  Arena& all = arena();
  if (!fits(bytes, on_host)) refuse(CUDA_ERROR_OUT_OF_MEMORY);
  const std::size_t size = block_size(bytes);
  all.taken[on_host] += size;
  if (const auto spare = all.spare.extract(size)) return spare.mapped();
  if (to_pointer(all.start) == MAP_FAILED || all.top + size > Arena::size) {
    violation("the simulator is out of addresses");
  }
  return all.start + std::exchange(all.top, all.top + size);
}

void return_block(CUdeviceptr address, std::size_t size, bool on_host) {
  arena().taken[on_host] -= size;
  arena().spare.emplace(size, address);
}

/// A pool can give back only the blocks whose free the host has seen complete.
void trim(Pool& pool, std::size_t keep) {
  for (auto each = pool.freed.begin(); each != pool.freed.end() && pool.reserved > keep;) {
    if (follows({}, each->second.clock)) {
      return_block(each->second.address, each->first, pool.on_host);
      pool.reserved -= each->first;
      each = pool.freed.erase(each);
    } else {
      ++each;
    }
  }
}

CUdeviceptr take_from_pool(Pool& pool, std::size_t bytes, const Stream& stream) {
  const auto [first, last] = pool.freed.equal_range(block_size(bytes));
  for (auto each = first; each != last; ++each) {
    if (follows(stream.clock, each->second.clock) || is_done(each->second.clock)) {
      return pool.freed.extract(each).mapped().address;
    }
  }
  if (!fits(bytes, pool.on_host)) trim(pool, 0);
  const CUdeviceptr address = take_block(bytes, pool.on_host);
  pool.reserved += block_size(bytes);
  return address;
}

Allocation& add_allocation(CUdeviceptr address, std::size_t bytes, bool on_host) {
  Allocation& made = *(machine().allocations[address] = std::make_shared<Allocation>());
  made.bytes = bytes;
  made.id = ++machine().last_buffer_id;
  made.on_host = on_host;
  receive(to_pointer(address));
  return made;
}

CUdeviceptr allocate_plain(std::size_t bytes, bool on_host, bool managed = false) {
  const int device = current_context().device;
  check_capture_mode();
  const CUdeviceptr address = take_block(bytes, on_host);
  Allocation& made = add_allocation(address, bytes, on_host);
  made.managed = managed;
  made.device = device;
  made.context = &current_context();
  if (managed) protect(address, bytes, machine().queued_kernels != 0);
  return address;
}

std::shared_ptr<Allocation> remove_allocation(CUdeviceptr address) {
  auto entry = machine().allocations.extract(address);
  if (!entry) violation("double free, or a free of what was never allocated");
  if (entry.mapped()->managed) protect(address, entry.mapped()->bytes, false);
  publish(to_pointer(address));
  return std::move(entry.mapped());
}

/// So that a late read shows in the data.
void poison(CUdeviceptr address, std::size_t bytes) {
  std::memset(to_pointer(address), 0xDD, std::min<std::size_t>(bytes, 4096));
}

std::string describe(const Allocation& allocation) {
  return std::to_string(allocation.bytes) + (allocation.on_host ? " pinned bytes" : " bytes");
}

/// Zero if it is not registered.
unsigned long long registration_at(CUdeviceptr address) {
  for (const auto& [start, range] : machine().registered) {
    if (address - start < range.bytes) return range.id;
  }
  return 0;
}

}  // namespace

bool is_registered(CUdeviceptr address) { return registration_at(address) != 0; }

bool is_pageable(CUdeviceptr address) { return address - arena().start >= Arena::size; }

std::pair<CUdeviceptr, Allocation*> find_allocation(CUdeviceptr address) {
  auto found = machine().allocations.upper_bound(address);
  if (found == machine().allocations.begin()) return {};
  --found;
  if (address >= found->first + found->second->bytes) return {};
  return {found->first, found->second.get()};
}

bool reaches(const Context& context, CUdeviceptr address) {
  if (is_pageable(address)) return profile().uses_host_address && is_registered(address);
  const Allocation* const allocation = find_allocation(address).second;
  if (allocation == nullptr) return true;  // That is for `check_access` to report.
  if (allocation->pool) return allocation->pool->users.contains(context.device);
  return allocation->on_host || allocation->managed || allocation->device == context.device ||
         context.peers.contains(allocation->device);
}

void lock_managed_memory(bool locked) {
  if (profile().has_concurrent_managed_access) return;
  for (const auto& [address, allocation] : machine().allocations) {
    if (allocation->managed) protect(address, allocation->bytes, locked);
  }
}

void check_access(const Stream& stream, const Access& access) {
  if (access.bytes == 0) return;
  const auto [start, allocation] = find_allocation(access.address);
  if (allocation == nullptr) violation("use after free, or of memory that was never allocated");
  const CUdeviceptr end = access.address + access.bytes;
  if (end > start + allocation->bytes) violation("use past the end of " + describe(*allocation));
  if (!follows(stream.clock, allocation->ready_fence)) {
    violation("use before allocation: the stream has not waited for " + describe(*allocation));
  }
  // A block that a cache above the driver hands out too early shows only as a race.
  for (const auto& [earlier, by, tick] : allocation->uses) {
    const bool overlaps = earlier.address < end && access.address < earlier.address + earlier.bytes;
    if (overlaps && (earlier.writes || access.writes) && !follows(stream.clock, by, tick)) {
      violation("data race on " + describe(*allocation) + ": stream " + std::to_string(stream.id) +
                " has not waited for stream " + std::to_string(by));
    }
  }
  std::erase_if(allocation->uses, [&](const Allocation::Use& use) {
    const Access& earlier = use.access;
    const bool replaced = (access.writes || !earlier.writes) && access.address <= earlier.address &&
                          earlier.address + earlier.bytes <= end;
    return replaced ? follows(stream.clock, use.stream, use.tick)
                    : follows({}, use.stream, use.tick);
  });
  allocation->uses.push_back({access, stream.id, stream.ticks});
}

void apply_keep_limits() {
  trim(*arena().plain, 0);
  for (const auto& [handle, pool] : machine().pools.live) trim(*pool, pool->keep_limit);
}

std::size_t set_capacity(std::size_t bytes) {
  const DriverCall call{"set_capacity"};
  return std::exchange(machine().capacity, bytes);
}

namespace {

SIMULATE(MemGetInfo, std::size_t* free, std::size_t* total) {
  current_context();
  *total = machine().capacity;
  *free = *total - std::min(*total, arena().taken[0]);
}

// There are always addresses, but nothing can be mapped to them.
SIMULATE(MemAddressReserve, CUdeviceptr* address, std::size_t bytes, std::size_t /*alignment*/,
         CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  *address = bytes;
}

SIMULATE(MemAddressFree, CUdeviceptr address, std::size_t bytes) {
  if (address != bytes) violation("these addresses were not reserved");
}

SIMULATE(MemAlloc, CUdeviceptr* address, std::size_t bytes) {
  *address = allocate_plain(bytes, false);
}

SIMULATE(MemAllocManaged, CUdeviceptr* address, std::size_t bytes, unsigned /*flags*/) {
  *address = allocate_plain(bytes, false, true);
}

SIMULATE(MemHostAlloc, void** pointer, std::size_t bytes, unsigned /*flags*/) {
  *pointer = to_pointer(allocate_plain(bytes, true));
}

/// It waits for the queued work of each GPU that has the memory, that of destroyed streams too, and
/// touches no stream. So in relaxed mode it is a barrier that is safe beside any capture.
SIMULATE(MemFree, CUdeviceptr address) {
  check_capture_mode();
  const auto allocation = remove_allocation(address);
  if (allocation->pool) violation("a blocking free of pool memory is not simulated");
  Clock awaited = everything();
  for (const auto& [id, stream] : machine().busy) {
    if (!allocation->on_host && !allocation->managed &&
        stream->context->device != allocation->device)
      awaited.erase(id);
  }
  await(std::move(awaited));
  poison(address, allocation->bytes);
  return_block(address, block_size(allocation->bytes), allocation->on_host);
}

SIMULATE(MemFreeHost, void* pointer) { simulate_MemFree(address_of(pointer)); }

SIMULATE(MemHostRegister, void* pointer, std::size_t bytes, unsigned /*flags*/) {
  current_context();
  check_capture_mode();
  machine().registered[address_of(pointer)] = {bytes, ++machine().last_buffer_id};
}

SIMULATE(MemHostUnregister, void* pointer) {
  check_capture_mode();
  if (machine().registered.erase(address_of(pointer)) == 0) {
    refuse(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  }
  await(everything());
}

SIMULATE(MemAllocFromPoolAsync, CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool_handle,
         CUstream handle) {
  const StreamPtr stream = touch(handle);
  const auto pool = machine().pools.at(pool_handle);
  if (stream->capture) violation("an allocation node is not simulated");
  check_capture_mode();
  if (profile().has_address_limit ||
      (pool->on_host && profile().host_pools == HostPools::unusable)) {
    refuse(CUDA_ERROR_OUT_OF_MEMORY);
  }
  *address = take_from_pool(*pool, bytes, *stream);
  pool->used += block_size(bytes);
  enqueue(stream, {});
  Allocation& made = add_allocation(*address, bytes, pool->on_host);
  made.pool = pool;
  made.device = pool->device;
  made.pool_handle = pool_handle;
  made.ready_fence = {{stream->id, stream->ticks}};
}

SIMULATE(MemFreeAsync, CUdeviceptr address, CUstream handle) {
  const StreamPtr stream = touch(handle);
  if (stream->capture) refuse(CUDA_ERROR_INVALID_VALUE);
  if (profile().has_address_limit) refuse(CUDA_ERROR_OUT_OF_MEMORY);
  check_capture_mode();
  const auto allocation = remove_allocation(address);
  enqueue(stream, {.run = [address, bytes = allocation->bytes] { poison(address, bytes); }});
  if (!follows(stream->clock, allocation->ready_fence)) {
    violation("free before allocation: the stream has not waited for " + describe(*allocation));
  }
  for (const Allocation::Use& use : allocation->uses) {
    if (follows(stream->clock, use.stream, use.tick)) continue;
    violation("use after free: the free of " + describe(*allocation) + " on stream " +
              std::to_string(stream->id) + " has not waited for stream " +
              std::to_string(use.stream));
  }
  const std::size_t size = block_size(allocation->bytes);
  Pool& pool = allocation->pool ? *allocation->pool : *arena().plain;
  if (allocation->pool) {
    pool.used -= size;
  } else {
    pool.reserved += size;
  }
  pool.freed.insert({size, {address, {{stream->id, stream->ticks}}}});
}

SIMULATE(MemPoolCreate, CUmemoryPool* handle, const CUmemPoolProps* properties) {
  const auto pool = std::make_shared<Pool>();
  pool->on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
  if (pool->on_host && profile().host_pools == HostPools::absent) refuse(CUDA_ERROR_OUT_OF_MEMORY);
  if (!pool->on_host) pool->users.insert(pool->device = properties->location.id);
  *handle = machine().pools.add(pool);
}

SIMULATE(MemPoolDestroy, CUmemoryPool handle) {
  // Its addresses are not used again.
  const auto pool = machine().pools.remove(handle);
  if (!pool->freed.empty()) violation("the pool has frees that were not waited for and trimmed");
  arena().taken[pool->on_host] -= pool->reserved;
  std::erase_if(machine().current_pools, [&](const auto& each) { return each.second == handle; });
}

SIMULATE(DeviceGetMemPool, CUmemoryPool* handle, CUdevice device) {
  *handle = machine().current_pools[device];
}

SIMULATE(MemPoolTrimTo, CUmemoryPool handle, std::size_t keep) {
  trim(*machine().pools.at(handle), keep);
}

SIMULATE(MemPoolSetAccess, CUmemoryPool handle, const CUmemAccessDesc* access, std::size_t count) {
  const auto pool = machine().pools.at(handle);
  for (const CUmemAccessDesc& each : std::span{access, count}) {
    const bool has_path =
        pool->on_host ? profile().host_pools != HostPools::one_gpu : profile().has_peer_path;
    if (each.location.id != pool->device && !has_path) refuse(CUDA_ERROR_INVALID_DEVICE);
    if (each.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) {
      pool->users.erase(each.location.id);
    } else {
      pool->users.insert(each.location.id);
    }
  }
}

SIMULATE(MemPoolGetAccess, CUmemAccess_flags* flags, CUmemoryPool handle, CUmemLocation* location) {
  *flags = machine().pools.at(handle)->users.contains(location->id)
               ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
               : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

cuuint64_t& pool_attribute(Pool& pool, CUmemPool_attribute which) {
  switch (which) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return pool.keep_limit;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return pool.used;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return pool.reserved;
    default: violation("attribute " + std::to_string(which) + " is not simulated");
  }
}

SIMULATE(MemPoolGetAttribute, CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  *static_cast<cuuint64_t*>(value) = pool_attribute(*machine().pools.at(handle), which);
}

SIMULATE(MemPoolSetAttribute, CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  const auto pool = machine().pools.at(handle);
  if (which == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES) return;  // It never adds any.
  if (which == CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES ||
      which == CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC) {
    if (*static_cast<int*>(value) == 0) violation("a pool with less reuse is not simulated");
    return;
  }
  if (which == CU_MEMPOOL_ATTR_USED_MEM_HIGH || which == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) return;
  pool_attribute(*pool, which) = *static_cast<cuuint64_t*>(value);
}

SIMULATE(PointerGetAttributes, unsigned count, CUpointer_attribute* questions, void** answers,
         CUdeviceptr address) {
  const Allocation* const found = find_allocation(address).second;
  const Allocation none;
  const Allocation& allocation = found != nullptr ? *found : none;
  const bool registered = is_registered(address);
  const unsigned type =
      allocation.on_host || registered ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  for (unsigned i = 0; i < count; ++i) {
    const auto answer = [&](auto value) { *static_cast<decltype(value)*>(answers[i]) = value; };
    switch (questions[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        answer(found != nullptr || registered ? type : 0U);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: answer(allocation.managed ? 1U : 0U); break;
      case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: answer(allocation.pool_handle); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: answer(allocation.device); break;
      case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        answer(registered ? registration_at(address) : allocation.id);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: answer(find_allocation(address).first); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: answer(allocation.bytes); break;
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        answer(reinterpret_cast<CUcontext>(allocation.context));
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        answer(reaches(current_context(), address) ? address : registered ? ~address : 0);
        break;
      default: violation("attribute " + std::to_string(questions[i]) + " is not simulated");
    }
  }
}

}  // namespace
}  // namespace simulator
