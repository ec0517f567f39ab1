#pragma once

#include <culvert/memory/detail/growth/growable_block.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY GrowableBlock::Extent::Extent(Ref<Reservation> reservation, Lane* lane)
    : Tracked(reservation->context), memory(std::move(reservation)) {
  set_home(lane);
}

CULVERT_DETAIL_BODY GrowableBlock::Extent::~Extent() {
  if (pinned == 0) return;
  memory->unpin(pinned);
  memory->unmap_spare();
}

CULVERT_DETAIL_BODY Readiness GrowableBlock::Extent::poll() noexcept {
  if (!is_unmapping) {
    if (held_bytes == 0) held_bytes = memory->mapped();
    expect_raw_work();
    const Readiness uses = Tracked::poll();
    if (uses != Readiness::ready || pinned == 0) return uses;
    memory->unpin(std::exchange(pinned, 0));
    is_unmapping = true;
  }
  return memory->unmap_share();
}

CULVERT_DETAIL_BODY GrowableBlock::Addresses::Addresses(Ref<Reservation> reservation, Lane* lane)
    : Tracked(reservation->context), memory(std::move(reservation)) {
  set_home(lane);
}

CULVERT_DETAIL_BODY GrowableBlock::GrowableBlock(Ref<Reservation> reservation, Lane* lane,
                                                 std::size_t most_bytes)
    : Proxy(reservation->context, &stand_for),
      memory_(std::move(reservation)),
      addresses_(make_block<Addresses>(memory_, lane)),
      most_bytes_(most_bytes),
      extent_(make_block<Extent>(memory_, lane)) {
  residence = Residence::device;
  serial = next_serial();
  set_home(lane);
  addresses_->entry.add(*addresses_, data(), memory_->length);
  open_views(*this);
  set_bytes(0);
}

CULVERT_DETAIL_BODY GrowableBlock::~GrowableBlock() {
  if (anchor != nullptr) give_back_anchor(*this);
}

CULVERT_DETAIL_BODY void GrowableBlock::stand_for(Proxy& proxy, List<Ref<Block>>& tracked) {
  auto& self = static_cast<GrowableBlock&>(proxy);
  const std::scoped_lock lock{self.mutex};
  tracked.push_back(self.extent_);
  if (self.growth_ && !self.growth_->ready_fence->is_known_done()) tracked.push_back(self.growth_);
}

CULVERT_DETAIL_BODY Result<void> GrowableBlock::zero(const CallTarget& target, const char* name,
                                                     const Use& added) {
  constexpr std::byte nothing[1]{};
  return fill_bytes(target, name, added, nothing);
}

CULVERT_DETAIL_BODY Result<Ref<GrowableBlock>> GrowableBlock::create(const CallTarget& target,
                                                                     const char* name, Count count,
                                                                     std::size_t element_size) {
  const Sink& sink = Internals::sink(target);
  const auto make = [&]() -> Result<Ref<GrowableBlock>> {
    StreamAccess stream{sink, {name, target.location()}};
    CULVERT_DETAIL_ASSIGN(const std::size_t bytes, byte_size(count, element_size, stream.call));
    CULVERT_DETAIL_TRY(stream.open());
    if (stream.context == nullptr) return stream.call.fail(cudaErrorStreamCaptureInvalidated);
    sweep(Sweep::quick);
    stream.is_capturing() ? bound_raw_work() : bound_raw_work_in(*stream.context);
    const RelaxedScope relaxed;
    auto memory = make_block<Reservation>(&stream.context->base());
    CULVERT_DETAIL_TRY(memory->reserve(bytes, stream.call));
    return make_block<GrowableBlock>(std::move(memory), stream.lane, bytes);
  };
  Result<Ref<GrowableBlock>> block = make();
  if (!block) return refuse(target, block.error());
  return block;
}

CULVERT_DETAIL_BODY void GrowableBlock::set_bytes(std::size_t bytes) noexcept {
  bytes_ = bytes;
  if (reach_ < bytes) reach_ = bytes;
  anchor->limit.store(memory_->start + bytes, std::memory_order_relaxed);
}

CULVERT_DETAIL_BODY Result<void> GrowableBlock::await_borrowers(const Call& call) {
  const Deadline limit{std::chrono::seconds{10}};
  for (const Position& end : known_work()) {
    while (!end.is_passed()) {
      if (limit.pause()) continue;
      return call.fail(cudaErrorTimeout,
                       {"the buffer was lent by DLPack, so growing again waits for the whole "
                        "device, whose work is not done after 10 s"});
    }
  }
  // A loan that is still open holds one of these.
  const bool is_lent = is_shared() || addresses_->is_shared();
  CULVERT_DETAIL_TRY(call(barrier(*context)));
  awaits_barrier_ = false;
  if (!is_lent) has_unseen_users = addresses_->has_unseen_users = false;
  return {};
}

