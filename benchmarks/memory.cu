// Copies and memory tracking. With --sweep: the speed of staging, by its options.

#include "support/routes.cuh"

#include <culvert/resources/resources.hpp>

#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>

namespace {

using namespace bench;
using Bytes = cu::Buffer<std::byte>;

constexpr int burst_length = 256;
constexpr std::size_t mib = std::size_t{1} << 20;
constexpr std::size_t buffer_bytes = 4 * mib;
constexpr std::size_t sparse_check = 1021;  // In words: about one in each page.

std::string size_text(std::size_t bytes) { return format(static_cast<double>(bytes), Unit::bytes); }

/// A round of buffers that are created and destroyed at once.
auto buffer_round(const cu::StreamRef& stream, std::shared_ptr<cu::MemoryResource> resource = {}) {
  return burst(
      burst_length,
      [&stream, resource] { must(Bytes::uninitialized(stream, buffer_bytes, resource)); },
      [&stream] { finish(stream); });
}

void tracking(Report& report) {
  const auto path = std::filesystem::temp_directory_path() /
                    ("culvert-benchmark-" + std::to_string(std::random_device{}()) + ".csv");
  const auto stream = must(cu::Stream::create());
  // Naming the resource lets tracked and untracked rounds take turns while one tracker runs.
  const auto untracked = must(cu::default_resource());
  const auto resources = must(cu::Resources::with_memory_tracking(path.string()));
  const auto tracked_round = buffer_round(stream, must(cu::default_resource()));
  std::uint64_t rounds = 0;

  Race race;
  const Time& plain = race.add(buffer_round(stream, untracked));
  const Time& plain_again = race.add(buffer_round(stream, untracked));
  const Time& tracked = race.add([&rounds, round = tracked_round]() mutable {
    ++rounds;
    return round();
  });
  race.run({250ms});

  const auto counted = must(resources.memory_tracker().counters(cu::TrackedKind::device));
  must(resources.memory_tracker().stop());
  std::filesystem::remove(path);
  const std::uint64_t expected = rounds * (lead_in + burst_length) * buffer_bytes;
  require(counted.total_alloc == expected, "the tracker counted " +
                                               std::to_string(counted.total_alloc) + " bytes of " +
                                               std::to_string(expected));
  report.add({"create and destroy, tracked to a CSV", "not tracked", plain.host, tracked.host,
              adds_at_most(100)});
  report.add_noise("not tracked", plain.host, plain_again.host);
}

/// Of the whole process, where the system tells.
std::optional<double> resident_bytes() {
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word;) {
    if (double kib = 0; word == "VmRSS:" && status >> kib) return kib * 1024;
  }
  return std::nullopt;
}

