// The pure parts of Replay: dependency analysis, comparison of rounds, and the cache's policy.

#include "support/testing.hpp"

#include <culvert/graph/detail/replay/overlaps.hpp>
#include <culvert/graph/detail/replay/pacer.hpp>
#include <culvert/graph/detail/replay/round_cache.hpp>
#include <culvert/memory/span_2d.hpp>

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <array>
#include <bitset>
#include <random>

namespace {

using namespace cu::detail;

struct Step {
  std::vector<Region> touches;
  bool opaque = false;
};

Plan plan_for(const std::vector<Step>& operations) {
  std::vector<Region> all;
  for (const Step& operation : operations)
    all.insert(all.end(), operation.touches.begin(), operation.touches.end());
  Planner planner{static_cast<std::uint32_t>(operations.size()), all};
  for (const Step& operation : operations) planner.add(operation.touches, operation.opaque);
  return std::move(planner).finish();
}

bool conflict(const Step& a, const Step& b) {
  for (const Region& x : a.touches) {
    for (const Region& y : b.touches) {
      if ((x.writes || y.writes) && overlaps(x, y)) return true;
    }
  }
  return a.opaque || b.opaque;
}

using Ancestors = std::bitset<128>;

/// The operations that each must come after, by the definition.
std::vector<Ancestors> required_order(const std::vector<Step>& operations) {
  std::vector<Ancestors> before(operations.size());
  for (std::size_t later = 0; later < operations.size(); ++later) {
    for (std::size_t earlier = 0; earlier < later; ++earlier) {
      if (conflict(operations[earlier], operations[later]))
        (before[later] |= before[earlier]).set(earlier);
    }
  }
  return before;
}

std::vector<Ancestors> planned_order(const Plan& plan) {
  std::vector<Ancestors> before(plan.nodes);
  std::vector<int> visits(plan.nodes);
  const bool well_formed =
      plan.each([&](std::uint32_t node, std::span<const std::uint32_t> dependencies) {
        for (const std::uint32_t dependency : dependencies) {
          if (visits[dependency] != 1 || std::ranges::count(dependencies, dependency) != 1)
            return false;
          before[node] |= before[dependency];
          if (dependency < plan.operations) before[node].set(dependency);
        }
        return ++visits[node] == 1;
      });
  REQUIRE(well_formed);
  REQUIRE(std::ranges::count(visits, 1) == plan.nodes);
  before.resize(plan.operations);
  return before;
}

/// Rounds of one made-up kernel, each launch of which has a number and an array of words.
struct Launch {
  std::uintptr_t kernel = 1;
  unsigned grid = 1;
  int number = 0;
  std::array<char, 13> bytes{};
  std::uintptr_t buffer = 0x1000;
};

Round round_of(const std::vector<Launch>& launches, bool from_data = false) {
  static constexpr Parameter parameters[] = {{0, 4}, {4, 13}, {24, 8}};
  Round round{from_data};
  for (Launch launch : launches) {
    void* arguments[] = {&launch.number, &launch.bytes, &launch.buffer};
    const cu::Use use{to_pointer(launch.buffer), 16, cu::Access::write};
    const LaunchShape shape{{launch.grid, 1, 1}, {32, 1, 1}, 0, {1, 1, 1}, 0, 0};
    round.add(KernelWork{static_cast<CUfunction>(to_pointer(launch.kernel)), shape, parameters,
                         arguments, nullptr},
              {{&use, 1}});
  }
  return round;
}

/// Drives a cache as Replay does, and spells what it did: plain, built, patched or reused.
struct Driven {
  using Cache = RoundCache<int>;

  char run(const std::vector<Launch>& launches) {
    const Round round = round_of(launches, from_data);
    switch (cache.decide(round)) {
      case Cache::Action::await_repeat:
      case Cache::Action::go_without: return '.';
      case Cache::Action::build: cache.insert(round, 0); return 'B';
      case Cache::Action::use: break;
    }
    cache.match().round = round;
    return cache.changes().empty() ? 'R' : 'P';
  }

  template <class Body>
  std::string run(int rounds, Body body) {
    std::string trace;
    for (int i = 0; i < rounds; ++i) trace += run(body(i));
    return trace;
  }

  Cache cache{8};
  bool from_data = false;
};

std::vector<Launch> ten(Launch launch) { return {10, launch}; }

}  // namespace

