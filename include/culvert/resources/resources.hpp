#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/memory/memory_tracker.hpp>
#include <culvert/memory/span.hpp>
#include <culvert/resources/detail/resources_block.hpp>
#include <culvert/resources/fork.hpp>
#include <culvert/stream/enqueue.hpp>

#include <concepts>
#include <initializer_list>
#include <memory>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

class Resources;

/// For `Resources::create`.
struct ResourcesOptions {
  DeviceChoice device{};         ///< Where its streams run.
  WorkspaceOptions workspace{};  ///< Its scratch memory.
};

/// A type that `Resources::handle` can make: `static Result<Kind> create(const Resources&, const
/// StreamRef& setup)`.
///
/// `create` binds the handle to `resources.stream()`, but enqueues its own work, such as an upload,
/// on `setup`: that is never captured, and is finished before anyone gets the handle. It may ask
/// for other kinds, and must not keep a `share()`. It is called again after running out of memory.
///
/// The destructor is taken to block, as `cublasDestroy` does, and so waits for `collect()` or the
/// like. If it does not, declare `static constexpr auto release_mode = ReleaseMode::when_idle`.
///
/// Shared libraries that hide their symbols each get a handle of their own for the same type.
template <class Kind>
concept HandleKind =
    std::move_constructible<Kind> && requires(const Resources& resources, const StreamRef& setup) {
      { Kind::create(resources, setup) } -> std::same_as<Result<Kind>>;
    };

/// The one object that a GPU library passes around: a stream, worker streams, library handles and
/// scratch memory. It is a `Target` for its stream.
///
/// Its calls are safe from several threads at once. Destroying it never waits: queued work and
/// graphs keep its handles alive, and those are then destroyed in the reverse order of their
/// making.
///
/// On a borrowed stream it knows of the work only up to the last `enqueue` or `begin_enqueue`. It
/// knows of a raw capture only if `begin_enqueue` is called, or the handle is asked for, inside
/// that.
///
/// Handles whose destructor blocks are destroyed by `collect()` or `Device::synchronize`, when
/// another is made while too many wait, or when memory runs out while no borrowed or given-out
/// stream is in use. That waits for every `Capture` on the device to end, but ruins a capture that
/// raw calls began.
class Resources {
 public:
  /// The most workers that `fork` gives.
  static constexpr std::size_t max_workers = 128;

  /// Empty, like a moved-from one: every call on it gives an error.
  Resources() = default;
  /// Leaves `other` empty.
  Resources(Resources&& other) noexcept = default;
  /// Leaves `other` empty.
  Resources& operator=(Resources&& other) noexcept = default;
  ~Resources() = default;

  /// With a new non-blocking stream.
  static Result<Resources> create(ResourcesOptions options = {},
                                  Location where = Location::current());

  /// On `stream` and its device, for good. A raw stream is only borrowed: it is never destroyed
  /// here, and must outlast the last call on the `Resources`, though not its destruction.
  static Result<Resources> with_stream(const StreamRef& stream, WorkspaceOptions workspace = {},
                                       Location where = Location::current());

  /// Like `create`, with a `MemoryTracker` that writes `csv_path` until the last owner is gone.
  static Result<Resources> with_memory_tracking(
      const Path& csv_path, std::chrono::nanoseconds interval = TrackingOptions{}.interval,
      ResourcesOptions options = {}, Location where = Location::current());

  /// A second owner of the same streams, handles, workspaces and tracker.
  [[nodiscard]] Resources share() const noexcept { return Resources{block_, tracker_.share()}; }

  /// The main stream.
  [[nodiscard]] StreamRef stream() const noexcept {
    return detail::Internals::make<StreamRef>(sink());
  }

  /// Where its streams run. Safe in a capture.
  Result<Device> device(Location where = Location::current()) const;

  /// Blocks until the main stream's work is done. Refused during a capture, which stays valid.
  Result<void> sync_stream(Location where = Location::current()) const;

  /// Makes `workers` streams, 1 to `max_workers`, wait for the main stream's work so far. They are
  /// made on first use, with its priority, and all forks share them.
  Result<Fork> fork(Count workers, Location where = Location::current()) const;

  /// The one handle of that kind, which is made at the first call. That may block, but is safe in a
  /// capture. A failure is not remembered. The pointer is valid as long as the `Resources`.
  template <HandleKind Kind>
  Result<Kind*> handle(Location where = Location::current()) const {
    const detail::Call call{"Resources::handle", where};
    if (!block_) return call.moved_from("Resources");
    Kind* found = nullptr;
    bool is_new = false;
    const auto make = [&](const StreamRef& setup) {
      is_new = true;
      return Kind::create(*this, setup);
    };
    const auto find = [&](detail::Operation& operation) -> Result<void> {
      if (operation.context != block_->context) {
        return call.fail(
            cudaErrorInvalidDevice,
            {"its default stream was bound on device ", block_->context->device,
             ", but another context is current, on device ", operation.context->device});
      }
      CULVERT_DETAIL_ASSIGN(found, block_->handle<Kind>(operation, make));
      return {};
    };
    {
      const detail::RoundsAside aside;
      CULVERT_DETAIL_TRY(detail::enqueue_on({*this, where}, call.operation, find));
    }
    if (is_new) detail::catch_up(sink().stream);  // It may have taken the stream's handle.
    return found;
  }

  /// Opens an `Enqueue` on the main stream, for library calls. It admits `uses` and the handles.
  Result<Enqueue> begin_enqueue(std::span<const Use> uses = {},
                                Location where = Location::current()) const;
  /// The same, from a braced list.
  Result<Enqueue> begin_enqueue(std::initializer_list<Use> uses,
                                Location where = Location::current()) const;

  /// Device memory for temporaries, up to a limit: give it to a buffer's factory. Beyond the limit
  /// that fails with `cudaErrorMemoryAllocation`. Null if this object is empty.
  [[nodiscard]] std::shared_ptr<MemoryResource> workspace() const {
    return block_ ? block_->workspace.resource() : nullptr;
  }
  /// The same without a limit, for temporaries that cannot be split into batches.
  [[nodiscard]] std::shared_ptr<MemoryResource> large_workspace() const {
    return block_ ? block_->large_workspace.resource() : nullptr;
  }
  /// How full `workspace` is. Zeros if this object is empty.
  [[nodiscard]] WorkspaceUsage workspace_usage() const noexcept {
    return block_ ? block_->workspace.usage() : WorkspaceUsage{};
  }

  /// The tracker, which is empty unless this object came from `with_memory_tracking`.
  [[nodiscard]] const MemoryTracker& memory_tracker() const noexcept { return tracker_; }

 private:
  friend struct detail::Internals;
  friend std::string culvert_describe(const Resources& resources);

  explicit Resources(detail::Ref<detail::ResourcesBlock> shared,
                     MemoryTracker tracker = {}) noexcept
      : tracker_(std::move(tracker)), block_(std::move(shared)) {}

  static Result<Resources> on_new_stream(ResourcesOptions options, const detail::Call& call);

  static Result<Resources> on_stream(const StreamRef& main_stream, WorkspaceOptions options,
                                     const detail::Call& call);

  [[nodiscard]] detail::Tracked* block() const noexcept { return block_.get(); }
  [[nodiscard]] detail::Sink sink() const noexcept {
    return block_ ? detail::Internals::sink(block_->stream) : detail::Sink{};
  }

  MemoryTracker tracker_;  ///< First, so that it ends last.
  detail::Ref<detail::ResourcesBlock> block_;
};

/// @cond
std::string culvert_describe(const ResourcesOptions& options);
/// @endcond

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/resources/detail/resources.ipp>
#endif
