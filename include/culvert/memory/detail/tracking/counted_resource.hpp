#pragma once

// How trackers get in front of the default resources, and out again in any order.
//
// Trackers do not wrap each other. A default has at most one wrapper, which lists the counts of
// all trackers and is replaced when one starts or ends. A buffer keeps the wrapper that it came
// from, so its free is counted exactly where its allocation was.

#include <culvert/core/detail/list.hpp>
#include <culvert/memory/default_resource.hpp>
#include <culvert/memory/detail/tracking/tracker_counts.hpp>

#include <atomic>
#include <memory>
#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

using AllCounts = List<std::shared_ptr<TrackerCounts>>;

class CountedResource final : public MemoryResource {
 public:
  CountedResource(std::shared_ptr<MemoryResource> source, TrackedKind counted_as, AllCounts into)
      : upstream(std::move(source)), all_counts(std::move(into)), counted_as_(counted_as) {
    state_of(*this).stand_before(state_of(*upstream), &count_shelved);
  }

  [[nodiscard]] MemoryKind kind() const noexcept override { return upstream->kind(); }
  [[nodiscard]] ReleaseMode release_mode() const noexcept override {
    return upstream->release_mode();
  }
  Result<void*> allocate(std::size_t bytes, cudaStream_t stream) override {
    Result<void*> memory = upstream->allocate(bytes, stream);
    if (memory && *memory != nullptr) count(bytes, Flow::out);
    return memory;
  }
  void deallocate(void* memory, std::size_t bytes, cudaStream_t stream) noexcept override {
    // Count first, or another thread could be given this memory while it still counts as in use.
    count(bytes, Flow::in);
    upstream->deallocate(memory, bytes, stream);
  }
  void trim() noexcept override { upstream->trim(); }
  [[nodiscard]] std::size_t max_bytes() const noexcept override { return upstream->max_bytes(); }

  const std::shared_ptr<MemoryResource> upstream;
  const AllCounts all_counts;

 private:
  void count(std::size_t bytes, Flow flow) const noexcept {
    for (const auto& counts : all_counts) {
      auto& counters = (*counts)[counted_as_];
      flow == Flow::out ? counters.note_allocation(bytes) : counters.note_free(bytes);
    }
  }

  static bool count_shelved(MemoryResource& resource, std::size_t bytes, Flow flow) noexcept {
    const auto& self = static_cast<CountedResource&>(resource);
    if (!account(*self.upstream, bytes, flow)) return false;
    self.count(bytes, flow);
    return true;
  }

  TrackedKind counted_as_;
};

/// The running trackers. Calls no CUDA under its lock, so a host callback may end one.
class Trackers {
 public:
  static constexpr char part[] = "Trackers";

  Result<void> add(const std::shared_ptr<TrackerCounts>& counts, const Call& call) {
    for (const MemoryKind kind : kinds) {
      if (covers(*counts, kind))
        CULVERT_DETAIL_TRY(default_resource(kind, slot(*counts, kind), call));
    }
    const std::scoped_lock lock{mutex_};
    running_.push_back(counts);
    rewrap_defaults(*counts, counts);
    return {};
  }

  void remove(const std::shared_ptr<TrackerCounts>& counts) noexcept {
    const std::scoped_lock lock{mutex_};
    if (running_.erase(counts)) rewrap_defaults(*counts, nullptr);
  }

  /// `resource` without its wrapper, if it has one.
  std::shared_ptr<MemoryResource> uncounted(const std::shared_ptr<MemoryResource>& resource) {
    const std::scoped_lock lock{mutex_};
    const CountedResource* const wrapper = as_wrapper(resource);
    return wrapper != nullptr ? wrapper->upstream : resource;
  }

  /// `resource`, wrapped for the trackers of `device` to count. Valid until `generation` changes.
  std::shared_ptr<MemoryResource> counted(std::shared_ptr<MemoryResource> resource,
                                          TrackedKind kind, int device) {
    const std::scoped_lock lock{mutex_};
    AllCounts all_counts = running_;
    all_counts.erase_if([device](const auto& counts) { return counts->device != device; });
    return wrap(std::move(resource), kind, std::move(all_counts));
  }

  std::atomic<std::size_t> generation{1};

 private:
  static constexpr MemoryKind kinds[] = {MemoryKind::host, MemoryKind::pinned, MemoryKind::managed,
                                         MemoryKind::device};
  static_assert(static_cast<int>(MemoryKind::device) == static_cast<int>(TrackedKind::device));

  static bool covers(const TrackerCounts& counts, MemoryKind kind) noexcept {
    return kind == MemoryKind::host || counts.device != TrackerCounts::no_device;
  }
  static int slot(const TrackerCounts& counts, MemoryKind kind) noexcept {
    return kind == MemoryKind::host ? 0 : counts.device;
  }

  /// Stands in for `dynamic_cast`, which needs RTTI.
  [[nodiscard]] const CountedResource* as_wrapper(
      const std::shared_ptr<MemoryResource>& resource) const noexcept {
    for (const Known& known : wrappers_) {
      if (known.address == resource.get() && !known.life.expired()) return known.address;
    }
    return nullptr;
  }

  std::shared_ptr<MemoryResource> wrap(std::shared_ptr<MemoryResource> resource, TrackedKind kind,
                                       AllCounts all_counts) {
    wrappers_.erase_if([](const Known& known) { return known.life.expired(); });
    if (all_counts.empty()) return resource;
    pin_this_library();
    auto wrapper =
        std::make_shared<CountedResource>(std::move(resource), kind, std::move(all_counts));
    wrappers_.push_back({wrapper.get(), wrapper});
    return wrapper;
  }

  /// Takes the ended counts out of the defaults that `changed` covers, and puts `added` in.
  /// A default that the user has set meanwhile stays.
  void rewrap_defaults(const TrackerCounts& changed, const std::shared_ptr<TrackerCounts>& added) {
    auto& defaults = process_part<Defaults>();
    const std::scoped_lock lock{defaults.mutex};
    for (const MemoryKind kind : kinds) {
      if (!covers(changed, kind)) continue;
      const std::shared_ptr<MemoryResource> current =
          defaults.entry(kind, slot(changed, kind)).current;
      const CountedResource* const wrapper = as_wrapper(current);
      AllCounts all_counts = wrapper != nullptr ? wrapper->all_counts : AllCounts{};
      all_counts.erase_if([this](const auto& counts) { return !is_running(counts); });
      if (added) all_counts.push_back(added);
      defaults.replace(kind, slot(changed, kind),
                       wrap(wrapper != nullptr ? wrapper->upstream : current,
                            static_cast<TrackedKind>(kind), std::move(all_counts)));
    }
    ++generation;
  }

  [[nodiscard]] bool is_running(const std::shared_ptr<TrackerCounts>& counts) const noexcept {
    for (const auto& running : running_) {
      if (running == counts) return true;
    }
    return false;
  }

  struct Known {
    const CountedResource* address;
    std::weak_ptr<const void> life;
  };

  std::mutex mutex_;
  AllCounts running_;
  List<Known> wrappers_;
};

inline Trackers& trackers() { return process_part<Trackers>(); }

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
