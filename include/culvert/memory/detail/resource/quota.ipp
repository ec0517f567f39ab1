#pragma once

#include <culvert/memory/detail/resource/quota.hpp>

#include <initializer_list>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY bool Quota::add(std::size_t share, std::size_t bytes,
                                    std::size_t limit) noexcept {
  Share& own = shares_[share % share_count];
  const std::size_t held = own.held += bytes;
  if (held <= own.granted) return true;

  const std::scoped_lock lock{mutex_};
  for (const bool revoke : {false, true}) {
    std::size_t total = held;
    for (Share& other : shares_) {
      if (&other == &own) continue;
      // In this order: either the other share's `add` sees its grant gone, or this sees its bytes.
      if (revoke) other.granted = 0;
      const std::size_t granted = other.granted;
      const std::size_t used = other.held;
      total += granted > used ? granted : used;
    }
    if (total <= limit) {
      own.granted = held;
      return true;
    }
  }
  own.held -= bytes;
  return false;
}

CULVERT_DETAIL_BODY std::size_t Quota::sum() const noexcept {
  std::size_t total = 0;
  for (const Share& share : shares_) total += share.held;
  return total;
}

CULVERT_DETAIL_BODY void Quota::revoke_grants() noexcept {
  const std::scoped_lock lock{mutex_};
  for (Share& share : shares_) share.granted = 0;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
