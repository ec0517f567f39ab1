#pragma once

#include <culvert/core/detail/thread_exit.hpp>
#include <culvert/lifetime/detail/raw_streams.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void RawStreams::put_first(std::uint64_t key, Clock& clock) noexcept {
  if (is_exiting_) return;
  if (entries_[0].clock == nullptr) at_thread_exit<&forget_all>();
  forget_finished();
  clock.retain();
  Entry moving{key, &clock};
  for (Entry& entry : entries_) {
    moving = std::exchange(entry, moving);
    if (moving.clock == nullptr) return;
    if (moving.key == key) return moving.clock->drop();
  }
  moving.clock->drop();
  has_more_ = true;
}

CULVERT_DETAIL_BODY void RawStreams::forget_finished() noexcept {
  Entry* kept = entries_;
  for (Entry& entry : entries_) {
    const Entry known = std::exchange(entry, {});
    if (known.clock == nullptr) return;
    if (known.clock->is_ended && known.clock->is_idle()) {
      known.clock->drop();
    } else {
      *kept++ = known;
    }
  }
}

CULVERT_DETAIL_BODY void RawStreams::forget_all() noexcept {
  auto& own = thread_part<RawStreams>();
  for (Entry& entry : own.entries_) Ref<Clock>::adopt(std::exchange(entry, {}).clock);
  own.has_more_ = own.is_exiting_ = true;
}

CULVERT_DETAIL_BODY void RawStreams::list(Context& context, List<RawUse>& uses) {
  forget_finished();
  const auto add = [&uses](Clock& clock) {
    uses.push_back({Ref<Clock>{&clock}, clock.is_ended ? clock.issued.load() : clock.next_tick()});
  };
  // What `cudaFreeHost` waits for is enough, and a barrier does not move a green stream's clock.
  bool needs_barrier = has_more_;
  for (const Entry& entry : entries_) {
    if (entry.clock == nullptr) break;
    if (entry.clock->green == nullptr) {
      add(*entry.clock);
    } else {
      needs_barrier = true;
    }
  }
  if (needs_barrier) add(UnknownStreams::clock_of(context));
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
