#pragma once

// What the owners of a `Resources` share, and what graphs and queued work keep alive.

#include <culvert/core/detail/list.hpp>
#include <culvert/resources/detail/limited_resource.hpp>
#include <culvert/stream/stream.hpp>

#include <cstdint>
#include <memory>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Its address names the type, without RTTI. Not const, so that no linker merges two.
template <class Kind>
inline char handle_key = 0;

template <class Kind>
constexpr bool release_blocks() noexcept {
  if constexpr (requires { Kind::release_mode; }) {
    return Kind::release_mode == ReleaseMode::blocking;
  } else {
    return true;
  }
}

class ResourcesBlock final : public Tracked {
 public:
  ResourcesBlock(Context& owner, StreamRef main_stream, const WorkspaceOptions& resolved)
      : Tracked(&owner),
        stream(std::move(main_stream)),
        workspace(resolved.upstream, *resolved.limit, TrackedKind::workspace, owner.device),
        large_workspace(resolved.large_upstream, SIZE_MAX, TrackedKind::large_workspace,
                        owner.device) {
    set_home(Internals::sink(stream).lane);
  }
  ~ResourcesBlock();

  Readiness poll() noexcept;

  /// Finds the handle, or has `make(StreamRef setup)` make it. `operation` is open on `stream`.
  template <class Kind, class Make>
  Result<Kind*> handle(Operation& operation, Make&& make) {
    CULVERT_DETAIL_TRY(operation.admit(this));
    if (void* const known = find(&handle_key<Kind>, operation.lane))
      return static_cast<Kind*>(known);
    if (!operation.is_capturing()) sweep_if_crowded(Sweep::everything);
    pin_this_library();
    return detail::with_reclaim([&]() -> Result<Kind*> {
      const std::scoped_lock lock{mutex_};
      const PostponedReleases postponed;
      if (void* const known = find(&handle_key<Kind>, nullptr)) return static_cast<Kind*>(known);
      const RelaxedScope relaxed;
      CULVERT_DETAIL_ASSIGN(const Stream setup, create_stream(*context, {}, operation.call));
      CULVERT_DETAIL_ASSIGN(Kind made, make(setup));
      const auto object = std::make_shared<Kind>(std::move(made));
      blocking_ = blocking_ || detail::release_blocks<Kind>();
      // Kept even if its set-up failed, since destroying it here could block.
      const Result<void> ready = setup.synchronize(operation.call.where);
      handles_.push_back({ready ? &handle_key<Kind> : nullptr, object});
      CULVERT_DETAIL_TRY(ready);
      return object.get();
    });
  }

  /// The first `count` workers, made now if need be.
  Result<List<StreamRef>> workers(std::size_t count, const Call& call);

  [[nodiscard]] bool has_worker(CUstream handle) noexcept;

  const StreamRef stream;
  Workspace workspace;
  Workspace large_workspace;

 private:
  struct Handle {
    const void* key;
    std::shared_ptr<void> object;
  };

  /// The handle of that kind, or null. Every later capture of `lane`, which may be null, will keep
  /// the handles alive, since users may store a handle and not ask for it again.
  void* find(const void* key, Lane* lane);

  std::recursive_mutex mutex_;  ///< Recursive, because making one handle may ask for another.
  std::mutex workers_mutex_;    ///< Taken last. Changing `workers_` needs both.
  List<StreamRef> workers_;
  List<Handle> handles_;  ///< In the order in which they were finished.
  bool blocking_ = false;
  Ref<Lane> bound_to_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/resources/detail/resources_block.ipp>
#endif
