#pragma once

#include <culvert/lifetime/detail/clock.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A tick of a clock that is behind raw work which may use a block.
struct RawUse {
  Ref<Clock> clock;
  Tick until;
};

/// Stands for the streams of a context that Culvert does not know. Only a barrier moves it on.
struct UnknownStreams {
  static constexpr char part[] = "UnknownStreams";

  static Clock& clock_of(Context& context) {
    std::atomic<Clock*>& known = context.base().parts.get<UnknownStreams>().clock;
    if (Clock* none = nullptr; known == nullptr) {
      auto* const made = new Clock{context};
      if (!known.compare_exchange_strong(none, made)) delete made;
    }
    return *known;
  }

  std::atomic<Clock*> clock{nullptr};
};

/// The foreign streams that a thread has used. Its raw work on memory that has no stream of its own
/// is taken to be on those.
class RawStreams {
 public:
  static constexpr char part[] = "RawStreams";

  /// `key` stays the same if a borrowed stream gets a new lane.
  CULVERT_DETAIL_HOT static void note(std::uint64_t key, Clock& clock) noexcept {
    auto& own = hot_thread_part<RawStreams>();
    if (own.entries_[0].clock != &clock) own.put_first(key, clock);
  }

  [[nodiscard]] bool empty() const noexcept { return entries_[0].clock == nullptr && !has_more_; }

  /// Appends the ends of the raw work so far, for memory of `context`.
  void list(Context& context, List<RawUse>& uses);

 private:
  struct Entry {
    std::uint64_t key = 0;
    Clock* clock = nullptr;  ///< Holds a reference.
  };

  void put_first(std::uint64_t key, Clock& clock) noexcept;
  void forget_finished() noexcept;
  static void forget_all() noexcept;

  Entry entries_[8];  ///< The latest first.
  bool has_more_ = false;
  bool is_exiting_ = false;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/lifetime/detail/raw_streams.ipp>
#endif
