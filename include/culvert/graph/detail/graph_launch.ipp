#pragma once

#include <culvert/core/detail/hooks.hpp>
#include <culvert/graph/detail/graph_launch.hpp>
#include <culvert/lifetime/detail/latest_fences.hpp>
#include <culvert/stream/detail/flag_slabs.hpp>

#include <mutex>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// The graphs in the green contexts of one primary context. Waiting for each green context would
/// cover them too, but CUDA allows only one thread at a time to call one, and a user's may be gone.
class GreenGraphs final : public Cache {
 public:
  static constexpr char part[] = "GreenGraphs";

  GreenGraphs() noexcept : Cache(&drop_word) {}

  static void await(Context& primary) noexcept {
    primary.parts.get<GreenGraphs>().launches.await(LatestFences::Among::all);
  }

  /// Gives a word that nobody reads. Hold it until the launch that writes it is noted.
  CUresult get_word(Context& primary, Ref<FlagBlock>& word) {
    std::unique_lock lock{mutex_};
    word = word_;
    lock.unlock();
    if (word) return CUDA_SUCCESS;
    if (!listed_.exchange(true)) process_part<Caches>().add(*this);
    auto made = make_block<FlagBlock>(primary);
    if (const CUresult status = primary.parts.get<FlagSlabs>().take(primary, made->slot))
      return status;
    lock.lock();
    if (!word_) word_ = made;
    word = word_;
    lock.unlock();
    return CUDA_SUCCESS;
  }

  LatestFences launches;

 private:
  static std::size_t drop_word(Cache& self, Eviction eviction) noexcept {
    auto& graphs = static_cast<GreenGraphs&>(self);
    Ref<FlagBlock> unused;  // Dropped after the lock.
    const std::scoped_lock lock{graphs.mutex_};
    if (eviction == Eviction::spares && graphs.word_ && !graphs.word_->is_shared() &&
        graphs.launches.are_done()) {
      unused = std::move(graphs.word_);
    }
    return 0;
  }

  std::mutex mutex_;
  Ref<FlagBlock> word_;
  std::atomic<bool> listed_{false};
};

CULVERT_DETAIL_BODY CUresult launch_graph(CUgraphExec exec, const Operation& operation) noexcept {
  const auto launch = [&] { return driver().GraphLaunch(exec, operation.stream); };
  if (operation.context->parent == nullptr) return operation.lane->send_graph(launch);
  Context& primary = operation.context->base();
  auto& graphs = primary.parts.get<GreenGraphs>();
  Ref<FlagBlock> word;
  Ref<Fence> fence;
  if (const CUresult status = graphs.get_word(primary, word)) return status;
  if (const CUresult status = Fence::acquire(primary, fence)) return status;
  if (const CUresult status = operation.lane->send_graph(launch)) return status;
  // `cudaDeviceSynchronize` skips a graph here, unless other work follows it on the stream.
  driver().StreamWriteValue32(operation.stream, address_of(word->slot), 0, 0);
  graphs.launches.note(operation.stream, std::move(fence));
  pin_this_library();
  hooks().extend_device_wait = &GreenGraphs::await;
  return CUDA_SUCCESS;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
