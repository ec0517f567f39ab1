#pragma once

#include <culvert/core/detail/config.hpp>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <type_traits>

// The last template parameters of a view's element access. Files may differ in the switch, so it is
// one of them, which gives each variant a symbol of its own.
#if defined(CULVERT_CHECK_INDICES)
#define CULVERT_DETAIL_INDEX_TAG bool Checked = true, CULVERT_DETAIL_TAG
#else
#define CULVERT_DETAIL_INDEX_TAG bool Checked = false, CULVERT_DETAIL_TAG
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Prints what is wrong, then ends the kernel with a fault, or the process.
template <class Index>
CULVERT_DETAIL_HOST_DEVICE void refuse_index(Index index, std::size_t size, const char* what,
                                             const char* limit) noexcept {
  auto magnitude = static_cast<unsigned long long>(index);
  const bool negative = std::is_signed_v<Index> && static_cast<long long>(index) < 0;
  if (negative) magnitude = 0 - magnitude;
#if defined(__CUDA_ARCH__)
  ::printf(
      "culvert: %s %s%llu is out of range: the %s is %llu, in block (%u, %u, %u), thread "
      "(%u, %u, %u)\n",
      what, negative ? "-" : "", magnitude, limit, static_cast<unsigned long long>(size),
      blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
  __trap();
#else
  static_cast<void>(std::fprintf(stderr, "culvert: %s %s%llu is out of range: the %s is %llu\n",
                                 what, negative ? "-" : "", magnitude, limit,
                                 static_cast<unsigned long long>(size)));
  std::abort();
#endif
}

template <class Index>
CULVERT_DETAIL_HOST_DEVICE constexpr void check_index(Index index, std::size_t size,
                                                      const char* what,
                                                      const char* limit) noexcept {
  if (static_cast<unsigned long long>(index) >= size)
    detail::refuse_index(index, size, what, limit);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
