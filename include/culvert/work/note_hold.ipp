#pragma once

#include <culvert/work/note_hold.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Whether work at one place may have to follow earlier work at the other, on another thread.
inline bool places_meet(const WorkPlace& a, const WorkPlace& b) noexcept {
  if (a.is_ordered && b.is_ordered) return true;
  if (a.device != b.device && a.device != WorkPlace::any_device &&
      b.device != WorkPlace::any_device)
    return false;
  if (a.stream == nullptr || b.stream == nullptr) return true;
  if (a.stream == CU_STREAM_LEGACY || b.stream == CU_STREAM_LEGACY)
    return a.may_block && b.may_block;
  return a.stream == b.stream && a.stream != CU_STREAM_PER_THREAD;
}

CULVERT_DETAIL_BODY void NoteHold::prepare(const WorkPlace& place) noexcept {
  place_ = place;
  own_ = &thread_part<Own>();
}

CULVERT_DETAIL_BODY NoteHold* NoteHold::find(const WorkPlace& place, const Own& own,
                                             std::uint64_t serial) noexcept {
  for (NoteHold* hold = process_part<All>().newest; hold != nullptr; hold = hold->older_) {
    if (hold->own_ != &own && hold->serial_ <= serial && !hold->is_overtaken_ &&
        places_meet(place, hold->place_))
      return hold;
  }
  return nullptr;
}

CULVERT_DETAIL_BODY bool NoteHold::enlist() noexcept {
  All& all = process_part<All>();
  const std::scoped_lock lock{all.mutex};
  if (find(place_, *own_, all.serial) != nullptr) return false;
  older_ = all.newest;
  all.newest = this;
  serial_ = ++all.serial;
  is_overtaken_ = false;
  ++own_->count;
  ++all.count;
  return is_held_ = true;
}

CULVERT_DETAIL_BODY bool NoteHold::delist() noexcept {
  All& all = process_part<All>();
  const std::scoped_lock lock{all.mutex};
  NoteHold** link = &all.newest;
  while (*link != this) link = &(*link)->older_;
  *link = older_;
  --own_->count;
  --all.count;
  is_held_ = false;
  return is_overtaken_;
}

CULVERT_DETAIL_BODY void NoteHold::await(const WorkPlace& place, FunctionRef<void()> enqueue_own) {
  if (!any_elsewhere() || this_thread().in_callback) return;
  All& all = process_part<All>();
  const Own& own = thread_part<Own>();
  std::uint64_t serial = 0;
  {
    const std::scoped_lock lock{all.mutex};
    serial = all.serial;
    if (find(place, own, serial) == nullptr) return;
  }
  enqueue_own();
  if (own.count != 0) return;
  for (const Deadline deadline{patience};;) {
    const bool is_late = !deadline.pause();
    const std::scoped_lock lock{all.mutex};
    NoteHold* const hold = find(place, own, serial);
    if (hold == nullptr) return;
    hold->is_overtaken_ = is_late;
  }
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