TEST_CASE("a plan orders exactly the operations that a chain of conflicts connects", "[replay]") {
  std::size_t joins = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    const std::uint64_t space = seed % 2 == 0 ? 24 : 200;
    std::vector<Step> operations(1 + random() % 100);
    for (std::size_t i = 0; i < operations.size(); ++i) {
      operations[i].opaque = random() % 60 == 0;
      // Phases of small writes and of wide reads, which is where joins come in.
      const bool reading = i / 15 % 2 == 1;
      for (auto count = random() % 4; count != 0; --count) {
        const std::uint64_t begin = random() % space;
        const bool wide = random() % 10 < (reading ? 7U : 0U);
        operations[i].touches.push_back(
            wide ? Region::range(0, space, random() % 30 == 0)
                 : Region::range(begin, random() % 6, random() % 10 < (reading ? 0U : 8U)));
      }
    }
    const Plan plan = plan_for(operations);
    joins += plan.nodes - plan.operations;
    REQUIRE(planned_order(plan) == required_order(operations));
  }
  CHECK(joins > 100);
}

TEST_CASE("a plan leaves the gaps between rows and slices to other operations", "[replay]") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    std::vector<Region> views(2 + random() % 24);
    for (Region& view : views) {
      const std::size_t pitch = random() % 4 == 0 ? 12 : 16;
      view = Region::box(to_pointer(random() % 3 * 1000 + random() % 100), cu::Access::read,
                         random() % 5, 1 + random() % 4, pitch, 1 + random() % 2, 80);
    }
    std::vector<Step> operations(1 + random() % 60);
    for (Step& operation : operations) {
      operation.opaque = random() % 60 == 0;
      for (auto count = random() % 3; count != 0; --count)
        operation.touches.emplace_back(views[random() % views.size()]).writes = random() % 2 == 0;
    }
    REQUIRE(planned_order(plan_for(operations)) == required_order(operations));
  }
}

TEST_CASE("up to 256 columns of an image are written side by side, and more in order", "[replay]") {
  const auto plan_columns = [](std::size_t columns) {
    std::vector<Step> operations;
    operations.reserve(columns + 1);
    for (std::size_t x = 0; x < columns; ++x)
      operations.push_back({{Region::box(to_pointer(x), cu::Access::write, 1, 1 << 20, columns)}});
    operations.push_back({{Region::range(0, columns << 20)}});
    return plan_for(operations);
  };
  CHECK(plan_columns(256).width() == 256);
  const Plan many = plan_columns(20'000);
  CHECK(many.width() == 1);
  CHECK(many.records.size() < 10 * std::size_t{many.operations});
}

TEST_CASE("a region with very many scattered neighbours still waits for each", "[replay]") {
  std::vector<Step> operations;
  operations.reserve(101);
  for (std::size_t i = 0; i < 100; ++i)  // Every other one is in the column that comes last.
    operations.push_back({{Region::range(8 * i + i % 2, 1, true)}});
  operations.push_back({{Region::box(nullptr, cu::Access::read, 1, 100, 8)}});
  const Ancestors required = required_order(operations).back();
  const Ancestors planned = planned_order(plan_for(operations)).back();
  CHECK(required.count() == 50);
  CHECK((planned & required) == required);
  CHECK_FALSE(planned[1]);
}

TEST_CASE("rounds whose views differ only in their pitch have different plans", "[replay]") {
  const auto two_columns = [](std::size_t pitch) {
    Round round{true};
    for (const std::uintptr_t start : {0x1000U, 0x1004U}) {
      const cu::Span2D<int> rows{static_cast<int*>(to_pointer(start)), 1, 1 + 64 / pitch, pitch};
      const cu::Use use = cu::writes(rows);
      round.add(HostWork{}, {{&use, 1}});
    }
    return round;
  };
  CHECK(two_columns(8).plan().width() == 2);
  CHECK(two_columns(4).plan().width() == 1);
  CHECK_FALSE(two_columns(8).has_touches_of(two_columns(4)));
}

TEST_CASE("slices and whole-buffer reads in turn need a linear number of edges", "[replay]") {
  constexpr std::uint64_t slices = 1000;
  std::vector<Step> operations;
  for (int phase = 0; phase < 4; ++phase) {
    for (std::uint64_t i = 0; i < slices; ++i) {
      operations.push_back(
          {{phase % 2 == 0 ? Region::range(i, 1, true) : Region::range(0, slices)}});
    }
  }
  CHECK(plan_for(operations).records.size() < 6 * operations.size());
}

TEST_CASE("reads of a growing prefix need a linear number of edges too", "[replay]") {
  std::vector<Step> operations;
  operations.reserve(4000);
  for (std::uint64_t i = 0; i < 4000; ++i)
    operations.push_back({{Region::range(0, i), Region::range(i, 1, true)}});
  CHECK(plan_for(operations).records.size() < 200 * operations.size());
}

TEST_CASE("a sequence that can never be patched is not built again and again", "[replay]") {
  Driven driven;
  const std::string trace = driven.run(20, [&](int i) {
    if (driven.cache.size() != 0) {
      REQUIRE(driven.cache.decide(round_of(ten({.number = -i}))) == Driven::Cache::Action::use);
      driven.cache.forget_match();
    }
    return ten({.number = i});
  });
  CHECK(std::ranges::count(trace, 'B') == 2);
}

TEST_CASE("comparing two rounds finds exactly the operations that changed", "[replay]") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    const std::vector<Launch> before(1 + random() % 40);
    std::vector<Launch> after = before;
    std::vector<std::uint32_t> expected;
    for (std::uint32_t i = 0; i < after.size(); ++i) {
      switch (random() % 12) {
        case 0: after[i].grid = 2; break;
        case 1: after[i].number = -1; break;
        case 2: after[i].bytes[random() % 13] = 1; break;
        case 3: after[i].buffer += 8; break;
        default: continue;
      }
      expected.push_back(i);
    }
    const Round round = round_of(after);
    cu::detail::List<std::uint32_t> changed;
    REQUIRE(round.has_sequence_of(round_of(before)));
    round.list_changes(round_of(before), changed);
    REQUIRE(std::vector(changed.begin(), changed.end()) == expected);

    after[random() % after.size()].kernel = 2;
    REQUIRE_FALSE(round_of(after).has_sequence_of(round));
  }
}

