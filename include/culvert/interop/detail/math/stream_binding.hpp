#pragma once

// Binds a handle of a `Resources` to the stream of each call that is given it.

#include <culvert/memory/buffer.hpp>
#include <culvert/resources/resources.hpp>
#include <culvert/work/following_handle.hpp>

#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Where the calls on a handle go.
struct Binding {
  CUstream stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;

  bool operator==(const Binding&) const = default;
};

/// Destroy it before the handle. One thread at a time has entered it.
class StreamBinding : public FollowingHandle {
 public:
  /// Binds the handle to its own stream, and makes it known to `enqueue`.
  Result<void> open() {
    CULVERT_DETAIL_TRY(bind(current_ = at_home()));
    auto& all = process_part<FollowingHandles>();
    const std::scoped_lock lock{all.mutex};
    older = all.newest.exchange(this);
    return {};
  }

  Result<void> enter(Operation& operation, Reach reach) final {
    if (operation.context != owner.context) {
      return operation.call.fail(
          cudaErrorInvalidDevice,
          {"it was given a library's handle that belongs to another device or partition than the "
           "stream: take the handle from a Resources on that stream"});
    }
    CULVERT_DETAIL_TRY(operation.admit(&owner));
    CULVERT_DETAIL_TRY(claim(operation.call));
    outer_.push_back(current_);
    // Work that may never call it gets no workspace for that. The library's own serves any stream.
    const bool is_cheap = reach == Reach::implied && !operation.capture;
    const Result<Binding> wanted = is_cheap ? Binding{operation.stream} : prepare(operation);
    Result<void> outcome;
    if (!wanted) {
      outcome = wanted.error();
    } else if (*wanted != current_ || has_strayed()) {
      outcome = bind(current_ = *wanted);
    }
    if (!outcome) restore();
    return outcome;
  }

  void leave() noexcept final {
    end_call(current_.stream);
    restore();
  }

  Result<void> move_in(Operation* operation) final {
    const Call call = operation != nullptr ? operation->call : Call{"", Location::current()};
    // The capture's workspace may go with it, so moving out cannot give up.
    for (Result<void> claimed = claim(call); !claimed; claimed = claim(call)) {
      if (operation != nullptr) return claimed;
    }
    outer_.push_back(current_);
    const Result<Binding> wanted = operation != nullptr ? prepare(*operation) : at_home();
    if (wanted) outer_[0] = *wanted;
    if (outer_.size() == 1 && has_strayed()) current_ = outer_[0];  // The user's choice stands.
    restore();
    return wanted ? Result<void>{} : wanted.error();
  }

  /// Call it when a thread asks for the handle.
  void note_asker() noexcept {
    if (maker != &this_thread()) maker = nullptr;
  }

  [[nodiscard]] bool has_strayed() const noexcept final {
    return bound_stream(current_.stream) != current_.stream;
  }

 protected:
  StreamBinding(const void* handle, const Resources& resources, Shares shared)
      : FollowingHandle(handle, *Internals::block(resources), resources.stream().native(), shared,
                        [](Tracked& block, CUstream stream) noexcept {
                          return static_cast<ResourcesBlock&>(block).has_worker(stream);
                        }) {}
  ~StreamBinding() {
    auto& all = process_part<FollowingHandles>();
    const std::scoped_lock lock{all.mutex};
    if (all.newest == this) all.newest = older;
    for (FollowingHandle* newer = all.newest; newer != nullptr; newer = newer->older) {
      if (newer->older == this) newer->older = older;
    }
  }

  /// Tells the library.
  virtual Result<void> bind(const Binding& binding) = 0;
  /// Asks the library. `expected` stands in if it cannot tell.
  [[nodiscard]] virtual CUstream bound_stream(CUstream expected) const noexcept { return expected; }

  /// The binding for work in `operation`, which admits what that needs.
  virtual Result<Binding> prepare(Operation& operation) { return Binding{operation.stream}; }
  /// Follows the work that `prepare` was called for.
  virtual void end_call(CUstream /*stream*/) noexcept {}

 private:
  /// With no workspace of Culvert's, which a capture that raw calls begin would put into its graph.
  [[nodiscard]] Binding at_home() const noexcept { return {home}; }

  /// Waits for another thread's call, but not for long: that may be waiting for this thread.
  Result<void> claim(const Call& call) {
    const void* const self = &this_thread();
    for (const Deadline deadline{std::chrono::seconds{2}};;) {
      const void* other = nullptr;
      if (user.compare_exchange_strong(other, self) || other == self) return {};
      if (deadline.pause()) continue;
      return call.fail(cudaErrorIllegalState,
                       {"another thread is using the library's handle: give each thread a "
                        "Resources of its own"});
    }
  }

