#pragma once

#include <culvert/core/detail/process.hpp>
#include <culvert/core/detail/release_list.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The state holds strings and containers, so only libraries that lay those out alike may share it.
constexpr int standard_library_dialect() noexcept {
  int dialect = 0;
#if defined(_LIBCPP_ABI_VERSION)
  dialect = 100 + _LIBCPP_ABI_VERSION;
#elif defined(_ITERATOR_DEBUG_LEVEL)
  dialect = 200 + _ITERATOR_DEBUG_LEVEL;
#elif defined(_GLIBCXX_USE_CXX11_ABI)
  dialect = 300 + _GLIBCXX_USE_CXX11_ABI;
#endif
#if defined(_GLIBCXX_DEBUG) || (defined(_MSC_VER) && defined(_DEBUG))
  dialect += 10;
#endif
  return dialect;
}

/// Every library has the state to offer, and the first one's is taken.
CULVERT_DETAIL_LOCAL CULVERT_DETAIL_OUT_OF_LINE inline Process* find_process() noexcept {
  static constinit Process offered;
  static constinit ReleaseEntry entry{CULVERT_VERSION, standard_library_dialect(), &offered};
  // This and pinning wait for the loader's lock, which must not happen under the guard of an
  // initializer.
  ReleaseList& newest = release_list();
  static Process* const shared = [&newest] {
    entry.older = newest.load();
    do {
      for (const ReleaseEntry* other = entry.older; other != nullptr; other = other->older) {
        if (other->version == entry.version && other->dialect == entry.dialect)
          return static_cast<Process*>(other->state);
      }
    } while (!newest.compare_exchange_strong(entry.older, &entry));
    return &offered;
  }();
  if (shared == &offered) pin_library(&offered);
  return shared;
}

CULVERT_DETAIL_BODY Process& process() noexcept {
  Process* found = known_process.load(std::memory_order_acquire);
  if (found == nullptr) known_process.store(found = find_process(), std::memory_order_release);
  return *found;
}

CULVERT_DETAIL_BODY Thread& this_thread() noexcept { return hot_thread_part<Thread>(); }

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
