#pragma once

#include <culvert/memory/detail/allocation/allocation.hpp>
#include <culvert/work/open_round.hpp>
#include <culvert/work/watcher.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Allocation::Allocation(Context* owner, MemoryKind kind, ReleaseMode release,
                                           std::shared_ptr<MemoryResource> from)
    : Tracked(owner != nullptr ? &owner->base() : nullptr),
      resource(std::move(from)),
      mode_(release) {
  residence = residence_of(kind);
  serial = next_serial();
}

CULVERT_DETAIL_BODY Allocation::~Allocation() {
  give_back(release_stream_);
  if (anchor != nullptr) give_back_anchor(*this);
}

CULVERT_DETAIL_BODY Ownership::Ownership(Ref<Allocation> block) : block_(std::move(block)) {
  open_views(*block_);
  block_->is_spare.store(false, std::memory_order_release);
  block_->entry.add(*block_, block_->data, block_->bytes);
  block_->is_internal = false;
}

CULVERT_DETAIL_BODY void Ownership::end() noexcept {
  if (!block_->is_shared()) outlast_notes(*block_, block_->bytes);
  if (close_views(*block_) && block_->mode() != ReleaseMode::blocking) {
    block_->raw_until = 0;
    block_->expect_raw_work();
  }
  if (block_->home() == nullptr && block_->is_for_any_stream()) block_->has_unseen_users = true;
  block_.reset();
}

CULVERT_DETAIL_BODY bool Allocation::is_for_any_stream() const noexcept {
  // A blocking release waits for all work by itself, and adopted memory is its deleter's to order.
  if (!resource || context == nullptr || data == nullptr || is_internal || is_on_unknown_stream ||
      mode_ == ReleaseMode::blocking || process().exiting)
    return false;
  const Pool* const pool = state_of(*resource).pool;
  return pool == nullptr || pool->expects_raw_work;
}

CULVERT_DETAIL_BODY void Allocation::set_held_back(bool held) noexcept {
  if (std::exchange(is_held_back_, held) == held) return;
  Pool* const pool = pool_ ? pool_.get() : resource ? state_of(*resource).pool : nullptr;
  if (pool != nullptr) pool->held_back += held ? bytes : 0 - bytes;
}

CULVERT_DETAIL_BODY void Allocation::give_back(CUstream stream) noexcept {
  entry.remove();
  set_held_back(false);
  if (guard != 0 && data != nullptr) former_watcher().check_guards(*this);
  void* const memory = std::exchange(data, nullptr);
  if (memory == nullptr) return;
  if (resource) {
    resource->deallocate(static_cast<std::byte*>(memory) - guard, bytes + 2 * guard, stream);
  } else if (pool_) {
    pool_->give_back(memory, stream);
  }
}

CULVERT_DETAIL_BODY Readiness Allocation::poll() noexcept {
  held_bytes = bytes;
  if (returning_on != nullptr) {
    ContextScope scope;
    if (returning_in != context->handle) static_cast<void>(scope.enter(returning_in));
    give_back(returning_on);
  }
  if (data == nullptr) {
    raw_until = 0;
    has_unseen_users = false;
  } else if (mode_ != ReleaseMode::blocking) {
    expect_raw_work();
    if (std::exchange(is_on_unknown_stream, false)) has_unseen_users = true;
  }
  forget_joined_lanes();
  // Memory that one stream used goes back in that stream's order, with no event. Guards can
  // be read only once the work is done, but a foreign stream may never tell when that is.
  const bool is_ordered =
      mode_ == ReleaseMode::stream_ordered && home() != nullptr && !has_unseen_users && !has_table;
  const bool returnable = is_ordered && used_only_at_home() && (guard == 0 || raw_until != 0);
  const std::uint64_t heir = is_ordered && !returnable && guard == 0 && pool_ ? home()->serial : 0;
  if (returnable) {
    if (const OwnedLane::Visit visit{*home()}) {
      give_back(visit->stream);
      visit->has_frees = true;
    }
    if (data == nullptr) return Readiness::ready;
  }
  if (const Readiness uses = await_uses(returnable); uses != Readiness::ready) {
    set_held_back(data != nullptr);
    if (heir != 0 && data != nullptr) {
      history().give_back = [](Tracked& self, CUstream stream) noexcept {
        static_cast<Allocation&>(self).give_back(stream);
      };
      history().heir = heir;  // Last, since another thread may free the memory from now on.
    }
    return uses;
  }
  set_held_back(false);
  if (data == nullptr) return Readiness::ready;
  if (context != nullptr && (pool_ || resource)) {
    const CUresult status = pool_ ? get_private_stream(*context, release_stream_)
                                  : state_of(*resource).stream_in(*context, release_stream_);
    if (status != CUDA_SUCCESS && !is_lost(status)) return Readiness::waiting;
  }
  return mode_ == ReleaseMode::blocking ? Readiness::blocking : Readiness::ready;
}

CULVERT_DETAIL_BODY Result<Context*> check_adoption(const void* data, std::size_t bytes,
                                                    MemoryKind kind, ReleaseMode mode,
                                                    const Call& call) {
  if (mode == ReleaseMode::stream_ordered) {
    return call.invalid({"a deleter is given no stream: use ReleaseMode::when_idle or blocking"});
  }
  if (data == nullptr && bytes != 0) return call.invalid({"the pointer is null"});
  if (mode == ReleaseMode::blocking) sweep_if_crowded();
  if (kind == MemoryKind::host) return nullptr;
  CULVERT_DETAIL_TRY(load_driver(call));
  if (data == nullptr) return current_context(call);
  CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(data, call));
  if (facts.residence != residence_of(kind)) {
    return call.invalid({"the memory at ", data, " is not ", to_string(kind), " memory"});
  }
  return kind == MemoryKind::device ? context_on(facts.device, call) : current_context(call);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