  void restore() noexcept {
    // The library took this binding before, so it fails only once the context is lost.
    if (outer_.back() != current_) static_cast<void>(bind(outer_.back()));
    current_ = outer_.back();
    outer_.pop_back();
    if (outer_.empty()) user = nullptr;
  }

  Binding current_;
  List<Binding> outer_;  ///< What each `enter` replaced.
};

/// For a library that needs to know only the stream.
template <class Handle, Result<void> (*SetStream)(Handle, CUstream), auto GetStream>
class PlainBinding final : public StreamBinding {
 public:
  PlainBinding(Handle handle, const Resources& resources)
      : StreamBinding(handle, resources, Shares::nothing), handle_(handle) {}

 private:
  Result<void> bind(const Binding& binding) override { return SetStream(handle_, binding.stream); }
  [[nodiscard]] CUstream bound_stream(CUstream expected) const noexcept override {
    GetStream(handle_, &expected);
    return expected;
  }

  Handle handle_;
};

/// The workspaces of one handle, away from its own stream. Calls that may overlap never get the
/// same one.
class Workspaces {
 public:
  /// A graph has one for each branch, body and node that calls the library, so they are small.
  static constexpr std::size_t graph_bytes = std::size_t{4} << 20;

  explicit Workspaces(std::shared_ptr<MemoryResource> resource) noexcept
      : resource_(std::move(resource)) {}

  /// A stream other than that of `home` gets as many bytes as `home` has.
  Result<Binding> find(Operation& operation, const Binding& home) {
    const CaptureState* const capture = operation.capture.get();
    if (capture != nullptr && capture->replayed_on.stream != operation.stream)
      return for_graph(operation);
    if (operation.stream == home.stream) return home;
    return for_stream(operation,
                      capture != nullptr ? capture->replayed_on.lane : operation.lane->serial,
                      home.workspace_bytes);
  }

 private:
  static constexpr std::size_t most_streams = 16;

  struct OfStream {
    std::uint64_t lane = 0;
    Buffer<std::byte> memory;
  };
  /// The graph owns the memory.
  struct OfCapture {
    cuuint64_t capture;
    std::uint64_t serial;
    std::uint64_t lane;  ///< Zero for a borrowed stream.
    Binding binding;
  };

  Result<Buffer<std::byte>> allocate_on(const Operation& operation, std::size_t bytes) const {
    return Buffer<std::byte>::uninitialized(
        Internals::make<Target>(operation.sink, operation.call.where), bytes, resource_);
  }

  Result<Binding> for_stream(Operation& operation, std::uint64_t lane, std::size_t bytes) {
    std::size_t index = 0;
    while (index < streams_.size() && streams_[index].lane != lane) ++index;
    OfStream found{lane, {}};
    if (index < streams_.size()) {
      found = std::move(streams_[index]);
      streams_.erase_at(index);
    } else {
      if (streams_.size() == most_streams) streams_.erase_at(0);
      CULVERT_DETAIL_ASSIGN(found.memory, allocate_on(operation, bytes));
    }
    Buffer<std::byte>& memory = streams_.push_back(std::move(found)).memory;
    CULVERT_DETAIL_TRY(operation.admit(Internals::block(memory)));
    return Binding{operation.stream, memory.data(), bytes};
  }

  Result<Binding> for_graph(Operation& operation) {
    const cuuint64_t capture = operation.capture->id;
    const std::uint64_t lane = operation.sink.lane != nullptr ? operation.sink.lane->serial : 0;
    for (const OfCapture& known : captures_) {
      const bool is_same_stream = known.binding.stream == operation.stream &&
                                  (known.lane == lane || known.lane == 0 || lane == 0);
      if (known.serial == operation.capture->serial && is_same_stream) return known.binding;
    }
    captures_.erase_if(
        [](const OfCapture& known) { return !CaptureState::is_open(known.capture, known.serial); });
    CULVERT_DETAIL_ASSIGN(Buffer<std::byte> memory, allocate_on(operation, graph_bytes));
    const Binding binding{operation.stream, memory.data(), graph_bytes};
    CULVERT_DETAIL_TRY(operation.admit(Internals::block(memory)));
    // Without an owner it would serve the capture's later buffers.
    operation.capture->contents->keep(*make_block<Holder<Buffer<std::byte>>>(std::move(memory)));
    return captures_.push_back({capture, operation.capture->serial, lane, binding}).binding;
  }

  std::shared_ptr<MemoryResource> resource_;
  List<OfStream> streams_;  ///< The one that was used last comes last.
  List<OfCapture> captures_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
