#pragma once

#include <culvert/memory/detail/resource/spare_pools.hpp>
#include <culvert/memory/shared_pool.hpp>

#include <cstring>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

struct PooledImport final : Allocation {
  explicit PooledImport(PoolImport& from)
      : Allocation(from.context, MemoryKind::device, ReleaseMode::when_idle, nullptr),
        pool(&from) {}
  ~PooledImport() {
    entry.remove();
    if (start != 0) pool->leave(start);
  }

  const Ref<PoolImport> pool;
  CUdeviceptr start = 0;
};

CULVERT_DETAIL_BODY PoolImport::~PoolImport() {
  if (handle != nullptr) report_release(driver().MemPoolDestroy(handle), "closing a shared pool");
}

CULVERT_DETAIL_BODY CUresult PoolImport::enter(const ExportedMemory& exported,
                                               CUdeviceptr& start) noexcept {
  CUmemPoolPtrExportData name{};
  std::memcpy(&name, &exported.handle, sizeof name);
  const std::scoped_lock lock{mutex_};
  for (Opened& known : opened_) {
    if (std::memcmp(&known.name, &name, sizeof name) != 0) continue;
    ++known.imports;
    start = known.start;
    return CUDA_SUCCESS;
  }
  CUdeviceptr first = 0;
  if (const CUresult status = driver().MemPoolImportPointer(&first, handle, &name)) return status;
  start = opened_.push_back({name, first, 1}).start;
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY void PoolImport::leave(CUdeviceptr start) noexcept {
  CUresult status = CUDA_SUCCESS;
  {
    const std::scoped_lock lock{mutex_};
    std::size_t index = 0;
    while (opened_[index].start != start) ++index;
    if (--opened_[index].imports != 0) return;
    opened_.erase_at(index);
    CUstream idle = nullptr;
    status = get_private_stream(*context, idle);
    if (status == CUDA_SUCCESS) status = driver().MemFreeAsync(start, idle);
    if (status == CUDA_SUCCESS) status = driver().StreamSynchronize(idle);
  }
  report_release(status, "closing shared memory");
}

CULVERT_DETAIL_BODY Result<Ref<Allocation>> PoolImport::open(const ExportedMemory& exported,
                                                             std::size_t element_size,
                                                             const Call& call) {
  CULVERT_DETAIL_ASSIGN(const std::size_t bytes,
                        check_handle(exported, ExportedMemory::pooled, element_size, call));
  sweep(Sweep::quick);
  auto block = make_block<PooledImport>(*this);
  if (bytes == 0) return Ref<Allocation>{std::move(block)};
  const auto attempt = [&] { return enter(exported, block->start); };
  CULVERT_DETAIL_TRY(check_import(run_in(*context, [&] { return with_reclaim(attempt); }), call));
  CULVERT_DETAIL_TRY(place_import(*block, block->start, exported, bytes, call));
  return Ref<Allocation>{std::move(block)};
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<int> export_pool(const PoolResource& pool, Location where) {
  const detail::Call call{"export_pool", where};
  CULVERT_DETAIL_ASSIGN(const detail::Context* context, detail::any_context(pool.device(), call));
  int descriptor = -1;
  const CUresult status = detail::run_in(*context, [&] {
    return detail::driver().MemPoolExportToShareableHandle(
        &descriptor, pool.native(), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  });
  if (status == CUDA_ERROR_INVALID_VALUE)
    return call.invalid({"the pool must be created with {.shareable = true}"});
  CULVERT_DETAIL_TRY(call(status));
  return descriptor;
}

CULVERT_DETAIL_BODY Result<ImportedPool> import_pool(int descriptor, DeviceChoice device,
                                                     Location where) {
  const detail::Call call{"import_pool", where};
  if (descriptor < 0) return call.invalid({descriptor, " is not a file descriptor"});
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::chosen_context(device, call));
  auto block = detail::make_block<detail::PoolImport>(&context->base());
  CUmemoryPool handle = nullptr;
  const auto attempt = [&] {
    return detail::driver().MemPoolImportFromShareableHandle(
        &handle, detail::to_pointer(static_cast<unsigned>(descriptor)),
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  };
  const CUresult status = detail::run_in(*context, [&] { return detail::with_addresses(attempt); });
  if (status != CUDA_SUCCESS && !detail::is_lost(status)) {
    return call.fail(
        detail::to_runtime(status),
        {cudaGetErrorString(detail::to_runtime(status)), "; file descriptor ", descriptor,
         " must come from export_pool, over a Unix socket or by inheritance: its "
         "number alone means nothing in another process"});
  }
  CULVERT_DETAIL_TRY(call(status));
  block->handle = handle;
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, context->device},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CULVERT_DETAIL_TRY(call(detail::run_in(
      *context, [&] { return detail::driver().MemPoolSetAccess(handle, &access, 1); })));
  return detail::Internals::make<ImportedPool>(std::move(block));
}

CULVERT_DETAIL_BODY std::string culvert_describe(const ImportedPool& pool) {
  if (!pool.block_) return "ImportedPool(empty)";
  return detail::text({"ImportedPool(on device ", pool.block_->context->device, ")"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