TEST_CASE("a round gives back the arguments that it was given", "[replay]") {
  Launch launch{.number = 7, .buffer = 0xABCD00};
  launch.bytes[12] = 'z';
  const Round round = round_of({{}, launch});
  cu::detail::List<void*> arguments;
  round.visit(1, arguments, [](const auto&) {});
  REQUIRE(arguments.size() == 3);
  CHECK(std::memcmp(arguments[0], &launch.number, 4) == 0);
  CHECK(std::memcmp(arguments[1], &launch.bytes, 13) == 0);
  CHECK(std::memcmp(arguments[2], &launch.buffer, 8) == 0);
}

TEST_CASE("a sequence is built when it repeats, then reused or patched", "[replay]") {
  CHECK(Driven{}.run(5, [](int) { return ten({}); }) == ".BRRR");
  CHECK(Driven{}.run(5, [](int i) { return ten({.number = i}); }) == ".BPPP");
  CHECK(Driven{}.run(5, [](int i) {
    return std::vector<Launch>(static_cast<std::size_t>(i) + 1);
  }) == ".....");
}

TEST_CASE("bodies that alternate end up with a graph each", "[replay]") {
  CHECK(Driven{}.run(8, [](int i) { return ten({.kernel = i % 2 == 0 ? 1U : 2U}); }) == "..BBRRRR");
  CHECK(Driven{}.run(8, [](int i) { return ten({.number = i % 2}); }) == ".BBRRRRR");

  Driven swapping;
  swapping.run(10, [](int i) {
    auto launches = ten({.buffer = i % 2 == 0 ? 0x1000U : 0x2000U});
    launches[3].number = i;
    return launches;
  });
  CHECK(swapping.cache.size() == 2);
  REQUIRE(swapping.cache.changes().size() == 1);
  CHECK(swapping.cache.changes()[0] == 3);
}

TEST_CASE("new dependencies are a new graph, and new addresses with the old ones are not",
          "[replay]") {
  const auto pair = [](std::uintptr_t a, std::uintptr_t b) {
    return std::vector<Launch>{{.buffer = a}, {.buffer = b}};
  };
  Driven driven{.from_data = true};
  CHECK(driven.run(3, [&](int) { return pair(0x100, 0x200); }) == ".BR");
  CHECK(driven.run(pair(0x300, 0x400)) == 'P');
  CHECK(driven.run(3, [&](int) { return pair(0x300, 0x30F); }) == ".BR");
}

