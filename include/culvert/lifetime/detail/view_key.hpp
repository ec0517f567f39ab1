#pragma once

// How a view, which owns nothing, finds its block or learns that the last owner is gone.

#include <culvert/lifetime/detail/tracked.hpp>

#include <atomic>
#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

// Where an owner is expected, an odd address says why there is none. It is never dereferenced.

enum class OwnerError : std::uintptr_t { moved_from = 1, stale = 3, bad_view = 5 };

// NOLINTBEGIN(performance-no-int-to-ptr)
inline Tracked* owner_error(OwnerError why) noexcept {
  return reinterpret_cast<Tracked*>(static_cast<std::uintptr_t>(why));
}
/// For a `Result` that holds `error` instead of a view. Valid while `error` lives.
inline Tracked* owner_error(const Error& error) noexcept {
  return reinterpret_cast<Tracked*>(reinterpret_cast<std::uintptr_t>(&error) + 1);
}
// NOLINTEND(performance-no-int-to-ptr)
inline Tracked* moved_from_owner() noexcept { return owner_error(OwnerError::moved_from); }

inline bool is_owner_error(const Tracked* owner) noexcept {
  return reinterpret_cast<std::uintptr_t>(owner) % 2 != 0;
}

/// `owner`, safe to store: a pointer to an `Error`, which could dangle, becomes
/// `OwnerError::bad_view`.
inline Tracked* storable(Tracked* owner) noexcept {
  return is_owner_error(owner) && owner > owner_error(OwnerError::bad_view)
             ? owner_error(OwnerError::bad_view)
             : owner;
}

/// The error for an owner that `is_owner_error`.
CULVERT_DETAIL_COLD Error explain_owner_error(const Tracked* owner, const Call& call,
                                              const char* what = "buffer");

/// The third word of a `Span`. Zero for memory that Culvert does not own.
using ViewKey = std::uint64_t;

/// Never freed, so a key can always be compared with it. A key is an anchor's address and a
/// generation, which ends with the last owner. A key with the top bit set holds an owner that
/// `is_owner_error` instead.
struct alignas(64) Anchor {
  static constexpr ViewKey generation = ViewKey{1} << 42;
  static constexpr ViewKey error_bit = ViewKey{1} << 63;

  std::atomic<ViewKey> key{0};
  /// The end of a buffer that may shrink in place. A view that ends after it is stale.
  std::atomic<std::uint64_t> limit{~std::uint64_t{0}};
  std::atomic<int> owners{0};
  Tracked* block = nullptr;
  Anchor* next = nullptr;
};

/// Gives `block` an anchor if it has none, and counts its first owner.
void open_views(Tracked& block);

inline void share_views(Tracked& block) noexcept {
  block.anchor->owners.fetch_add(1, std::memory_order_relaxed);
}

/// Called as each owner ends. After the last, for which it says true, all keys are stale.
bool close_views(Tracked& block) noexcept;

/// For the destructor of a block that has an anchor.
void give_back_anchor(Tracked& block) noexcept;

/// `owner` is the block of a live object, or null, or one that `is_owner_error`.
inline ViewKey key_of(const Tracked* owner) noexcept {
  if (is_owner_error(owner)) return Anchor::error_bit | reinterpret_cast<std::uintptr_t>(owner);
  return owner != nullptr && owner->anchor != nullptr
             ? owner->anchor->key.load(std::memory_order_relaxed)
             : 0;
}

/// `end` is the address after the view's last byte.
inline Tracked* owner_of(ViewKey key, std::uint64_t end = 0) noexcept {
  // NOLINTBEGIN(performance-no-int-to-ptr)
  if (key == 0 || key >= Anchor::error_bit)
    return reinterpret_cast<Tracked*>(key & ~Anchor::error_bit);
  const auto& anchor = *reinterpret_cast<const Anchor*>(key % Anchor::generation * alignof(Anchor));
  // NOLINTEND(performance-no-int-to-ptr)
  const bool is_live = anchor.key.load(std::memory_order_relaxed) == key &&
                       end <= anchor.limit.load(std::memory_order_relaxed);
  return is_live ? anchor.block : owner_error(OwnerError::stale);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/view_key.ipp>
#endif
