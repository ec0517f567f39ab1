#pragma once

#include <culvert/memory/detail/allocation/allocate.hpp>
#include <culvert/work/quick_path.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY Result<std::size_t> byte_size(Count count, std::size_t element_size,
                                                  const Call& call) {
  if (count.is_negative()) return call.invalid({"the length is negative: ", to_string(count)});
  if (count.value() > static_cast<std::size_t>(PTRDIFF_MAX) / element_size) {
    return call.invalid({count.value(), " elements of ", element_size,
                         " bytes overflow the largest possible size of ", PTRDIFF_MAX, " bytes"});
  }
  return count.value() * element_size;
}

inline std::size_t guard_for(MemoryKind kind) noexcept {
  const Watcher* const watching = watcher();
  return watching != nullptr && kind == MemoryKind::device ? watching->guard_bytes.load() : 0;
}

/// The resource's error, reported for `call`, with the size asked for and the free memory.
CULVERT_DETAIL_COLD inline Error explain_allocation(const Error& error, const Allocation& block,
                                                    std::size_t bytes, const Call& call) {
  std::string cause = text({error.cause(), "; asked for ", bytes, " bytes of ",
                            to_string(block.resource->kind()), " memory"});
  MemoryInfo info;
  if (error == cudaErrorMemoryAllocation && block.context != nullptr &&
      block.residence != Residence::pinned &&
      driver().MemGetInfo(&info.free, &info.total) == CUDA_SUCCESS) {
    cause += text({", and device ", block.context->device, " has ", to_string(info)});
  }
  if (error == cudaErrorMemoryAllocation && bytes <= block.resource->max_bytes())
    cause += describe_held_memory();
  return call.fail(error.code(), {cause});
}

inline Result<void> choose_resource(std::shared_ptr<MemoryResource>& resource, MemoryKind kind,
                                    const Context* context, const Call& call) {
  if (!resource) {
    CULVERT_DETAIL_ASSIGN(resource,
                          default_resource(kind, context != nullptr ? context->device : 0, call));
  } else if (resource->kind() != kind) {
    return call.invalid({"the resource gives ", to_string(resource->kind()),
                         " memory, but the buffer holds ", to_string(kind), " memory"});
  }
  return {};
}

/// Checks what a resource has given. `context` is that of the buffer, if it has one.
inline Result<void> check_given(const void* memory, const Context* context, const Call& call) {
  if (memory == nullptr || address_of(memory) % MemoryResource::alignment != 0) {
    return call.invalid({"the resource returned ", memory, ", which is null or not a multiple of ",
                         MemoryResource::alignment});
  }
  if (context == nullptr || !context->has_peers) return {};
  CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(memory, call));
  if (facts.residence != Residence::device || facts.device == context->device) return {};
  return call.fail(cudaErrorInvalidDevice, {"the resource gives memory of device ", facts.device,
                                            ", but the buffer is for device ", context->device});
}

/// For the bounds check: trades `memory` from a built-in pool for some that no buffer has just had,
/// if a few tries find any. Nothing is held back, so the program does not run out any sooner.
inline void* avoid_lately_freed(MemoryResource& source, void* memory, std::size_t bytes,
                                CUstream stream) {
  constexpr std::size_t most_tries = 8;
  constexpr std::size_t most_bytes = std::size_t{256} << 20;
  const Pool* const pool = state_of(source).pool;
  // A round becomes a graph only if its addresses repeat.
  if (pool == nullptr || pool->lasting.get() != &source || innermost_round() != nullptr)
    return memory;
  List<void*> refused;
  while (refused.size() < most_tries && (refused.size() + 1) * bytes <= most_bytes &&
         former_watcher().is_lately_freed(memory, bytes)) {
    const Result<void*> other = source.allocate(bytes, stream);
    if (!other) break;
    refused.push_back(std::exchange(memory, *other));
  }
  for (void* each : refused) source.deallocate(each, bytes, stream);
  return memory;
}

