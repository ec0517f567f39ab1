#pragma once

// The block under a `GrowableBuffer`. Its views and its uses always name the same block, a proxy,
// which stands for two others that `resize` replaces:
//
// - An `Extent` is what work and graphs keep. Shrinking retires it, and the memory that only it
//   needed is unmapped when it is released.
// - A `Growth` holds the fence behind the latest zeroing, for a first use elsewhere to wait for.
//
// The quick path does not resolve the proxy on its home lane. Every extent has that home too.
//
// A bare pointer finds neither, but the `Addresses`, which are never replaced: a launch takes no
// reference to a block that already knows its lane, so another thread must not retire that block.

#include <culvert/memory/detail/growth/reservation.hpp>
#include <culvert/memory/fill.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class GrowableBlock final : public Proxy {
 public:
  /// Enqueues the first contents of the bytes that growing has added.
  using Filler = FunctionRef<Result<void>(const Use&)>;
  static Result<void> zero(const CallTarget& target, const char* name, const Use& added);

  static Result<Ref<GrowableBlock>> create(const CallTarget& target, const char* name, Count count,
                                           std::size_t element_size);

  GrowableBlock(Ref<Reservation> reservation, Lane* lane, std::size_t most_bytes);
  ~GrowableBlock();

  static Readiness poll() noexcept { return Readiness::ready; }

  Result<void> resize(const CallTarget& target, const char* name, Count count,
                      std::size_t element_size, Filler fill);

  [[nodiscard]] void* data() const noexcept { return to_pointer(memory_->start); }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::size_t most_bytes() const noexcept { return most_bytes_; }
  [[nodiscard]] std::size_t mapped_bytes() const noexcept { return memory_->mapped(); }

 private:
  struct Extent final : Tracked {
    Extent(Ref<Reservation> reservation, Lane* lane);
    ~Extent();

    Readiness poll() noexcept;

    const Ref<Reservation> memory;
    std::size_t pinned = 0;  ///< Set when it is retired.
    bool is_unmapping = false;
  };
  struct Addresses final : Tracked {
    Addresses(Ref<Reservation> reservation, Lane* lane);

    const Ref<Reservation> memory;
    AddressEntry entry;  ///< Last, so that it is removed before the addresses are freed.
  };
  struct Growth final : Tracked {
    using Tracked::Tracked;
    static Readiness poll() noexcept { return Readiness::ready; }
  };

  static void stand_for(Proxy& proxy, List<Ref<Block>>& tracked);

  Result<void> grow(const StreamAccess& stream, std::size_t bytes, Filler fill);
  /// Blocks until the work of those that it was lent to is done, on whichever stream.
  Result<void> await_borrowers(const Call& call);
  void set_bytes(std::size_t bytes) noexcept;
  /// Notes the work that may still use the bytes that shrinking gives up.
  Result<void> note_last_uses(const StreamAccess& stream);
  /// Gives back the memory beyond `bytes_`, once all that may use it is done.
  void retire_extent();

  const Ref<Reservation> memory_;
  const Ref<Addresses> addresses_;
  const std::size_t most_bytes_;
  std::size_t bytes_ = 0;
  std::size_t reach_ = 0;  ///< The largest size that work on `extent_` may have seen.
  Ref<Extent> extent_;     ///< Replaced under `mutex`, as is `growth_`.
  Ref<Growth> growth_;
  Positions last_uses_;          ///< Growing reuses those bytes, and so waits for these.
  bool awaits_barrier_ = false;  ///< And for streams that Culvert does not see.
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/memory/detail/growth/growable_block.ipp>
#endif
