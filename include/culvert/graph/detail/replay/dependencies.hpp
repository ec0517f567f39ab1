#pragma once

// Orders operations by the bytes that they touch. Calls no CUDA.

#include <culvert/core/detail/config.hpp>
#include <culvert/core/detail/list.hpp>
#include <culvert/graph/detail/replay/stand_ins.hpp>

#include <cstdint>
#include <map>
#include <span>
#include <utility>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// An acyclic graph. Nodes below `operations` are the operations; the rest are joins, which stand
/// for all of their own dependencies.
struct Plan {
  std::uint32_t operations = 0;
  std::uint32_t nodes = 0;
  /// For each node, after its dependencies: its number, how many it has, and theirs.
  List<std::uint32_t> records;

  bool operator==(const Plan&) const = default;

  /// Calls `visit(node, dependencies)` in an order that respects them, until it returns false.
  template <class Visit>
  bool each(Visit&& visit) const {
    for (std::size_t at = 0; at < records.size(); at += 2 + records[at + 1]) {
      if (!visit(records[at],
                 std::span<const std::uint32_t>{records.data() + at + 2, records[at + 1]}))
        return false;
    }
    return true;
  }

  /// The most nodes that lie equally far from the start.
  [[nodiscard]] std::size_t width() const {
    List<std::uint32_t> depths(nodes);
    List<std::uint32_t> counts(nodes);
    std::uint32_t most = 0;
    each([&](std::uint32_t node, std::span<const std::uint32_t> dependencies) {
      std::uint32_t& depth = depths[node];
      for (const std::uint32_t dependency : dependencies) {
        if (depths[dependency] >= depth) depth = depths[dependency] + 1;
      }
      if (++counts[depth] > most) ++most;
      return true;
    });
    return most;
  }
};

/// One operation comes after another exactly if a chain of conflicts leads there. Two conflict if
/// they share a byte that one of them writes, or if either is *opaque*: it may touch anything.
///
/// Readers of one range form a group, and a large set of nodes that several operations wait for
/// gets a join. So n writers of slices and n readers of the whole take 2n edges, not n squared.
/// Where many ranges overlap in different ways even that would be quadratic, and so now and then an
/// operation is treated as opaque.
class Planner {
 public:
  /// `regions` are all that the operations touch.
  Planner(std::uint32_t operations, std::span<const Region> regions)
      : stand_ins_(regions),
        plan_{operations, operations, {}},
        followed_(operations),
        seen_by_(operations) {
    for (Node& node : seen_by_) node = none;
  }

  /// Adds the next operation.
  void add(std::span<const Region> regions, bool opaque) {
    wanted_.clear();
    if (opaque || effort_ > base_effort + effort_per_operation * since_barrier_.size()) {
      opaque = true;
      effort_ = 0;
      for (const Node node : since_barrier_) {
        if (followed_[node] == 0) want(node);
      }
      since_barrier_.clear();
      segments_.clear();
      open_groups_.clear();
      groups_.clear();
    } else {
      ranges_.clear();
      for (const Region& region : regions) stand_ins_.translate(region, ranges_);
      // Writes first, so that no group that this operation waits for has it as a reader.
      for (const Region& range : ranges_) {
        if (range.writes) write(range);
      }
      for (const Region& range : ranges_) {
        if (!range.writes) read(range);
      }
    }
    if (wanted_.empty() && barrier_ != none) want(barrier_);
    record(current_, wanted_);
    if (opaque) barrier_ = current_;
    since_barrier_.push_back(current_++);
  }

  Plan finish() && { return std::move(plan_); }

 private:
  using Address = std::uint64_t;
  using Node = std::uint32_t;
  using Range = std::pair<Address, Address>;
  static constexpr Node none = ~Node{0};
  static constexpr std::size_t worth_a_join = 8;
  static constexpr std::size_t base_effort = 16384;
  static constexpr std::size_t effort_per_operation = 64;