CULVERT_DETAIL_BODY Result<Ref<ResourceAllocation>> allocate(
    MemoryKind kind, std::size_t bytes, std::shared_ptr<MemoryResource> resource, Context* context,
    const StreamAccess* stream, const Call& call, HeldBy held_by) {
  if (context != nullptr) context = &context->base();  // Memory outlasts a green context.
  CULVERT_DETAIL_TRY(choose_resource(resource, kind, context, call));
  MemoryResource& source = *resource;
  const ReleaseMode mode = source.release_mode();
  if (mode == ReleaseMode::blocking) {
    sweep_if_crowded();
  } else {
    sweep(Sweep::quick);
  }
  auto block = make_block<ResourceAllocation>(context, kind, mode, std::move(resource));
  if (bytes == 0) return block;

  const RelaxedScope relaxed;
  CUstream handle = nullptr;
  // Make the resource's private stream now, even if only the free needs it. compute-sanitizer does
  // not order a stream after a synchronization that precedes its creation, and would report the
  // free as too early.
  if (context != nullptr) CULVERT_DETAIL_TRY(call(state_of(source).stream_in(*context, handle)));
  if (stream != nullptr) handle = stream->stream;
  guard_thread_exit(handle);
  // Guards must not make a program exceed a limit that it keeps to.
  const std::size_t guard =
      held_by == HeldBy::block && source.max_bytes() == unbounded ? guard_for(kind) : 0;
  if (stream != nullptr) free_in_order(*stream->lane, handle, 16);
  if (stream != nullptr) {
    bound_raw_work_in(*stream->context);
  } else {
    bound_raw_work(kind == MemoryKind::pinned ? HeldBack::pinned() : HeldBack::usual());
  }
  const auto attempt = [&](std::size_t returns) {
    if (stream != nullptr) free_in_order(*stream->lane, handle, returns);
    return source.allocate(bytes + 2 * guard, handle);
  };
  Result<void*> memory = attempt(16);
  if (is_out_of_memory(memory) && bytes <= source.max_bytes()) {
    memory = with_reclaim([&] {
      source.trim();
      return attempt(unbounded);
    });
  }
  if (!memory) return explain_allocation(memory.error(), *block, bytes, call);
  if (const Result<void> checked = check_given(*memory, context, call); !checked) {
    if (*memory != nullptr) source.deallocate(*memory, bytes + 2 * guard, handle);
    return checked.error();
  }
  if (guard != 0) *memory = avoid_lately_freed(source, *memory, bytes + 2 * guard, handle);
  block->data = static_cast<std::byte*>(*memory) + guard;
  block->bytes = block->room = bytes;
  block->guard = guard;
  if (const CUresult status =
          guard != 0 ? former_watcher().fill_guards(block->whole(), handle, call) : CUDA_SUCCESS) {
    driver().StreamSynchronize(handle);  // Nothing tracks the part of the work that was enqueued.
    return call(status).error();
  }
  if (stream == nullptr && context != nullptr &&
      (mode == ReleaseMode::stream_ordered || guard != 0)) {
    CULVERT_DETAIL_TRY(call(driver().StreamSynchronize(handle)));
  }
  return block;
}

/// A block from the shelf of `lane` or, if `lane` is null, from the pool's own shelf. May be null.
inline Ref<ResourceAllocation> reuse(MemoryKind kind, std::size_t bytes,
                                     const std::shared_ptr<MemoryResource>& resource,
                                     const Context& context, const Lane* lane) noexcept {
  const Pool* const pool = resource ? state_of(*resource).pool
                                    : process_part<Defaults>().usual_pool(kind, context.device);
  if (pool == nullptr || (resource && resource->kind() != kind) || guard_for(kind) != 0) return {};
  Ref<ResourceAllocation> block =
      Shelf::take(lane != nullptr ? lane->cache : pool->idle_shelf, *pool, context.base(), bytes);
  if (!block) return {};
  const std::shared_ptr<MemoryResource>& source = resource ? resource : pool->lasting;
  if (!account(*source, bytes, Flow::out)) return {};
  if (block->resource != source) block->resource = source;
  sweep_for_allocation();
  return block;
}

inline void allow_shelving(ResourceAllocation& block) {
  Pool* const pool = state_of(*block.resource).pool;
  if (pool != nullptr && block.data != nullptr && block.guard == 0) block.allow_shelving(*pool);
}

