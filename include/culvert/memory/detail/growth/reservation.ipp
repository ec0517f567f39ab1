#pragma once

#include <culvert/memory/detail/growth/reservation.hpp>
#include <culvert/memory/detail/resource/spare_pools.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Reservation::~Reservation() {
  if (start != 0) report_release(driver().MemAddressFree(start, length), "freeing addresses");
}

CULVERT_DETAIL_BODY CUmemAllocationProp Reservation::properties() const noexcept {
  CUmemAllocationProp wanted{};
  wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  wanted.location = {CU_MEM_LOCATION_TYPE_DEVICE, context->device};
  return wanted;
}

CULVERT_DETAIL_BODY Result<void> Reservation::reserve(std::size_t bytes, const Call& call) {
  if (bytes == 0) return {};
  int supported = 0;
  CULVERT_DETAIL_TRY(call(driver().DeviceGetAttribute(
      &supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, context->device)));
  if (supported == 0) {
    return call.fail(cudaErrorNotSupported,
                     {"device ", context->device, " cannot map memory: use Buffer::resize"});
  }
  const CUmemAllocationProp wanted = properties();
  CULVERT_DETAIL_TRY(call(driver().MemGetAllocationGranularity(&granularity_, &wanted,
                                                               CU_MEM_ALLOC_GRANULARITY_MINIMUM)));
  length = round_up(bytes);
  CUdeviceptr first = 0;
  const auto attempt = [&] { return driver().MemAddressReserve(&first, length, 0, 0, 0); };
  const CUresult status = with_reclaim([&] { return with_addresses(attempt); });
  if (status == CUDA_SUCCESS) start = first;
  if (status == CUDA_SUCCESS || is_lost(status)) return call(status);
  return call.fail(to_runtime(status),
                   {cudaGetErrorString(to_runtime(status)), "; ", length,
                    " bytes of addresses could not be reserved",
                    has_address_limit() ? ", and they are limited, as by ulimit -v" : ""});
}

CULVERT_DETAIL_BODY CUresult Reservation::add_piece(std::size_t begin, std::size_t end) noexcept {
  const CUmemAllocationProp wanted = properties();
  CUmemGenericAllocationHandle memory = 0;
  if (const CUresult status = driver().MemCreate(&memory, end - begin, &wanted, 0)) return status;
  CUresult status = driver().MemMap(start + begin, end - begin, 0, memory, 0);
  if (status == CUDA_SUCCESS) {
    const CUmemAccessDesc access{wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    status = driver().MemSetAccess(start + begin, end - begin, &access, 1);
    if (status != CUDA_SUCCESS) driver().MemUnmap(start + begin, end - begin);
  }
  if (status == CUDA_SUCCESS) {
    pieces_.push_back({begin, end, memory, {}});
  } else {
    driver().MemRelease(memory);
  }
  return status;
}

CULVERT_DETAIL_BODY CUresult
Reservation::map(std::size_t bytes, const std::shared_ptr<MemoryResource>& counter) noexcept {
  // Each piece costs several calls, so they grow with the buffer. A quarter bounds what stays
  // mapped after shrinking.
  constexpr std::size_t small_piece = std::size_t{32} << 20;
  const std::size_t goal = round_up(bytes);
  List<TrackedBytes> ended;
  const std::scoped_lock lock{mutex_};
  const std::size_t first = pieces_.empty() ? 0 : pieces_.back().end;
  for (std::size_t begin = first; begin < goal; begin = pieces_.back().end) {
    const std::size_t most = round_up(begin / 4 > small_piece ? begin / 4 : small_piece);
    if (const CUresult status = add_piece(begin, goal - begin < most ? goal : begin + most)) {
      unmap_from(first, unbounded, ended);
      return status;
    }
  }
  for (Mapping& piece : pieces_) {
    if (piece.begin >= first) piece.tally = {counter, piece.end - piece.begin};
  }
  if (needed_ < bytes) needed_ = bytes;
  return CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY bool Reservation::unmap_from(std::size_t offset, std::size_t most_pieces,
                                                 List<TrackedBytes>& ended) noexcept {
  const PostponedReleases postponed;  // The error handler may run.
  for (; !pieces_.empty() && pieces_.back().begin >= offset; pieces_.pop_back()) {
    if (most_pieces-- == 0) return false;
    Mapping& last = pieces_.back();
    report_release(driver().MemUnmap(start + last.begin, last.end - last.begin),
                   "unmapping memory");
    report_release(driver().MemRelease(last.memory), "freeing mapped memory");
    ended.push_back(std::move(last.tally));
  }
  return true;
}

CULVERT_DETAIL_BODY bool Reservation::unmap_spare(std::size_t most_pieces) noexcept {
  List<TrackedBytes> ended;  // They may hold the last reference to a user's resource.
  const std::scoped_lock lock{mutex_};
  std::size_t kept = needed_;
  for (const std::size_t pinned : pins_) kept = pinned > kept ? pinned : kept;
  return unmap_from(kept, most_pieces, ended);
}

CULVERT_DETAIL_BODY Readiness Reservation::unmap_share() noexcept {
  constexpr std::size_t few = 32;
  const bool in_passing = releasing().sweeping && !releasing().is_thorough;
  return unmap_spare(in_passing ? few : unbounded) ? Readiness::ready : Readiness::waiting;
}

CULVERT_DETAIL_BODY void Reservation::need(std::size_t bytes) noexcept {
  const std::scoped_lock lock{mutex_};
  needed_ = bytes;
}

CULVERT_DETAIL_BODY void Reservation::pin(std::size_t bytes) {
  const std::scoped_lock lock{mutex_};
  pins_.push_back(bytes);
}

CULVERT_DETAIL_BODY void Reservation::unpin(std::size_t bytes) noexcept {
  const std::scoped_lock lock{mutex_};
  std::size_t index = 0;
  while (pins_[index] != bytes) ++index;
  pins_.erase_at(index);
}

CULVERT_DETAIL_BODY std::size_t Reservation::mapped() noexcept {
  const std::scoped_lock lock{mutex_};
  return pieces_.empty() ? 0 : pieces_.back().end;
}

CULVERT_DETAIL_BODY bool Reservation::has_spare_beyond(std::size_t bytes) noexcept {
  const std::scoped_lock lock{mutex_};
  for (const Mapping& piece : pieces_) {
    if (piece.begin >= bytes) return piece.begin < needed_;
  }
  return false;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