TEST_CASE("more bodies than fit do not push each other out, but a stale graph makes way",
          "[replay]") {
  Driven driven;
  const std::string trace =
      driven.run(600, [](int i) { return ten({.kernel = 1 + static_cast<unsigned>(i) % 12}); });
  CHECK(std::ranges::count(trace, 'B') == 8);
  CHECK(driven.run(100, [](int) { return ten({.kernel = 99}); }).back() == 'R');
  CHECK(driven.cache.size() == 8);

  Driven none{.cache = Driven::Cache{0}};
  CHECK(none.run(4, [](int) { return ten({}); }) == "....");
}

namespace {

/// Runs a pacer against a made-up machine, and gives the mean time of a round.
double pace(Pacer& pacer, const RoundTraits& traits, std::array<double, 3> times, int rounds) {
  double total = 0;
  for (int round = 0; round < rounds; ++round) {
    if (pacer.awaits_times()) pacer.conclude();
    const double time = times.at(static_cast<std::size_t>(pacer.way()));
    if (pacer.is_timed()) pacer.measured(pacer.way(), time);
    total += time;
    pacer.ran(traits);
  }
  return total / rounds;
}

}  // namespace

TEST_CASE("the pacer settles on the fastest way, at little cost, and notices a change",
          "[replay]") {
  const RoundTraits wide{.operations = 4000, .width = 4000};
  std::mt19937 random{1};
  for (int i = 0; i < 100; ++i) {
    Pacer pacer;
    for (int phase = 0; phase < 2; ++phase) {
      std::array<double, 3> times{};
      for (double& time : times) time = std::uniform_real_distribution{1.0, 4.0}(random);
      CAPTURE(times, phase);
      pace(pacer, wide, times, phase == 0 ? 20 : 6000);
      CHECK(pace(pacer, wide, times, 10000) < 1.05 * std::ranges::min(times));
    }
  }
}

TEST_CASE("a slow spell of the machine misleads the pacer only briefly", "[replay]") {
  const RoundTraits sections{.operations = 100, .is_irregular = true};
  const std::array<double, 3> times =
      GENERATE(std::array{1.2, 0.0, 1.0}, std::array{1.0, 0.0, 1.2});
  for (int start = 0; start < 500; ++start) {
    CAPTURE(times, start);
    Pacer pacer;
    pace(pacer, sections, times, start);
    pace(pacer, sections, {2 * times[0], 0, 2 * times[2]}, 6);
    pace(pacer, sections, times, 32);
    REQUIRE(pace(pacer, sections, times, 100) < 1.02);
  }
}

TEST_CASE("the pacer never tries a long run of kernels plainly", "[replay]") {
  Pacer pacer;
  CHECK(pace(pacer, {.operations = 100, .width = 10}, {1, 2, 3}, 1000) == 1);
  CHECK(pace(pacer, {.operations = 100, .is_irregular = true}, {1, 2, 3}, 20) > 1);
}

TEST_CASE("a programmatic edge is added only where the wait makes it safe", "[replay]") {
  const FunctorFacts waiting{.waits = true};
  const FunctorFacts old{};
  // f is a functor, o one for an older GPU, k a kernel, p a programmatic and c a cooperative one.
  // Gives - for a node without an edge to the next, and > or, if it may trigger, ! for one with it.
  const auto edges_of = [&](std::string_view kernels, bool for_functors = true) {
    Round round;
    for (const char kind : kernels) {
      LaunchShape shape{};
      if (kind == 'p') shape.options = LaunchShape::programmatic;
      if (kind == 'c') shape.options = LaunchShape::cooperative;
      KernelWork work{nullptr, shape, {}, nullptr, nullptr};
      if (kind == 'f' || kind == 'o') work.functor = kind == 'f' ? &waiting : &old;
      round.add(work, {});
    }
    const Overlaps overlaps{round, round.plan(), for_functors};
    std::string edges;
    for (std::uint32_t i = 0; i + 1 < kernels.size(); ++i)
      edges += !overlaps.has_edge(i, i + 1) ? '-' : overlaps.may_trigger(i) ? '!' : '>';
    return edges;
  };
  CHECK(edges_of("kffk") == "!!-");
  CHECK(edges_of("kffk", false) == "---");
  CHECK(edges_of("fpf") == ">-");
  CHECK(edges_of("cfo") == "--");
}