void flat_memory(Report& report) {
  const auto stream = must(cu::Stream::create());
  const auto pool = must(cu::builtin_pool());
  pool->trim();  // Memory left from other sections would hide growth.
  std::vector<Bytes> live(512);
  std::mt19937 random{1};
  const auto churn = [&](int allocations) {
    for (int i = 1; i <= allocations; ++i) {
      const std::size_t scale = std::size_t{256} << random() % 13;  // Sizes reach 2 MiB.
      const std::size_t bytes = scale + random() % scale;
      live[random() % live.size()] = must(Bytes::uninitialized(stream, bytes));
      if (i % 10'000 == 0) finish(stream);
    }
    return std::pair{static_cast<double>(must(pool->usage()).reserved), resident_bytes()};
  };
  const auto [early_pool, early_host] = churn(100'000);
  const auto [late_pool, late_host] = churn(900'000);

  // CUDA grows a pool by 32 MiB at a time, and the random live set has its highs.
  report.add({"pool's size after 1,000,000 allocations", "after 100,000", early_pool, late_pool,
              adds_at_most(32.0 * mib, Unit::bytes), Unit::bytes});
  if (!early_host || !late_host) return;
  report.add({"host memory after 1,000,000 allocations", "after 100,000", *early_host, *late_host,
              adds_at_most(4.0 * mib, Unit::bytes), Unit::bytes});
}

void large_copies(Report& report, Routes& routes) {
  constexpr std::size_t bytes = 512 * mib;
  const auto compare = [&](const char* work, const Route& pageable, const Route& pinned,
                           double times, double aim) {
    const auto blocking_round = [](const Route& route) {
      return [&route] {
        // Towards the device, cudaMemcpy may return before the last part has arrived.
        return time_calls(
            1, [&] { must(cudaMemcpy(route.raw_to, route.raw_from, bytes, route.kind)); },
            [] { must(cudaStreamSynchronize(cudaStreamLegacy)); });
      };
    };
    routes.verify(pageable, bytes, 1);
    Race race;
    const Time& raw = race.add(blocking_round(pageable));
    const Time& raw_again = race.add(blocking_round(pageable));
    const Time& link = race.add(blocking_round(pinned));
    const Time& ours = race.add(routes.copy(pageable, bytes));
    race.run({.budget = 0s, .least_rounds = 5, .warm_up_rounds = 1});

    report.add({work, "pageable cudaMemcpy", raw.total, ours.total, faster(times)});
    report.add({work,
                "pinned cudaMemcpy",
                link.total,
                ours.total,
                {"aim: " + format(aim * 100) + "% speed", 1 / aim}});
    report.add_noise("pageable cudaMemcpy", raw.total, raw_again.total);
    Report::note("GB/s: pageable " + format(bytes / raw.total) + ", Culvert " +
                 format(bytes / ours.total) + ", pinned " + format(bytes / link.total));
  };
  compare("512 MiB from a std::vector", routes.pageable_up(), routes.pinned_up(), 4, 0.8);
  compare("512 MiB into a std::vector", routes.pageable_down(), routes.pinned_down(), 2.3, 0.7);
}

/// Each power of two from 4 B to 1 GiB, until the copy is done.
void every_size(Report& report, Routes& routes, const Route& route) {
  const RawStream stream;
  const RawStream other_stream;
  const RawStream third_stream;
  std::vector<Row> calls;
  std::vector<Row> rows;
  std::vector<Row> noise;
  for (std::size_t bytes = sizeof(Word); bytes <= Routes::most_bytes; bytes *= 2) {
    const bool large = bytes > 16 * mib;
    routes.verify(route, bytes, sparse_check);
    Race race;
    const Time& raw = race.add(Routes::raw_copy(route, bytes, stream.get()));
    const Time& ours = race.add(routes.copy(route, bytes));
    Word* const same_to = routes.is_pageable(route.to) ? route.raw_to : route.to.data();
    const Route same_memory{route.name, route.kind, route.from.data(), same_to, {}, {}};
    const Time& raw_on_ours = race.add(Routes::raw_copy(same_memory, bytes, third_stream.get()));
    const Time* const raw_again =
        large ? nullptr : &race.add(Routes::raw_copy(route, bytes, other_stream.get()));
    race.run(large ? Plan{12ms, 3, 0} : Plan{12ms, 11, 1});

    rows.push_back({route.name + ", " + size_text(bytes), "cudaMemcpyAsync", raw.total, ours.total,
                    at_most(1.05), Unit::nanoseconds, true});
    report.add(rows.back());
    calls.push_back({"(the same memory: worst at " + size_text(bytes) + ")", "cudaMemcpyAsync",
                     raw_on_ours.total, ours.total});
    if (large) continue;
    noise.push_back({"(noise: worst at " + size_text(bytes) + ")", "cudaMemcpyAsync", raw.total,
                     raw_again->total});
  }
  const auto worst = [](const std::vector<Row>& all) {
    return *std::max_element(all.begin(), all.end(),
                             [](const Row& a, const Row& b) { return a.ratio() < b.ratio(); });
  };
  Row summary = worst(rows);
  summary.work += " (worst size)";
  summary.detail = false;
  report.add(summary);
  report.add(worst(calls));
  report.add(worst(noise));
}

/// One race for each size and direction, among all settings and the raw copy.
void sweep_staging(Report& report, Routes& routes, const Route& route, std::size_t bytes) {
  constexpr std::array threads{2U, 4U, 8U, 12U, 16U};
  constexpr std::array chunks{mib / 4, mib / 2, mib, 2 * mib, 4 * mib};
  const RawStream stream;
  const cu::StagingOptions defaults = cu::staging_options();
  Race race;
  const Time& raw = race.add(Routes::raw_copy(route, bytes, stream.get()));
  std::vector<const Time*> times;
  for (const unsigned count : threads) {
    for (const std::size_t chunk : chunks) {
      times.push_back(&race.add([=, round = routes.copy(route, bytes)] {
        must(cu::set_staging_options({.threads = count, .chunk_bytes = chunk, .min_bytes = 1}));
        return round();
      }));
    }
  }
  race.run({.budget = 200ms, .least_rounds = 3, .warm_up_rounds = 1});
  routes.verify(route, bytes, sparse_check);
  must(cu::set_staging_options(defaults));

  const auto speed = [bytes](const Time& time) { return static_cast<double>(bytes) / time.total; };
  std::printf("GB/s (raw: %.1f) by chunk size\n%10s", speed(raw), "");
  for (const std::size_t chunk : chunks) std::printf("%9s", size_text(chunk).c_str());
  auto time = times.begin();
  for (const unsigned count : threads) {
    std::printf("\n%2u threads", count);
    for (const std::size_t chunk : chunks) {
      std::printf("%9.1f", speed(**time));
      report.add({std::to_string(count) + " threads, chunks of " + size_text(chunk),
                  "cudaMemcpyAsync",
                  raw.total,
                  (*time++)->total,
                  {},
                  Unit::nanoseconds,
                  true});
    }
  }
  std::printf("\n");
}

void sections(Report& report) {
  report.begin(open_gpu());
  std::optional<Routes> memory;  // Takes a second to set up, so it is made when first needed.
  const auto routes = [&]() -> Routes& { return memory ? *memory : memory.emplace(); };

  if (report.has_flag("--sweep")) {
    for (const std::size_t bytes : {4 * mib, 16 * mib, 64 * mib, 512 * mib}) {
      report.section("staging " + size_text(bytes) + " to the device",
                     [&](Report& r) { sweep_staging(r, routes(), routes().pageable_up(), bytes); });
      report.section("staging " + size_text(bytes) + " to the host", [&](Report& r) {
        sweep_staging(r, routes(), routes().pageable_down(), bytes);
      });
    }
    return;
  }

  report.section("tracking", tracking);
  report.section("flat memory", flat_memory);
  report.section("large pageable copies", [&](Report& r) { large_copies(r, routes()); });
  const auto sizes = [&](const std::string& name, std::initializer_list<Route (Routes::*)()> ways) {
    report.section(name + " copies from 4 B to 1 GiB", [&](Report& r) {
      for (const auto way : ways) every_size(r, routes(), (routes().*way)());
    });
  };
  sizes("pageable", {&Routes::pageable_up, &Routes::pageable_down});
  sizes("pinned", {&Routes::pinned_up, &Routes::pinned_down});
  sizes("device", {&Routes::on_device});
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, sections, {"--sweep"}); }
