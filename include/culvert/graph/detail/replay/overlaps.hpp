#pragma once

// Which kernels of a round may start before the one ahead of them has ended. Calls no CUDA.

#include <culvert/graph/detail/replay/round.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class Overlaps {
 public:
  /// With `for_functors` it adds edges that the user did not ask for.
  Overlaps(const Round& round, const Plan& plan, bool for_functors) : nodes_(plan.nodes) {
    plan.each([&](std::uint32_t node, std::span<const std::uint32_t> dependencies) {
      const Round::KernelNote* const later = round.kernel(node);
      for (const std::uint32_t dependency : dependencies) {
        const Round::KernelNote* const earlier = round.kernel(dependency);
        if (later == nullptr || earlier == nullptr) continue;
        // As in a stream, a kernel that asks overlaps only the kernel written just before it.
        const bool early =
            has(*later, LaunchShape::programmatic)
                ? dependency + 1 == node
                : for_functors && dependencies.size() == 1 && is_safe(*earlier, *later);
        if (!early) continue;
        nodes_[node].overlapped = dependency + 1;
        if (waits(*earlier) && waits(*later))
          nodes_[dependency].is_among_functors = nodes_[node].is_among_functors = true;
        (for_functors && waits(*later) ? nodes_[dependency].has_waiter
                                       : nodes_[dependency].has_stranger) = true;
      }
      return true;
    });
  }

  /// Whether the edge from `dependency` to `node` is programmatic.
  [[nodiscard]] bool has_edge(std::uint32_t dependency, std::uint32_t node) const noexcept {
    return nodes_[node].overlapped == dependency + 1;
  }

  /// Whether `node` may let its successors start at once: only if each is known to wait.
  [[nodiscard]] bool may_trigger(std::size_t node) const noexcept {
    return nodes_[node].has_waiter && !nodes_[node].has_stranger;
  }

  /// Whether `node` is a functor that overlaps another.
  [[nodiscard]] bool is_among_functors(std::size_t node) const noexcept {
    return nodes_[node].is_among_functors;
  }

 private:
  struct Node {
    std::uint32_t overlapped = 0;  ///< One more than the node that it overlaps, or zero.
    bool is_among_functors = false;
    bool has_waiter = false;
    bool has_stranger = false;
  };

  static bool has(const Round::KernelNote& kernel, unsigned option) noexcept {
    return (kernel.shape.options & option) != 0;
  }
  static bool waits(const Round::KernelNote& kernel) noexcept {
    return kernel.functor != nullptr && kernel.functor->waits;
  }

  /// The wait covers `earlier` alone, so that must not be able to end before the kernel ahead of
  /// it.
  static bool is_safe(const Round::KernelNote& earlier, const Round::KernelNote& later) noexcept {
    return waits(later) && (waits(earlier) || !has(earlier, LaunchShape::programmatic)) &&
           !has(earlier, LaunchShape::cooperative) && !has(later, LaunchShape::cooperative);
  }

  List<Node> nodes_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