CULVERT_DETAIL_BODY Result<Ref<Allocation>> allocate_now(MemoryKind kind, std::size_t bytes,
                                                         std::shared_ptr<MemoryResource> resource,
                                                         Context* context, const Call& call,
                                                         HeldBy held_by) {
  if (in_callback()) return call.fail(cudaErrorNotPermitted);
  if (kind == MemoryKind::host) {
    context = nullptr;
  } else if (context == nullptr) {
    CULVERT_DETAIL_ASSIGN(context, current_context(call));
  }
  const bool shelved = kind == MemoryKind::pinned && held_by == HeldBy::block;
  if (shelved) {
    if (process_part<Defaults>().usual_pool(kind, context->device) == nullptr) {
      CULVERT_DETAIL_TRY(choose_resource(resource, kind, context, call));
    }
    if (Ref<Allocation> block = reuse(kind, bytes, resource, *context, nullptr)) return block;
    bound_raw_work(HeldBack::pinned());  // That fills the shelf again.
    if (Ref<Allocation> block = reuse(kind, bytes, resource, *context, nullptr)) return block;
  }
  ContextScope scope;
  if (context != nullptr) CULVERT_DETAIL_TRY(call(scope.enter(context->handle)));
  CULVERT_DETAIL_ASSIGN(Ref<ResourceAllocation> block, allocate(kind, bytes, std::move(resource),
                                                                context, nullptr, call, held_by));
  if (shelved) allow_shelving(*block);
  return Ref<Allocation>{std::move(block)};
}

/// Gives a block its first contents, and a fence for its first use elsewhere to wait for.
inline Result<Ref<Allocation>> deliver(Ref<Allocation> block, CUstream stream, bool is_new,
                                       Initializer initialize, const Call& call) {
  Lane& lane = *block->home();
  // Raw work may have used this memory before it was shelved.
  const Tick raw_until = std::exchange(block->raw_until, 0);
  if (is_new || !lane.has_marked(raw_until)) lane.note_work(stream, true);
  CULVERT_DETAIL_TRY(initialize(*block));
  CULVERT_DETAIL_TRY(call(lane.get_ready_fence(block->ready_fence)));
  return block;
}

/// Memory for deferred work that cannot come in a stream's order. It is ready at once, but raw work
/// on the stream may use it.
inline Result<Ref<Allocation>> allocate_for_capture(const StreamAccess& access, std::size_t bytes,
                                                    std::shared_ptr<MemoryResource> resource) {
  CULVERT_DETAIL_ASSIGN(
      Ref<Allocation> block,
      allocate_now(MemoryKind::device, bytes, std::move(resource), access.context, access.call));
  block->set_home(access.lane);
  block->is_on_unknown_stream = access.lane == nullptr;
  return block;
}

/// Tells `Temporaries` which blocks can be a buffer of `bytes` from `source`.
inline auto can_serve(std::size_t bytes, const MemoryResource& source) noexcept {
  return [bytes, &source](Tracked& block) {
    return static_cast<ResourceAllocation&>(block).can_serve(bytes, source);
  };
}

inline Ref<Allocation> serve_again(Tracked* temporary, std::size_t bytes) noexcept {
  Ref<Allocation> block{static_cast<Allocation*>(temporary)};
  if (block) block->bytes = bytes;
  return block;
}

/// The capture keeps the block, since raw work in it may use that.
inline Result<Ref<Allocation>> allocate_in_capture(const StreamAccess& access, std::size_t bytes,
                                                   std::shared_ptr<MemoryResource> resource) {
  CULVERT_DETAIL_TRY(choose_resource(resource, MemoryKind::device, access.context, access.call));
  Ref<Allocation> block;
  CULVERT_DETAIL_TRY(operate(access.sink, access.call, [&](Operation& operation) -> Result<void> {
    CULVERT_DETAIL_ASSIGN(const CaptureEdge edge, operation.capture_edge());
    CapturedTemporaries& temporaries = operation.capture->temporaries;
    block = serve_again(
        temporaries.take(operation.stream, {edge.nodes, edge.count}, can_serve(bytes, *resource))
            .get(),
        bytes);
    if (block) return {};
    CULVERT_DETAIL_ASSIGN(block, allocate_for_capture(access, bytes, resource));
    if (bytes == 0) return {};
    operation.capture->contents->keep(*block);
    temporaries.add(*block, operation.stream, operation.capture->serial);
    return {};
  }));
  return block;
}

