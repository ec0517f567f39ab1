// How Replay's own work grows with the size of a round. Needs no GPU.
// Each row sets the time per operation in a round of 10,000 against that in a round of 1,000.

#include "support/race.hpp"
#include "support/report.hpp"

#include <culvert/graph/detail/replay/round.hpp>

#include <array>
#include <cstdint>
#include <random>
#include <vector>

namespace {

using namespace bench;
namespace cu = culvert;
using cu::detail::Round;

/// Where an operation reads and writes, in bytes.
struct Operation {
  std::size_t read_at, read_bytes, write_at, write_bytes;
};
using Pattern = Operation (*)(std::size_t index, std::size_t count);

constexpr std::size_t slice = 1024;

Operation ten_chains(std::size_t index, std::size_t count) {
  const std::size_t pair = index / (count / 10) * 2;
  return {(pair + index % 2) * slice, slice, (pair + 1 - index % 2) * slice, slice};
}

/// Half write a slice each, and then half read the whole: n squared conflicts.
Operation slices_then_whole(std::size_t index, std::size_t count) {
  return {0, index < count / 2 ? 0 : count / 2 * slice, index * slice, slice};
}

/// Ten sweeps between two arrays, in tiles that also read their neighbours.
Operation stencil(std::size_t index, std::size_t count) {
  const std::size_t tiles = count / 10;
  const std::size_t from = index / tiles % 2;
  const std::size_t tile = index % tiles;
  return {(from * (tiles + 2) + tile) * slice, 3 * slice,
          ((1 - from) * (tiles + 2) + tile + 1) * slice, slice};
}

Operation random_spans(std::size_t index, std::size_t count) {
  std::mt19937_64 random{index};
  const auto below = [&](std::size_t limit) { return static_cast<std::size_t>(random() % limit); };
  const std::size_t memory = count / 4 * slice;
  return {below(memory), 1 + below(4 * slice), below(memory), 1 + below(4 * slice)};
}

/// Launches of a kernel that takes (unsigned, const void*, void*). No address is ever followed.
class Body {
 public:
  Body(Pattern pattern, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      const Operation at = pattern(i, count);
      uses_.push_back({cu::Use{address(at.read_at), at.read_bytes, cu::Access::read},
                       cu::Use{address(at.write_at), at.write_bytes, cu::Access::write}});
    }
  }

  /// The last `changed` operations get another first argument.
  void note(Round& round, std::size_t changed = 0) const {
    static constexpr cu::detail::Parameter parameters[] = {{0, 4}, {8, 8}, {16, 8}};
    constexpr cu::detail::LaunchShape shape{{4, 1, 1}, {256, 1, 1}, 0, {1, 1, 1}, 0, 0};
    round.clear();
    for (std::size_t i = 0; i < size(); ++i) {
      unsigned scalar = i + changed >= size() ? 1 : 0;
      const void* in = uses_[i][0].data;
      const void* out = uses_[i][1].data;
      void* arguments[] = {&scalar, &in, &out};
      round.add(cu::detail::KernelWork{nullptr, shape, parameters, arguments, nullptr}, {uses_[i]});
    }
  }

  [[nodiscard]] std::size_t size() const { return uses_.size(); }

 private:
  static void* address(std::size_t offset) { return reinterpret_cast<void*>(slice + offset); }

  std::vector<std::array<cu::Use, 2>> uses_;
};

/// `prepare(body)` gives the call to time.
template <class Prepare>
void compare(Report& report, const std::string& work, Pattern pattern, Prepare prepare) {
  const Body small{pattern, 1'000};
  const Body large{pattern, 10'000};
  Race race;
  const auto add = [&](const Body& body) -> const Time& {
    return race.add([call = prepare(body), size = static_cast<double>(body.size())]() mutable {
      call();  // Brings its data back into the cache.
      return Time{.host = time_calls(1, call, [] {}).host / size};
    });
  };
  const Time& few = add(small);
  const Time& few_again = add(small);
  const Time& many = add(large);
  race.run({300ms});
  // Ten times the operations: quadratic growth would give a ratio of 10.
  report.add({work + ", each of 10,000", "each of 1,000", few.host, many.host, at_most(2)});
  report.add_noise("each of 1,000", few.host, few_again.host);
}

auto noting(const Body& body) {
  return [&body, round = Round{true}]() mutable {
    body.note(round);
    if (round.size() != body.size()) throw std::runtime_error{"operations were lost"};
  };
}

auto comparing(const Body& body, std::size_t changed) {
  Round earlier{true};
  Round later{true};
  body.note(earlier);
  body.note(later, changed);
  return [=, changes = cu::detail::List<std::uint32_t>{}]() mutable {
    const bool alike = later.has_sequence_of(earlier) && later.has_touches_of(earlier);
    later.list_changes(earlier, changes);
    if (!alike || changes.size() != changed) throw std::runtime_error{"the comparison is wrong"};
  };
}

/// The plan's edges, after a check that it has every node once, behind its dependencies.
std::size_t checked_edges(const cu::detail::Plan& plan) {
  std::vector<bool> seen(plan.nodes);
  std::size_t edges = 0;
  plan.each([&](std::uint32_t node, std::span<const std::uint32_t> dependencies) {
    for (const std::uint32_t earlier : dependencies)
      require(seen.at(earlier), "an edge points forwards");
    require(!seen.at(node), "a node is in the plan twice");
    seen[node] = true;
    edges += dependencies.size();
    return true;
  });
  require(std::find(seen.begin(), seen.end(), false) == seen.end(), "the plan lacks a node");
  return edges;
}

void analyse(Report& report, const std::string& name, Pattern pattern) {
  std::size_t edges = 0;
  compare(report, name, pattern, [&edges](const Body& body) {
    Round round{true};
    body.note(round);
    const cu::detail::Plan expected = round.plan();
    edges = checked_edges(expected);
    return [round, size = expected.records.size()] {
      if (round.plan().records.size() != size) throw std::runtime_error{"the plan changed"};
    };
  });
  Report::note(std::to_string(edges) + " edges for 10,000 operations");
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin("the host alone");
    report.section("noting", [](Report& r) { compare(r, "note", ten_chains, noting); });
    report.section("comparison", [](Report& r) {
      compare(r, "one changes", ten_chains, [](const Body& body) { return comparing(body, 1); });
      compare(r, "all change", ten_chains,
              [](const Body& body) { return comparing(body, body.size()); });
    });
    report.section("dependency analysis", [](Report& r) {
      analyse(r, "10 chains", ten_chains);
      analyse(r, "slices, then the whole", slices_then_whole);
      analyse(r, "stencil in tiles", stencil);
      analyse(r, "random overlapping spans", random_spans);
    });
  });
}
