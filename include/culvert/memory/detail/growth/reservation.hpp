#pragma once

// A range of addresses, of which a prefix has memory.

#include <culvert/core/detail/list.hpp>
#include <culvert/lifetime/detail/reclaim.hpp>
#include <culvert/memory/detail/tracking/tracked_bytes.hpp>

#include <memory>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The calls need its context current, and relaxed capture mode.
class Reservation final : public Block {
 public:
  using Block::Block;
  ~Reservation();

  Readiness poll() noexcept {
    need(0);
    return unmap_share();
  }

  Result<void> reserve(std::size_t bytes, const Call& call);

  /// Gives the first `bytes` memory. After a failure nothing has changed.
  CUresult map(std::size_t bytes, const std::shared_ptr<MemoryResource>& counter) noexcept;

  /// Makes what lies beyond both `bytes` and all pins spare.
  void need(std::size_t bytes) noexcept;

  /// Unmaps up to `most_pieces` of what is spare, from the end. Says whether that was all.
  bool unmap_spare(std::size_t most_pieces = unbounded) noexcept;
  /// The same for a `poll`, which says `waiting` while some is left. There may be thousands of
  /// pieces, so a call that only sweeps in passing unmaps a few.
  Readiness unmap_share() noexcept;

  /// Keeps whatever is mapped among the first `bytes`, now or later, until the matching `unpin`.
  void pin(std::size_t bytes);
  void unpin(std::size_t bytes) noexcept;

  [[nodiscard]] std::size_t mapped() noexcept;
  /// Whether `need(bytes)` would make anything spare, if there were no pins.
  [[nodiscard]] bool has_spare_beyond(std::size_t bytes) noexcept;

  CUdeviceptr start = 0;
  std::size_t length = 0;

 private:
  /// CUDA unmaps only what was mapped in one call, so this is what shrinking can give back.
  struct Mapping {
    std::size_t begin;
    std::size_t end;
    CUmemGenericAllocationHandle memory;
    TrackedBytes tally;
  };

  [[nodiscard]] CUmemAllocationProp properties() const noexcept;
  [[nodiscard]] std::size_t round_up(std::size_t bytes) const noexcept {
    return (bytes + granularity_ - 1) / granularity_ * granularity_;
  }
  // These need `mutex_`.
  CUresult add_piece(std::size_t begin, std::size_t end) noexcept;
  bool unmap_from(std::size_t offset, std::size_t most_pieces, List<TrackedBytes>& ended) noexcept;

  std::size_t granularity_ = 1;
  std::mutex mutex_;
  std::size_t needed_ = 0;
  List<std::size_t> pins_;
  List<Mapping> pieces_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/growth/reservation.ipp>
#endif