inline Result<Ref<Allocation>> allocate_on(const Sink& sink, MemoryKind kind, std::size_t bytes,
                                           std::shared_ptr<MemoryResource> resource,
                                           const Call& call, Initializer initialize) {
  if (const Sink stream = sink.only_stream(); kind == MemoryKind::device && !in_callback()) {
    if (QuickPath quick{stream}; const Lane* const lane = quick.lane()) {
      if (Ref<Allocation> block = reuse(kind, bytes, resource, lane->stream_context, lane)) {
        return deliver(std::move(block), sink.stream, false, initialize, call);
      }
    }
  }
  StreamAccess access{sink, call};
  CULVERT_DETAIL_TRY(access.open());
  Context* const context = access.context;
  if (context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
  if (kind != MemoryKind::device || access.is_capturing()) {
    CULVERT_DETAIL_ASSIGN(
        Ref<Allocation> block,
        kind != MemoryKind::device  ? allocate_now(kind, bytes, std::move(resource), context, call)
        : sink.recording != nullptr ? allocate_for_capture(access, bytes, std::move(resource))
                                    : allocate_in_capture(access, bytes, std::move(resource)));
    CULVERT_DETAIL_TRY(initialize(*block));
    // Its first contents may be a copy that is still queued.
    if (!access.is_capturing() && !block->used_only_at_home()) {
      CULVERT_DETAIL_TRY(call(Fence::record(*context, access.stream, block->ready_fence)));
    }
    return block;
  }
  CULVERT_DETAIL_TRY(choose_resource(resource, kind, context, call));
  Ref<ResourceAllocation> block = reuse(kind, bytes, resource, *context, access.lane);
  const bool is_new = !block;
  if (is_new) {
    Shelf::make_way(access.lane->cache, bytes);
    CULVERT_DETAIL_ASSIGN(block,
                          allocate(kind, bytes, std::move(resource), context, &access, call));
    block->set_home(access.lane);
    allow_shelving(*block);
  }
  return deliver(std::move(block), access.stream, is_new, initialize, call);
}

inline Result<Ref<Allocation>> allocate_in_round(const Sink& sink, std::size_t bytes,
                                                 std::shared_ptr<MemoryResource> resource,
                                                 const Call& call, Initializer initialize) {
  Temporaries& temporaries = sink.recording->temporaries;
  if (!temporaries.blocks().empty() && bytes >= temporaries.least_bytes) {
    CULVERT_DETAIL_TRY(
        choose_resource(resource, MemoryKind::device, sink.recording->context, call));
    if (Ref<Allocation> block = serve_again(temporaries.take(can_serve(bytes, *resource)), bytes)) {
      CULVERT_DETAIL_TRY(initialize(*block));
      return block;
    }
  }
  CULVERT_DETAIL_ASSIGN(Ref<Allocation> block, allocate_on(sink, MemoryKind::device, bytes,
                                                           std::move(resource), call, initialize));
  temporaries.add(*block);
  return block;
}

CULVERT_DETAIL_BODY void announce(const CallTarget& target, const Use& whole, const Call& call) {
  const Sink& sink = Internals::sink(target);
  if (Watcher* const watching = watcher()) watching->note_buffer(whole, &sink, call);
  if (sink.recording != nullptr)
    (sink.recording->*indirectly(&Recording::note_allocation))(*whole.owner);
}

CULVERT_DETAIL_BODY Result<Ref<Allocation>> allocate_for(const CallTarget& target, MemoryKind kind,
                                                         Count count, std::size_t element_size,
                                                         std::shared_ptr<MemoryResource> resource,
                                                         const Call& call, Initializer initialize) {
  const Sink& sink = Internals::sink(target);
  const Result<std::size_t> bytes = byte_size(count, element_size, call);
  if (!bytes) return refuse(target, bytes.error());
  if (sink.recording != nullptr) (sink.recording->*indirectly(&Recording::expect_allocation))();
  Result<Ref<Allocation>> block =
      sink.recording != nullptr && kind == MemoryKind::device && *bytes != 0
          ? allocate_in_round(sink, *bytes, std::move(resource), call, initialize)
          : allocate_on(sink, kind, *bytes, std::move(resource), call, initialize);
  if (!block) return refuse(target, block.error());
  announce(target, (*block)->whole(), call);
  return block;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
