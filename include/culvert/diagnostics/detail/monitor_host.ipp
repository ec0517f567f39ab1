#pragma once

// What the monitor does when the host waits, makes a buffer or a graph, or meets a fault.

#include <culvert/diagnostics/detail/monitor.hpp>
#include <culvert/stream/event.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

struct Monitor::Awaited final : Attachment {
  explicit Awaited(const Call& of) noexcept : call(of) {}

  const Call call;
  const std::int64_t start = host_time();
  List<Ref<ClockSnapshot>> snapshots;
};

inline Ref<Attachment> Monitor::begin_wait(const AwaitedWork& awaited, const Call& call) {
  auto wait = Ref<Awaited>::adopt(new Awaited{call});
  if (!races_) return wait;
  Ref<WatchedStream> watched_stream{
      awaited.lane != nullptr ? watched_stream_of(*awaited.lane, awaited.stream) : nullptr};
  if (awaited.lane == nullptr && awaited.stream != nullptr) {
    StreamAccess own{{awaited.stream}, call};
    if (own.open() && !own.is_capturing())
      watched_stream = Ref<WatchedStream>{watched_stream_of(*own.lane, own.stream)};
  }

  const Guard guard{*this};
  if (watched_stream) {
    model_.begin(*watched_stream);
    wait->snapshots.push_back(model_.snapshot(*watched_stream));
  }
  bool is_unseen = false;
  if (awaited.event != nullptr && awaited.recorded_in != EventBlock::never) {
    ClockSnapshot* const snapshot = model_.recorded(address_of(awaited.event));
    is_unseen = !ClockSnapshot::is_trusted(snapshot, awaited.recorded_in == EventBlock::unknown);
    if (!is_unseen && snapshot != nullptr) wait->snapshots.push_back(Ref<ClockSnapshot>{snapshot});
  }
  if (!is_unseen && awaited.context == nullptr && awaited.block == nullptr) return wait;
  for (ModelStream* model_stream : model_.streams()) {
    bool counts =
        is_unseen ? model_stream->held.empty()
                  : awaited.context != nullptr && awaited.context->device == model_stream->device;
    for (std::size_t i = 0; awaited.block != nullptr && i != note_of(*awaited.block).by_site.size();
         ++i)
      counts =
          counts || note_of(*awaited.block).by_site[i]->source.get() == model_stream->source.get();
    if (counts) wait->snapshots.push_back(model_.snapshot(*model_stream));
  }
  return wait;
}

inline void Monitor::end_wait(Attachment& attachment, bool reached) {
  constexpr std::int64_t noticeable = 10'000;  // A query that returns at once is left out.
  const auto& wait = static_cast<const Awaited&>(attachment);
  const std::int64_t length = host_time() - wait.start;
  if (timeline.file.is_open() && length >= noticeable) {
    timeline.file.add_here(
        "X", wait.start,
        {",\"dur\":", json_time(length), ",\"name\":", json_string(wait.call.operation),
         R"(,"cat":"wait","args":{"line":)",
         json_string(text({wait.call.where.file_name(), ":", wait.call.where.line()})), "}"});
  }
  if (!reached) return;
  if (bounds_ && !in_callback()) read_guards(nullptr);
  if (Inspector* const deep = inspector_) deep->poll();
  const Guard guard{*this, true};
  for (const Ref<ClockSnapshot>& snapshot : wait.snapshots) model_.learn(*snapshot);
}

/// The closure of the latest callback on this thread.
inline const void*& running_closure() noexcept {
  static thread_local const void* closure = nullptr;
  return closure;
}

/// The host does not learn from this. If it did, a race would be found only while the GPU lags.
inline void Monitor::note_callback(const void* closure) { running_closure() = closure; }

inline void Monitor::note_flag(const void* word, std::uint64_t value, bool stores) {
  if (!races_) return;
  if (Inspector* const deep = inspector_) deep->poll();
  const Guard guard{*this, true};
  if (BufferNote* const note = note_at(word)) {
    stores
        ? model_.host_stores(
              *note, address_of(word), value,
              this_thread().in_callback ? model_.recorded(address_of(running_closure())) : nullptr)
        : model_.learn(*note, address_of(word), value);
  }
}

