#pragma once

// One thread's memcpy is what limits a pageable copy. Here several threads each keep two pinned
// chunks in flight: one being copied by the host while the link carries the other.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/scope_exit.hpp>
#include <culvert/core/detail/start_thread.hpp>
#include <culvert/memory/detail/allocation/allocate.hpp>
#include <culvert/memory/staging.hpp>
#include <culvert/stream/stream.hpp>

#include <atomic>
#include <cstring>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

class StagedCopy {
 public:
  /// Makes the copy, blocking, after the work on the operation's stream. False, with nothing
  /// copied, if staging is off, busy or short of memory.
  static Result<bool> run(Operation& operation, const CopyWork& work, CopyDirection direction) {
    const StagingOptions options = staging_options();
    std::size_t threads = options.threads;
    // A thread with fewer than two chunks does not repay its start.
    for (const std::size_t limit : {work.width / (2 * options.chunk_bytes), usable_cores()}) {
      if (limit < threads) threads = limit;
    }
    if (threads < 2) return false;

    const RelaxedScope relaxed;
    CULVERT_DETAIL_TRY(operation.await_turn());
    std::atomic<bool>& busy = process().parts.get<Staging>().busy;
    if (busy.exchange(true)) return false;
    const ScopeExit turn{[&busy] { busy = false; }};

    Context& context = *operation.context;
    const Call& call = operation.call;
    // A new stream, since on each worker the per-thread default stream would be a different one.
    const Result<Stream> link = create_stream(context, {}, call);
    const auto pinned = builtin_resource(MemoryKind::pinned, context.device, call);
    // Without a pool, each copy's chunks would wait for a blocking release.
    if (!link || !pinned || (*pinned)->release_mode() == ReleaseMode::blocking) return false;
    const auto chunks = allocate_now(MemoryKind::pinned, 2 * threads * options.chunk_bytes, *pinned,
                                     &context, call);
    if (!chunks) return false;

    StagedCopy copy{work, direction, options.chunk_bytes, context, Internals::sink(*link).stream};
    copy.share_out(threads, static_cast<std::byte*>((*chunks)->data));
    copy.note(driver().StreamSynchronize(copy.link_));
    CULVERT_DETAIL_TRY(call(copy.status_));
    return true;
  }

 private:
  /// A pinned chunk, and the part of the copy that is passing through it.
  struct Slot {
    std::byte* memory;
    Ref<Fence> fence{};
    std::size_t offset = 0;
    std::size_t bytes = 0;
  };

  StagedCopy(const CopyWork& work, CopyDirection direction, std::size_t chunk, Context& context,
             CUstream link) noexcept
      : from_(static_cast<const std::byte*>(work.source)),
        to_(static_cast<std::byte*>(work.destination)),
        bytes_(work.width),
        chunk_(chunk),
        direction_(direction),
        context_(context),
        link_(link) {}

  void share_out(std::size_t threads, std::byte* memory) {
    List<std::thread> workers(threads - 1);
    for (std::size_t i = 1; i < threads; ++i) {
      // Chunks are claimed one by one, so if a thread fails to start, the others do its part.
      try_start_thread(workers[i - 1], [this, own = memory + 2 * i * chunk_] { work(own); });
    }
    work(memory);
    for (std::thread& worker : workers) {
      if (worker.joinable()) worker.join();
    }
  }

  void work(std::byte* memory) noexcept {
    note(run_in(context_, [&] {
      Slot cells[] = {{memory}, {memory + chunk_}};
      for (std::size_t turn = 0;; ++turn) {
        Slot& slot = cells[turn % 2];
        if (const CUresult status = finish(slot)) return status;
        slot.offset = next_.fetch_add(chunk_);
        if (slot.offset >= bytes_ || status_ != CUDA_SUCCESS) return finish(cells[(turn + 1) % 2]);
        if (const CUresult status = start(slot)) return status;
      }
    }));
  }

  CUresult start(Slot& slot) noexcept {
    slot.bytes = bytes_ - slot.offset < chunk_ ? bytes_ - slot.offset : chunk_;
    CopyWork leg{from_ + slot.offset, slot.memory, slot.bytes};
    if (direction_ == CopyDirection::to_device) {
      std::memcpy(slot.memory, from_ + slot.offset, slot.bytes);
      leg = {slot.memory, to_ + slot.offset, slot.bytes};
    }
    leg.direction = direction_;
    const CUresult status = issue(leg, link_);
    return status == CUDA_SUCCESS ? Fence::record(context_, link_, slot.fence) : status;
  }

  CUresult finish(Slot& slot) noexcept {
    const std::size_t bytes = std::exchange(slot.bytes, 0);
    if (bytes == 0) return CUDA_SUCCESS;
    const CUresult status = driver().EventSynchronize(slot.fence->event());
    if (status == CUDA_SUCCESS && direction_ == CopyDirection::to_host) {
      std::memcpy(to_ + slot.offset, slot.memory, bytes);
    }
    return status;
  }

  void note(CUresult status) noexcept {
    CUresult none = CUDA_SUCCESS;
    status_.compare_exchange_strong(none, status);
  }

  const std::byte* from_;
  std::byte* to_;
  std::size_t bytes_;
  std::size_t chunk_;
  CopyDirection direction_;
  Context& context_;
  CUstream link_;
  std::atomic<std::size_t> next_{0};
  std::atomic<CUresult> status_{CUDA_SUCCESS};
};

}  // namespace detail

CULVERT_DETAIL_BODY StagingOptions staging_options() {
  auto& staging = detail::process_part<detail::Staging>();
  const std::scoped_lock lock{staging.mutex};
  return staging.options;
}

CULVERT_DETAIL_BODY Result<void> set_staging_options(StagingOptions options, Location where) {
  constexpr unsigned most_threads = 64;
  constexpr std::size_t least = std::size_t{4} << 10;
  constexpr std::size_t most = std::size_t{256} << 20;
  const detail::Call call{"set_staging_options", where};
  if (options.threads > most_threads) {
    return call.invalid({options.threads, " threads exceed the limit of ", most_threads});
  }
  if (options.chunk_bytes < least || options.chunk_bytes > most) {
    return call.invalid(
        {"a chunk of ", options.chunk_bytes, " bytes is outside ", least, " to ", most});
  }
  auto& staging = detail::process_part<detail::Staging>();
  const std::scoped_lock lock{staging.mutex};
  staging.options = options;
  staging.min_bytes = options.min_bytes;
  return {};
}

CULVERT_DETAIL_BODY std::string culvert_describe(const StagingOptions& options) {
  return detail::text({"StagingOptions(", options.threads, " threads, chunks of ",
                       options.chunk_bytes, " bytes, from ", options.min_bytes, " bytes on)"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
