// Copies of vectors: from many threads, on few cores, and into boxes. Narrow faces of boxes.

#include "support/gpu.hpp"
#include "support/lag.cuh"
#include "support/team.hpp"

#include <culvert/memory/buffer_3d.hpp>
#include <culvert/texture/array.hpp>

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#endif

namespace {

using namespace bench;
using Values = std::vector<int>;
using Ints = cu::Buffer<int>;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

std::string size_text(std::size_t bytes) { return format(static_cast<double>(bytes), Unit::bytes); }

Values numbered(std::size_t bytes) {
  Values values(bytes / sizeof(int));
  std::iota(values.begin(), values.end(), 1);
  return values;
}

/// A vector that goes up and comes back into another, through Culvert or raw CUDA.
struct Trip {
  explicit Trip(std::size_t size) : bytes(size) {
    up();
    down();
    require(back == sent, "a vector of " + size_text(bytes) + " came back wrong");
  }

  void up() { must(cu::copy(stream, sent, device)); }
  void down() { must(cu::copy(stream, device, back)); }
  void raw_up() {
    must(cudaMemcpyAsync(device.data(), sent.data(), bytes, cudaMemcpyHostToDevice, raw.get()));
  }
  void raw_down() {
    must(cudaMemcpyAsync(raw_back.data(), device.data(), bytes, cudaMemcpyDeviceToHost, raw.get()));
  }

  /// One copy, until it is done.
  Row compare(bool is_upload, const Target& target, const Plan& plan) {
    Race race;
    const Time& theirs = race.add([&] {
      return time_calls(1, [&] { is_upload ? raw_up() : raw_down(); }, [&] { finish(raw.get()); });
    });
    const Time& ours = race.add(
        [&] { return time_calls(1, [&] { is_upload ? up() : down(); }, [&] { finish(stream); }); });
    race.run(plan);
    return {size_text(bytes) + (is_upload ? " up" : " down"), "cudaMemcpyAsync", theirs.total,
            ours.total, target};
  }