  /// Nodes that are waited for together.
  struct Set {
    List<Node> nodes;
    Node last_waiter = none;
  };
  struct Group {
    Range range;
    Set writers{};
    Set readers{};
    bool open = true;  ///< No byte of `range` has been written since the group began.
  };
  /// Adjacent bytes with the same last writer and readers. Its key in `Segments` is its first byte.
  struct Segment {
    Address end;
    Node writer = none;
    List<std::size_t> groups{};
  };
  using Segments = std::map<Address, Segment>;

  void record(Node node, const List<Node>& dependencies) {
    plan_.records.push_back(node);
    plan_.records.push_back(static_cast<std::uint32_t>(dependencies.size()));
    for (const Node dependency : dependencies) {
      plan_.records.push_back(dependency);
      followed_[dependency] = 1;
    }
  }

  void want(Node node) {
    if (node != current_ && std::exchange(seen_by_[node], current_) != current_)
      wanted_.push_back(node);
  }

  void want(Set& set) {
    const Node earlier = std::exchange(set.last_waiter, current_);
    if (earlier == current_) return;
    if (earlier != none && set.nodes.size() >= worth_a_join) {
      followed_.push_back(0);
      seen_by_.push_back(none);
      record(plan_.nodes, set.nodes);
      set.nodes.clear();
      set.nodes.push_back(plan_.nodes++);
    }
    for (const Node node : set.nodes) want(node);
  }

  /// Makes a segment begin at `at`, if one spans it. Returns the first at or after it.
  Segments::iterator split(Address at) {
    const auto next = segments_.lower_bound(at);
    if (next == segments_.begin()) return next;
    Segment& before = std::prev(next)->second;
    if (before.end <= at) return next;
    const auto rest = segments_.emplace_hint(next, at, before);
    before.end = at;
    effort_ += before.groups.size();
    return rest;
  }

  void write(const Region& extent) {
    const auto last = split(extent.end);
    for (auto at = split(extent.begin); at != last; at = segments_.erase(at)) {
      const Segment& segment = at->second;
      // Readers come after the writer, so waiting for them is enough.
      if (segment.groups.empty() && segment.writer != none) want(segment.writer);
      for (const std::size_t index : segment.groups) {
        Group& group = groups_[index];
        if (std::exchange(group.open, false)) open_groups_.erase(group.range);
        want(group.readers);
      }
    }
    segments_.emplace_hint(last, extent.begin, Segment{extent.end, current_});
  }

  void read(const Region& extent) {
    const auto [entry, is_new] =
        open_groups_.try_emplace({extent.begin, extent.end}, groups_.size());
    if (is_new) open_group(entry->first);
    Group& group = groups_[entry->second];
    want(group.writers);
    List<Node>& readers = group.readers.nodes;
    if (readers.empty() || readers.back() != current_) readers.push_back(current_);
  }

  void open_group(Range range) {
    const std::size_t index = groups_.size();
    List<Node>& writers = groups_.push_back(Group{range}).writers.nodes;
    listed_in_.resize(plan_.operations);
    ++listing_;
    split(range.second);
    auto at = split(range.first);
    for (Address covered = range.first; covered < range.second; covered = (at++)->second.end) {
      if (at == segments_.end() || at->first > covered) {
        const bool bounded = at != segments_.end() && at->first < range.second;
        at = segments_.emplace_hint(at, covered, Segment{bounded ? at->first : range.second});
      }
      const Node writer = at->second.writer;
      if (writer != none && std::exchange(listed_in_[writer], listing_) != listing_)
        writers.push_back(writer);
      at->second.groups.push_back(index);
      ++effort_;
    }
  }

  StandIns stand_ins_;
  List<Region> ranges_;  ///< Those of the current operation.
  Plan plan_;
  Node current_ = 0;
  Node barrier_ = none;
  List<Node> since_barrier_;
  List<Node> wanted_;
  List<unsigned char> followed_;
  List<Node> seen_by_;  ///< The last operation that wanted each node.
  /// For each operation, the last `listing_` that had it as a writer.
  List<std::size_t> listed_in_;
  std::size_t listing_ = 0;
  std::size_t effort_ = 0;  ///< Entries made in the segments' lists since the barrier.
  Segments segments_;
  List<Group> groups_;
  std::map<Range, std::size_t> open_groups_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
