#pragma once

// The watcher that runs the checks and the trace. One for the process, never destroyed.
//
// Host callbacks take its lock, so no CUDA call is made under that: the driver may be waiting for
// the callback. Nor is a block released under it.

#include <culvert/diagnostics/detail/inspector.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

class Monitor final : public Watcher {
 public:
  /// Made on first use.
  static Monitor& get();

  void set_checks(bool faults, bool races, bool bounds, bool nans, bool fails);
  [[nodiscard]] bool checks_faults() const noexcept { return faults_; }
  [[nodiscard]] bool checks_races() const noexcept { return races_; }
  [[nodiscard]] bool checks_bounds() const noexcept { return bounds_; }
  [[nodiscard]] bool checks_nans() const noexcept { return nans_; }
  [[nodiscard]] bool fails_at_exit() const noexcept { return fails_; }
  [[nodiscard]] bool has_checks() const noexcept { return faults_ || races_ || bounds_ || nans_; }
  [[nodiscard]] bool is_timing() const noexcept { return times_; }
  Result<void> start_trace(const Path& path, const Call& call);
  Result<void> stop_trace(const Call& call);
  Result<void> set_timing(bool on, const Call& call);

  void see(Operation& operation, const Activity& activity) override;
  void finish(Operation& operation, bool succeeded) override;

  void note_hidden_wait() noexcept override { ++hidden_waits_; }
  Ref<Attachment> begin_wait(const AwaitedWork& awaited, const Call& call) override;
  void end_wait(Attachment& attachment, bool reached) override;
  void end_captured_scope(std::uint64_t capture, CUstream stream) override {
    if (Inspector* const deep = inspector_) deep->end_captured_scope(capture, stream);
  }
  void note_load(Context& context) override {
    if (needs_kernels()) load_kernels(watched_context_of(context));
  }
  void note_callback(const void* closure) override;
  void note_flag(const void* word, std::uint64_t value, bool stores) override;
  void note_buffer(const Use& whole, const Sink* sink, const Call& call) override;
  CUresult fill_guards(const Use& whole, CUstream stream, const Call& call) override;
  bool is_lately_freed(const void* memory, std::size_t bytes) override {
    Inspector* const deep = inspector_;
    return deep != nullptr && deep->is_lately_freed(memory, bytes);
  }
  void check_guards(Tracked& block) noexcept override;
  CUresult with_marks(CUgraph graph, const GraphContents* contents, Context& context,
                      Ref<Attachment>& marks, FunctionRef<CUresult()> make) override;
  void note_scope(const std::string& name, bool begins) override;
  void note_name(const Use& memory, bool is_whole, std::string_view name) override;
  void note_index(const Use& element, Location where) override {
    if (Inspector* const deep = inspector_) deep->note_index(element, where);
  }
  /// The words that follow CUDA's own for a sticky error. Empty unless faults are checked.
  CULVERT_DETAIL_COLD std::string explain_fault();

  /// Tells the error handler of a fault, once.
  CULVERT_DETAIL_COLD void report_fault(CUresult status);

  /// Null until a library that has the deep checks is loaded.
  Inspector* inspector();

  Timeline timeline;
  std::atomic<std::uint64_t> memory_arguments{0};  ///< Of launches and library calls.
  std::atomic<std::uint64_t> unchecked_arguments{0};

  // What follows is for the inspector too.

  /// Holds `mutex_`. Once that is free again, it hands what was found to the error handler, unless
  /// it is told to leave that to a later one.
  class Guard;

  // These call CUDA, so they take the lock themselves.
  WatchedContext& watched_context_of(Context& any);
  /// Null if CUDA does not know the stream, which must not be capturing.
  Ref<WatchedStream> find_watched_stream(Context& context, CUstream stream);

  // These need the lock.
  Findings& findings() noexcept { return findings_; }
  RaceModel& model() noexcept { return model_; }
  const Site& site_of(const char* name, bool is_kernel, Location where);
  BufferNote& note_of(Tracked& block);
  /// Null if no block holds `address`.
  BufferNote* note_at(const void* address);
  /// Null for pageable memory.
  MemoryLog* memory_log_of(const void* address, Tracked* owner, const UnownedMemory& unowned);
  CaptureRaces& races_of(CaptureState& capture);