CULVERT_DETAIL_BODY Result<void> GrowableBlock::grow(const StreamAccess& stream, std::size_t bytes,
                                                     Filler fill) {
  const Call& call = stream.call;
  MemoryInfo info;
  const bool is_large = bytes - bytes_ > std::size_t{1} << 30;
  if (is_large) CULVERT_DETAIL_TRY(call(driver().MemGetInfo(&info.free, &info.total)));
  CULVERT_DETAIL_ASSIGN(const auto counter,
                        default_resource(MemoryKind::device, context->device, call));
  const auto attempt = [&] { return memory_->map(bytes, counter); };
  // What can never fit must not take all memory from other threads, even for a moment.
  const CUresult status =
      is_large && bytes > info.total ? CUDA_ERROR_OUT_OF_MEMORY : with_reclaim(attempt);
  if (status == CUDA_ERROR_OUT_OF_MEMORY &&
      driver().MemGetInfo(&info.free, &info.total) == CUDA_SUCCESS) {
    return call.fail(
        cudaErrorMemoryAllocation,
        {"out of memory; asked to grow from ", bytes_, " to ", bytes, " bytes, and device ",
         context->device, " has ", to_string(info), describe_held_memory()});
  }
  CULVERT_DETAIL_TRY(call(status));

  if (awaits_barrier_) CULVERT_DETAIL_TRY(await_borrowers(call));
  for (const Position& last : last_uses_)
    CULVERT_DETAIL_TRY(call(last.fence->hold_back(stream.stream)));
  reach_ = reach_ < bytes ? bytes : reach_;  // The zeroing may be enqueued, whatever fails later.
  CULVERT_DETAIL_TRY(
      fill(Use{to_pointer(memory_->start + bytes_), bytes - bytes_, Access::write, this}));
  Ref<Growth> growth = make_block<Growth>();
  growth->set_home(stream.lane);
  CULVERT_DETAIL_TRY(call(stream.lane->get_ready_fence(growth->ready_fence)));
  if (!growth->ready_fence) growth.reset();
  last_uses_.clear();
  if (home() != stream.lane) set_home(nullptr);
  set_bytes(bytes);
  const std::scoped_lock lock{mutex};  // It ends before `growth`, which takes the old one.
  std::swap(growth, growth_);
  return {};
}

CULVERT_DETAIL_BODY Result<void> GrowableBlock::note_last_uses(const StreamAccess& stream) {
  last_uses_.prune();
  if (stream.lane->is_foreign()) {  // Raw work there may use them too.
    Position end;
    CULVERT_DETAIL_TRY(stream.call(stream.lane->mark_end(stream.stream, end)));
    last_uses_.note(std::move(end));
  }
  awaits_barrier_ = has_unseen_users || addresses_->has_unseen_users;
  const auto note = [this](Lane& lane) {
    if (Position last; lane.cover(last)) last_uses_.note(std::move(last));
  };
  extent_->each_lane(note);
  addresses_->each_lane(note);
  return {};
}

CULVERT_DETAIL_BODY void GrowableBlock::retire_extent() {
  // An `Enqueue`, a round or a texture that holds the proxy may use the memory at any later time.
  // So may whatever holds the addresses, such as a graph that was given a bare pointer.
  if (reach_ == bytes_ || is_shared() || addresses_->is_shared() ||
      !memory_->has_spare_beyond(bytes_))
    return;
  Ref<Extent> other = make_block<Extent>(memory_, extent_->home());
  {
    const std::scoped_lock lock{mutex};
    std::swap(other, extent_);
  }
  List<Ref<Block>> lanes;
  addresses_->each_lane([&lanes](Lane& lane) { lanes.push_back(Ref<Block>{&lane}); });
  for (const Ref<Block>& each : lanes) {
    if (auto& lane = static_cast<Lane&>(*each); !other->is_kept_by(lane)) other->keep_for(lane);
  }
  if (addresses_->has_unseen_users) other->has_unseen_users = true;
  // A graph that holds the old extent may be launched after any later growth, and use that too.
  other->pinned = other->is_shared() ? unbounded : reach_;
  memory_->pin(other->pinned);
  memory_->need(reach_ = bytes_);
  serial = next_serial();  // These addresses may get other memory.
}

CULVERT_DETAIL_BODY Result<void> GrowableBlock::resize(const CallTarget& target, const char* name,
                                                       Count count, std::size_t element_size,
                                                       Filler fill) {
  const Sink& sink = Internals::sink(target);
  const auto change = [&]() -> Result<void> {
    StreamAccess stream{sink, {name, target.location()}};
    const Call& call = stream.call;
    CULVERT_DETAIL_ASSIGN(const std::size_t bytes, byte_size(count, element_size, call));
    if (bytes > most_bytes_) {
      return call.invalid({count.value(), " elements exceed the ", most_bytes_ / element_size,
                           " that the buffer was created for"});
    }
    CULVERT_DETAIL_TRY(stream.open());
    if (stream.is_deferred()) {
      if (bytes == bytes_) return {};
      return call.refused_in_capture(
          "the new elements would be zeroed only if the graph ran, and again each time");
    }
    if (stream.context->device != context->device) {
      return call.invalid({"the buffer is on device ", context->device,
                           " and the stream on device ", stream.context->device});
    }
    catch_up(stream.stream);
    const RelaxedScope relaxed;
    const std::size_t before = bytes_;
    Result<void> outcome;
    if (bytes > before) {
      outcome = grow(stream, bytes, fill);
    } else if (bytes < before) {
      CULVERT_DETAIL_TRY(note_last_uses(stream));
      set_bytes(bytes);
    }
    if (Watcher* const watching = watcher(); watching != nullptr && bytes_ != before)
      watching->note_buffer({data(), bytes, Access::write, this}, bytes > before ? &sink : nullptr,
                            call);
    retire_extent();
    return outcome;
  };
  const Result<void> outcome = change();
  return outcome ? outcome : refuse(target, outcome.error());
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