inline void Monitor::note_buffer(const Use& whole, const Sink* sink, const Call& call) {
  if (Inspector* const deep = inspector_) deep->note_buffer(whole, call);
  Tracked& block = *whole.owner;
  // A round without steps has enqueued all its notes, and may have no further part.
  const Recording* const recording = sink != nullptr ? sink->recording : nullptr;
  const bool is_noted = recording != nullptr && (recording->kind != Destination::Kind::round ||
                                                 recording->holdings->watched);
  Ref<WatchedStream> watched_stream;
  if (sink != nullptr && !is_noted && races_ &&
      (block.ready_fence || block.residence == Residence::device)) {
    StreamAccess access{*sink, call};
    if (access.open() && !access.is_capturing())
      watched_stream = Ref<WatchedStream>{watched_stream_of(*access.lane, access.stream)};
  }
  const Guard guard{*this};
  BufferNote& note = note_of(block);
  if (note.made == nullptr) note.made = &site_of(call.operation, false, call.where);
  const std::uint64_t counted = note.usage != nullptr ? note.bytes : 0;
  note.usage =
      &usage_[block.residence == Residence::unknown ? 0 : static_cast<int>(block.residence) - 1];
  note.usage->change(whole.bytes - counted);
  // A buffer that grows again sees to the order of those bytes itself.
  if (whole.bytes < counted) {
    const std::uint64_t end = note.begin + whole.bytes;
    for (const Ref<SiteAccesses>& accesses : note.by_site) accesses->visits.forget(0, end);
  }
  if (note.guarded_in == nullptr) {
    note.begin = address_of(whole.data);
    note.bytes = whole.bytes;
  }
  const Step first_contents{Step::Kind::first_contents, Ref<MemoryLog>{&note}};
  if (is_noted) deferred_steps_of(*recording->holdings).steps.push_back(first_contents);
  if (!watched_stream) return;
  model_.begin(*watched_stream);
  model_.add(*watched_stream, first_contents);
}

inline CUresult Monitor::fill_guards(const Use& whole, CUstream stream, const Call& call) {
  Tracked& block = *whole.owner;
  WatchedContext& watched_context = watched_context_of(*block.context);
  BufferNote* note = nullptr;
  {
    const Guard guard{*this};
    note = &note_of(block);
    note->made = &site_of(call.operation, false, call.where);
    note->begin = address_of(whole.data);
    note->bytes = whole.bytes;
  }
  const CUresult status = note->fill_guards(stream);
  if (status != CUDA_SUCCESS) return status;
  note->guarded_in = &watched_context;
  Inspector* const deep = inspector_;
  return deep != nullptr ? deep->note_guarded(*note, block, stream) : status;
}

inline void Monitor::check_guards(Tracked& block) noexcept {
  auto* const note = static_cast<BufferNote*>(block.history().watched.get());
  read_guards(note, block.returning_on != nullptr);
  if (Inspector* const deep = inspector_; deep != nullptr && note != nullptr)
    deep->note_freed(*note);
  const Guard guard{*this, true};
}

inline void Monitor::read_guards(BufferNote* only, bool only_forgets) {
  const std::scoped_lock reading{reading_guards_};
  List<Ref<MemoryLog>> due;
  List<Ref<WatchedStream>> due_on;
  if (only != nullptr) due.push_back(Ref<MemoryLog>{only});
  if (const Guard guard{*this}; only == nullptr || only->last_stream) {
    unchecked_.erase_if([&](const Ref<MemoryLog>& memory_log) {
      auto& note = static_cast<BufferNote&>(*memory_log);
      if (only != nullptr ? &note != only : !note.last_stream->has_passed(note.last_number))
        return false;
      due_on.push_back(std::move(note.last_stream));
      if (only == nullptr) due.push_back(memory_log);
      return true;
    });
  }
  for (const Ref<MemoryLog>& memory_log : due) {
    auto& note = static_cast<BufferNote&>(*memory_log);
    if (only_forgets) {
      const Guard guard{*this};
      note.guarded_in = nullptr;
    }
    const bool is_held_up = note.guarded_in != nullptr && note.guarded_in->is_held_up();
    const std::string damage = note.guarded_in != nullptr && !is_held_up ? note.read_guards() : "";
    const Guard guard{*this};
    if (is_held_up && only == nullptr && !note.last_stream) {
      note.last_stream = due_on[static_cast<std::size_t>(&memory_log - due.begin())];
      unchecked_.push_back(memory_log);
    }
    if (!damage.empty() &&
        findings_.is_new(*note.made, note.suspects.empty() ? *note.made : *note.suspects.back(),
                         1)) {
      findings_.waiting.push_back(note.accuse(damage));
    }
    if (only != nullptr) note.guarded_in = nullptr;
    if (note.last_stream) continue;  // It was given to more work meanwhile.
    note.suspects.clear();
    note.has_more_suspects = false;
  }
}