 private:
  /// The attachment of a `WatchedWait`.
  struct Awaited;

  Monitor() = default;
  ~Monitor() = default;

  /// Follows a change of what is on.
  void publish();
  Result<void> restart_timeline(const Call& call);
  /// Reads the guards and finishes the trace, before the runtime is gone.
  static void end_at_exit();
  /// Prints the last line, and may end the process.
  static void sum_up();
  /// Gives the child a new monitor, since other threads may have held the locks of this one.
  static void restart_after_fork();

  // These call CUDA, so they take the lock themselves.
  /// Null if CUDA does not know the stream.
  WatchedStream* watched_stream_of(Lane& lane, CUstream stream);
  /// `launch` may be null.
  const Site& site_of(const Call& call, const KernelWork* launch);
  void ask_driver(const Activity& activity, Watched& watched) const;
  [[nodiscard]] bool needs_kernels() const noexcept { return faults_ || bounds_ || nans_; }
  /// Those that the checks need, if any, which waits for running kernels.
  void load_kernels(WatchedContext& watched_context);
  /// Before the launch of a graph that has marks.
  void await_room(const Operation& operation, const Watched& watched);
  void close(Operation& operation, Watched& watched, bool succeeded);
  /// Of `only`, or else of the buffers whose latest work is over.
  void read_guards(BufferNote* only, bool only_forgets = false);

  // These need the lock.
  static DeferredSteps& deferred_steps_of(Holdings& holdings);
  void count_arguments(const Footprint& footprint);
  /// A conditional node does all that its bodies do.
  void add_bodies(const Operation& operation);
  /// Fills `steps_`.
  void list_steps(const Operation& operation, const Activity& activity, const Watched& watched);
  void list_accesses(const Operation& operation, const Activity& activity, const Watched& watched);
  void note_deferred(Operation& operation, const Activity& activity, const Watched& watched);
  /// Gives the slice an earlier event to start from, where one will do.
  void begin_slice(Watched& watched) const;
  void note_enqueued(Watched& watched, const Activity& activity, const LoggedWork* noted);
  void play(WatchedStream& watched_stream, const List<Step>& steps);

  std::mutex control_;  ///< For turning things on and off.
  std::atomic<bool> faults_{false};
  std::atomic<bool> races_{false};
  std::atomic<bool> bounds_{false};
  std::atomic<bool> nans_{false};
  std::atomic<bool> fails_{false};
  std::atomic<bool> has_reported_fault_{false};
  std::atomic<bool> has_seen_work_{false};
  std::atomic<Inspector*> inspector_{nullptr};
  std::atomic<bool> times_{false};  ///< For the table, the trace, or both.
  std::atomic<bool> has_table_{false};
  std::atomic<bool> has_trace_{false};
  std::mutex publishing_;
  std::atomic<unsigned> hidden_waits_{0};
  std::atomic<WatchedContext*> contexts_{nullptr};
  std::mutex reading_guards_;  ///< Taken before `mutex_`.
  Usage usage_[4] = {{timeline.file, "device"},
                     {timeline.file, "pinned"},
                     {timeline.file, "managed"},
                     {timeline.file, "pageable"}};

  std::mutex mutex_;
  Findings findings_;
  RaceModel model_{findings_};
  Table sites_;
  Table watched_streams_;  ///< By stream id.
  Table unowned_logs_;     ///< The logs of memory without an owner, by the driver's id.

  List<Step> steps_;
  List<Ref<MemoryLog>> unchecked_;  ///< The buffers whose guards are to be read.
};

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#include <culvert/diagnostics/detail/monitor.ipp>
#include <culvert/diagnostics/detail/monitor_control.ipp>
#include <culvert/diagnostics/detail/monitor_host.ipp>
#include <culvert/diagnostics/detail/monitor_steps.ipp>
#include <culvert/diagnostics/detail/monitor_work.ipp>