  std::size_t bytes;
  RawStream raw;
  cu::Stream stream = must(cu::Stream::create());
  Values sent = numbered(bytes);
  // A shared destination would cost each side the cache misses that the other left behind.
  Values back = Values(sent.size());
  Values raw_back = back;
  Ints device = must(Ints::zeros(stream, sent.size()));
};

void beside_a_long_kernel(Report& report) {
  Trip held{kib};
  Trip free{kib};
  const auto round = [](auto behind_kernel, auto read_back) {
    return [=] {
      auto other = std::async(std::launch::async, behind_kernel);
      std::this_thread::sleep_for(2ms);
      const Time time = time_calls(1, read_back, [] {});
      other.get();
      return time;
    };
  };
  Race race;
  const Time& raw = race.add(round(
      [&] {
        lag<<<1, 1, 0, held.raw.get()>>>(nullptr, 20'000);
        held.raw_down();
      },
      [&] { free.raw_down(); }));
  const Time& ours = race.add(round(
      [&] {
        must(cu::launch(held.stream, {1, 1}, lag, held.device, 20'000));
        must(cu::to_vector(held.stream, held.device));
      },
      [&] { must(cu::to_vector(free.stream, free.device)); }));
  race.run({0ms, 5, 1});
  report.add({"1 KiB down, beside one behind 20 ms", "cudaMemcpyAsync", raw.total, ours.total,
              faster(20)});
}

void many_threads(Report& report) {
  constexpr std::size_t threads = 8;
  for (const std::size_t bytes : {kib, 4 * kib, 16 * kib, 64 * kib, 256 * kib, 2 * mib, 16 * mib}) {
    std::deque<Trip> trips;
    while (trips.size() < threads) trips.emplace_back(bytes);
    const int count = bytes <= 256 * kib ? 20 : 2;
    const auto round = [&](auto serve) {
      return [&trips, count, serve] {
        return time_team(
            threads, count, [&](std::size_t i) { serve(trips[i]); }, [](std::size_t) {});
      };
    };
    Race race;
    const Time& raw = race.add(round([](Trip& trip) {
      trip.raw_up();
      lag<<<1, 1, 0, trip.raw.get()>>>(trip.device.data(), 50);
      trip.raw_down();
    }));
    const Time& ours = race.add(round([](Trip& trip) {
      trip.up();
      must(cu::launch(trip.stream, {1, 1}, lag, trip.device, 50));
      trip.down();
    }));
    race.run({60ms, bytes <= 256 * kib ? 7U : 3U, 1});
    for (const Trip& trip : trips)
      require(trip.back == trip.sent && trip.raw_back == trip.sent, "a vector came back wrong");
    report.add({size_text(bytes) + " up, 50 us kernel, down", "cudaMemcpyAsync", raw.host,
                ours.host, bytes <= 256 * kib ? faster(4) : at_most(1.05)});
  }
}

void one_copy(Report& report) {
  Trip trip{6 * mib};
  for (const bool is_upload : {true, false}) report.add(trip.compare(is_upload, faster(2), {60ms}));
}

void new_vector(Report& report) {
  const auto stream = must(cu::Stream::create());
  const auto device = must(Ints::filled(stream, 256 * mib / sizeof(int), 7));
  const auto round = [](auto read_back) {
    return [=] {
      Values values;
      const Time time = time_calls(1, [&] { values = read_back(); }, [] {});
      require(values.front() == 7 && values.back() == 7, "the vector came back wrong");
      return time;
    };
  };
  Race race;
  const Time& plain = race.add(round([&] {
    Values values(device.size());
    must(cu::copy(stream, device, values));
    return values;
  }));
  const Time& ours = race.add(round([&] { return must(cu::to_vector(stream, device)); }));
  race.run({0ms, 3, 1});
  report.add({"to_vector of 256 MiB", "new vector, copy", plain.total, ours.total, faster(3)});
}

void shapes(Report& report) {
  constexpr std::size_t width = 500;  // So that rows are padded.
  constexpr std::size_t height = 256;
  constexpr std::size_t depth = 128;
  Trip flat{width * height * depth * sizeof(int)};
  const cu::Stream& stream = flat.stream;
  const auto compare = [&](const std::string& name, auto shaped) {
    const auto round = [&](auto& from, auto& to) {
      return [&] {
        return time_calls(1, [&] { must(cu::copy(stream, from, to)); }, [&] { finish(stream); });
      };
    };
    Race race;
    const Time& flat_up = race.add(round(flat.sent, flat.device));
    const Time& up = race.add(round(flat.sent, shaped));
    const Time& flat_down = race.add(round(flat.device, flat.back));
    const Time& down = race.add(round(shaped, flat.back));
    race.run({60ms, 5, 1});
    require(must(cu::to_vector(stream, shaped)) == flat.sent, name + " holds the wrong values");
    const std::string vector = "a vector of " + size_text(flat.bytes);
    report.add({vector + " into " + name, "into a Buffer", flat_up.total, up.total, at_most(1.5)});
    report.add(
        {vector + " from " + name, "from a Buffer", flat_down.total, down.total, at_most(1.5)});
  };
  compare("a Buffer2D", must(cu::Buffer2D<int>::uninitialized(stream, width, height * depth)));
  compare("a Buffer3D", must(cu::Buffer3D<int>::uninitialized(stream, width, height, depth)));
  compare("an Array", must(cu::Array<int, cu::Geometry::volume>::uninitialized(
                          stream, {width, height, depth})));
}

#if defined(__linux__)
/// With the calling thread on `count` cores. Culvert's helpers follow it there.
void every_size(Report& report, int count) {
  cpu_set_t all;
  require(sched_getaffinity(0, sizeof all, &all) == 0, "the cores are unknown");
  cpu_set_t some;
  CPU_ZERO(&some);
  for (std::size_t core = 0; core < CPU_SETSIZE && CPU_COUNT(&some) < count; ++core) {
    if (CPU_ISSET(core, &all)) CPU_SET(core, &some);
  }
  require(sched_setaffinity(0, sizeof some, &some) == 0, "the thread cannot be moved");
  const cu::detail::ScopeExit widen{[&] { sched_setaffinity(0, sizeof all, &all); }};
  if (CPU_COUNT(&some) != count) Report::note("there are only " + std::to_string(CPU_COUNT(&some)));
  for (std::size_t bytes = 4; bytes <= 64 * mib; bytes *= bytes < 16 * kib  ? 16
                                                          : bytes < 4 * mib ? 2
                                                                            : 4) {
    Trip trip{bytes};
    for (const bool is_upload : {true, false})
      report.add(trip.compare(is_upload, at_most(1.05), {8ms, 5, 1}));
  }
}
#endif

__global__ void copy_face(cu::Span3D<const int> from, cu::Span3D<int> to, unsigned width) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  to(i % width, i / width, blockIdx.y) = from(i % width, i / width, blockIdx.y);
}

__global__ void fill_face(cu::Span3D<int> to, unsigned width, int value) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  to(i % width, i / width, blockIdx.y) = value;
}

void faces(Report& report) {
  const auto stream = must(cu::Stream::create());
  const RawStream raw;
  must(cu::preload_copy_kernels(stream));
  for (const auto& sizes : {std::pair{512U, 1U}, {512U, 4U}, {512U, 64U}, {32U, 1U}, {32U, 64U}}) {
    const unsigned side = sizes.first;
    const unsigned width = sizes.second;
    auto volume = must(cu::Buffer3D<int>::zeros(stream, 512, side, side));
    finish(stream);
    const auto from = must(volume.region(64, 0, 0, width, side, side));
    const auto to = must(volume.region(512 - width, 0, 0, width, side, side));
    const unsigned threads = std::min(256U, side);
    const dim3 grid{side * width / threads, side};
    Race race;
    const auto add = [&](auto call, const auto& on) -> const Time& {
      return race.add([=] { return time_calls(1, call, [=] { finish(on); }); });
    };
    const Time& copy_kernel =
        add([&] { copy_face<<<grid, threads, 0, raw.get()>>>(from, to, width); }, raw.get());
    const Time& fill_kernel =
        add([&] { fill_face<<<grid, threads, 0, raw.get()>>>(from, width, 1); }, raw.get());
    const Time& raw_copy = add(
        [&] {
          must(cudaMemcpy2DAsync(to.data(), to.pitch(), from.data(), from.pitch(),
                                 width * sizeof(int), side * side, cudaMemcpyDefault, raw.get()));
        },
        raw.get());
    const Time& raw_fill = add(
        [&] {
          must(cudaMemset2DAsync(from.data(), from.pitch(), 0, width * sizeof(int), side * side,
                                 raw.get()));
        },
        raw.get());
    const Time& copy = add([&] { must(cu::copy(stream, from, to)); }, cu::StreamRef{stream});
    const Time& fill = add([&] { must(cu::fill(stream, from, 1)); }, cu::StreamRef{stream});
    race.run({30ms});
    must(cu::fill(stream, from, 5));
    must(cu::copy(stream, from, to));
    require(must(cu::to_vector(stream, to)) == Values(std::size_t{width} * side * side, 5),
            "a face is wrong");
    const std::string face =
        std::to_string(width) + " x " + std::to_string(side) + " x " + std::to_string(side);
    report.add({"copying " + face, "a kernel", copy_kernel.total, copy.total, at_most(1.5)});
    report.add({"copying " + face, "cudaMemcpy2DAsync", raw_copy.total, copy.total, at_most(1.05)});
    report.add({"filling " + face, "a kernel", fill_kernel.total, fill.total, at_most(1.5)});
    report.add({"filling " + face, "cudaMemset2DAsync", raw_fill.total, fill.total, at_most(1.05)});
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin(open_gpu());
    report.section("beside a long kernel", beside_a_long_kernel);
    report.section("8 threads", many_threads);
    report.section("one copy", one_copy);
    report.section("a new vector", new_vector);
    report.section("shapes", shapes);
#if defined(__linux__)
    for (const int cores : {1, 2, 16}) {
      report.section("any size, cores: " + std::to_string(cores),
                     [cores](Report& r) { every_size(r, cores); });
    }
#endif
    report.section("narrow faces", faces);
  });
}