inline CUresult Monitor::with_marks(CUgraph graph, const GraphContents* contents, Context& context,
                                    Ref<Attachment>& marks, FunctionRef<CUresult()> make) {
  const bool is_new = !marks;
  if (is_new && !faults_) return make();
  MarkedGraph marked{graph};
  const std::size_t count = marked.kernels.size();
  Ref<GraphMarks> own{static_cast<GraphMarks*>(marks.get())};
  if (is_new) own = Ref<GraphMarks>::adopt(new GraphMarks{watched_context_of(context)});
  while (is_new && own->progress_words.size() != count)
    own->progress_words.push_back(own->watched_context.take_progress_word());

  const bool is_marked = count != 0 && count == own->progress_words.size() &&
                         marked.mark(own->progress_words, own->watched_context.marker());
  // An executable that has marks cannot be updated without them.
  if (!is_new && marked.status != CUDA_SUCCESS) return marked.status;
  CUresult status = is_marked ? make() : CUDA_ERROR_NOT_SUPPORTED;
  marked.unmark();
  if (status != CUDA_SUCCESS) return is_marked && !is_new ? status : make();

  const DeferredSteps* deferred = nullptr;
  if (const Guard guard{*this}; contents != nullptr)
    deferred = static_cast<const DeferredSteps*>(contents->holdings.watched.get());
  List<LoggedWork> kernels;
  std::size_t next = 0;
  for (CUgraphNode node : marked.kernels) {
    CUDA_KERNEL_NODE_PARAMS_v2 kernel{};
    const char* name = "an unknown kernel";
    if (driver().GraphKernelNodeGetParams(node, &kernel) == CUDA_SUCCESS && kernel.func != nullptr)
      driver().FuncGetName(&name, kernel.func);
    const Guard guard{*this};
    // Nodes and launches come in the same order, but raw launches make nodes too.
    const Site& raw = site_of(name, true, {"a raw launch", 0});
    LoggedWork& logged = kernels.push_back({&raw, Activity::Kind::raw});
    for (std::size_t i = next; deferred != nullptr && i != deferred->logged_work.size(); ++i) {
      const LoggedWork& launch = deferred->logged_work[i];
      if (launch.kind != Activity::Kind::kernel || launch.depth != 0) continue;
      if (launch.site->name == raw.name) {
        logged = launch;
        next = i + 1;
      }
      break;
    }
  }
  const Guard guard{*this};
  own->kernels.swap(kernels);
  own->has_deferred_steps = deferred != nullptr;

  marks = std::move(own);
  return status;
}

inline void Monitor::note_name(const Use& memory, bool is_whole, std::string_view name) {
  if (memory.bytes == 0 || is_owner_error(memory.owner)) return;
  const bool may_ask = memory.owner == nullptr && driver_is_loaded() && !in_callback();
  const UnownedMemory unowned = may_ask ? ask_about(memory.data) : UnownedMemory{0, true};
  const Guard guard{*this};
  MemoryLog* const memory_log = memory_log_of(memory.data, memory.owner, unowned);
  if (memory_log == nullptr) return;
  if (is_whole) {
    memory_log->name = name;

    return;
  }
  const Region region = Region::of(memory);
  memory_log->parts.erase_if([&region](const MemoryLog::Part& part) {
    const bool is_within = region.begin <= part.region.begin && part.region.end <= region.end;
    const bool is_around = part.region.begin <= region.begin && region.end <= part.region.end;
    return is_within == is_around && overlaps(part.region, region);
  });
  if (!name.empty()) memory_log->parts.push_back({region, std::string{name}, memory.number});
}

inline void Monitor::note_scope(const std::string& name, bool begins) {
  if (Inspector* const deep = inspector_) deep->note_scope(name, begins);
  if (!timeline.file.is_open()) return;
  timeline.file.add_here(begins ? "B" : "E", host_time(),
                         {",\"name\":", json_string(name), R"(,"cat":"scope")"});
}

inline void Monitor::report_fault(CUresult status) {
  if (!faults_ || !is_sticky(to_runtime(status)) || has_reported_fault_.exchange(true)) return;
  ++reports;
  report_error(Call{"the fault check", Location::current()}.fail(to_runtime(status)));
}

inline std::string Monitor::explain_fault() {
  if (!faults_) return {};
  for (WatchedContext* watched_context = contexts_; watched_context != nullptr && !in_callback();
       watched_context = watched_context->next) {
    const CUresult status = watched_context->context.status();
    if (status != CUDA_SUCCESS && !is_sticky(to_runtime(status))) watched_context->is_gone = true;
  }
  const Guard guard{*this};
  const auto lookup = [this](std::uint64_t address) -> const MemoryLog* {
    return note_at(to_pointer(address));
  };
  std::string suspects;
  std::size_t count = 0;
  for (const ModelStream* model_stream : model_.streams()) {
    const auto& watched_stream = static_cast<const WatchedStream&>(*model_stream);
    const std::string suspect =
        watched_stream.watched_context.is_gone ? "" : watched_stream.describe_suspect(lookup);
    if (suspect.empty()) continue;
    ++count;
    suspects += text({"\n    on ", watched_stream.source->name, ": ", suspect,
                      watched_stream.has_raw_work ? ", or raw work just before it" : ""});
  }
  if (count == 0) {
    return "\n  none of the work that Culvert saw was running, so the culprit is work that it did "
           "not see, such as a raw launch or a library call";
  }
  return text({"\n  ",
               count == 1 ? "the culprit, unless it is work that Culvert did not see:"
                          : text({count,
                                  " streams were busy, so here is one suspect for each; it "
                                  "may also be work that Culvert did not see:"}),
               suspects});
}

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
