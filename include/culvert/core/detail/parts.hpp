#pragma once

#include <culvert/core/detail/platform.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Objects that are made on first use and never destroyed, one of each type. This is how a later
/// layer keeps state with the process or with a context, which need not know its type.
///
/// Libraries may share no symbol, so a type is known by its `static constexpr char part[]`, which
/// no other type may have. Two threads may both construct one, and the loser's is destroyed.
class Parts {
 public:
  template <class T>
  CULVERT_DETAIL_LOCAL T& get() {
    constexpr std::uint64_t key = key_of(T::part);
    void* const known = find(key);
    return known != nullptr ? *static_cast<T*>(known) : make<T>(key);
  }

 private:
  struct Entry {
    std::uint64_t key;
    void* object;
    const Entry* older;
  };

  static constexpr std::size_t bucket_count = 16;

  static constexpr std::uint64_t key_of(const char* name) noexcept {
    std::uint64_t hash = 0xCBF29CE484222325ULL;
    for (; *name != '\0'; ++name)
      hash = (hash ^ static_cast<unsigned char>(*name)) * 0x100000001B3ULL;
    return hash;
  }

  [[nodiscard]] void* find(std::uint64_t key) const noexcept {
    const Entry* entry = buckets_[key % bucket_count].load(std::memory_order_acquire);
    while (entry != nullptr && entry->key != key) entry = entry->older;
    return entry != nullptr ? entry->object : nullptr;
  }

  /// Gives the object that has `key` from now on: `object`, unless another came first.
  CULVERT_DETAIL_OUT_OF_LINE void* add(std::uint64_t key, void* object) {
    std::atomic<const Entry*>& bucket = buckets_[key % bucket_count];
    auto* const entry = new Entry{key, object, bucket.load()};
    do {
      if (void* const first = find(key)) {
        delete entry;
        return first;
      }
    } while (!bucket.compare_exchange_weak(entry->older, entry));
    return object;
  }

  template <class T>
  CULVERT_DETAIL_LOCAL CULVERT_DETAIL_OUT_OF_LINE T& make(std::uint64_t key) {
    pin_this_library();
    T* const made = new T;
    T* const kept = static_cast<T*>(add(key, made));
    if (kept != made) delete made;
    return *kept;
  }

  std::atomic<const Entry*> buckets_[bucket_count]{};
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
