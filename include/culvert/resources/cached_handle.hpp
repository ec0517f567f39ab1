#pragma once

/// @file
/// Handles that a `Resources` keeps by a key, such as plans. Not part of `culvert.hpp`.

#include <culvert/resources/resources.hpp>

#include <concepts>
#include <memory>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// A type that `cached_handle` can make. It is like a `HandleKind`, but has a `Key` that compares
/// equal, and `static Result<Kind> create(const Resources&, const StreamRef& setup, const Key&)`.
///
/// A `Resources` keeps the `Kind::cache_capacity` that were asked for last, by default 16. One may
/// outlast its `Resources`, so it must own what its destructor needs.
template <class Kind>
concept KeyedHandleKind =
    std::move_constructible<Kind> && std::copy_constructible<typename Kind::Key> &&
    std::equality_comparable<typename Kind::Key> &&
    requires(const Resources& resources, const StreamRef& setup, const typename Kind::Key& key) {
      { Kind::create(resources, setup, key) } -> std::same_as<Result<Kind>>;
    };

namespace detail {

template <class Kind>
struct KeyedHandle {
  typename Kind::Key key;
  StreamRef stream;  ///< The handle may be bound to it.
  Kind handle;
};

/// The handles of one kind. It is itself a handle of the `Resources`.
template <class Kind>
class HandleCache {
 public:
  using Entry = Ref<Holder<KeyedHandle<Kind>>>;
  static constexpr auto release_mode = ReleaseMode::when_idle;  // Each entry has its own.

  static Result<HandleCache> create(const Resources& /*resources*/, const StreamRef& /*setup*/) {
    return HandleCache{};
  }

  /// The entry for `key`. If there is none, `fresh` becomes that, unless it is null.
  Entry find(const typename Kind::Key& key, const Entry& fresh = {}) {
    Entry evicted;  // Dropped after the lock.
    const std::scoped_lock lock{*mutex_};
    std::size_t index = 0;
    while (index < entries_.size() && !(entries_[index]->held.key == key)) ++index;
    Entry found = index < entries_.size() ? entries_[index] : fresh;
    if (!found) return found;
    if (index == capacity()) evicted = entries_[--index];
    if (index < entries_.size()) entries_.erase_at(index);
    entries_.insert(0, found);
    return found;
  }

 private:
  static constexpr std::size_t capacity() noexcept {
    if constexpr (requires { Kind::cache_capacity; }) {
      static_assert(Kind::cache_capacity > 0, "culvert: cache_capacity must be at least 1");
      return Kind::cache_capacity;
    } else {
      return 16;
    }
  }

  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  List<Entry> entries_;  ///< The one that was asked for last comes first.
};

/// The context of `resources` is current.
template <class Kind>
Result<typename HandleCache<Kind>::Entry> make_entry(const Resources& resources,
                                                     const typename Kind::Key& key,
                                                     const Operation& operation) {
  const RelaxedScope relaxed;
  CULVERT_DETAIL_ASSIGN(const Stream setup,
                        detail::create_stream(*operation.context, {}, operation.call));
  CULVERT_DETAIL_ASSIGN(Kind made, Kind::create(resources, setup, key));
  auto entry = detail::make_block<Holder<KeyedHandle<Kind>>>(
      KeyedHandle<Kind>{key, resources.stream(), std::move(made)}, operation.context,
      detail::release_blocks<Kind>());
  CULVERT_DETAIL_TRY(setup.synchronize(operation.call.where));
  return entry;
}

}  // namespace detail

/// One owner of a handle from `cached_handle`, which stays valid even if the cache drops it. Give
/// it to the `Enqueue` around its use, with `keeps`: it is then destroyed only after that work.
template <class Kind>
class CachedHandle {
 public:
  /// Empty, like a moved-from one: giving it to an operation is an error.
  CachedHandle() = default;
  /// Leaves `other` empty.
  CachedHandle(CachedHandle&& other) noexcept = default;
  /// Leaves `other` empty.
  CachedHandle& operator=(CachedHandle&& other) noexcept = default;
  ~CachedHandle() = default;

  /// Null if this is empty.
  [[nodiscard]] Kind* get() const noexcept { return block_ ? &block_->held.handle : nullptr; }
  /// It must not be empty.
  Kind* operator->() const noexcept { return get(); }

  /// A second owner of the same handle.
  [[nodiscard]] CachedHandle share() const noexcept { return CachedHandle{block_}; }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const CachedHandle& handle) {
    return handle.block_ ? "CachedHandle(owning)" : "CachedHandle(empty)";
  }

  using Entry = detail::Ref<detail::Holder<detail::KeyedHandle<Kind>>>;

  explicit CachedHandle(Entry entry) noexcept : block_(std::move(entry)) {}
  [[nodiscard]] detail::Tracked* block() const noexcept { return block_.get(); }

  Entry block_;
};

/// The handle of that kind for `key`, which is made now unless `resources` still has it. That may
/// block, but is safe in a capture. A failure is not remembered.
template <KeyedHandleKind Kind>
Result<CachedHandle<Kind>> cached_handle(const Resources& resources, const typename Kind::Key& key,
                                         Location where = Location::current()) {
  CULVERT_DETAIL_ASSIGN(auto* const cache, resources.handle<detail::HandleCache<Kind>>(where));
  auto entry = cache->find(key);
  CULVERT_DETAIL_TRY(detail::enqueue_on(
      {resources, where}, "cached_handle", [&](detail::Operation& operation) -> Result<void> {
        if (!entry) {
          if (!operation.is_capturing()) detail::sweep_if_crowded(detail::Sweep::everything);
          // No lock is held, so that one slow plan holds up no other thread.
          CULVERT_DETAIL_ASSIGN(const auto fresh, detail::with_reclaim([&] {
                                  return detail::make_entry<Kind>(resources, key, operation);
                                }));
          entry = cache->find(key, fresh);
        }
        return operation.admit(entry.get());
      }));
  return detail::Internals::make<CachedHandle<Kind>>(std::move(entry));
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
