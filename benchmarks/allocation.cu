// Creating and destroying buffers, beside CUDA's pool, CUB's caching allocator and RMM's pool.

#include "support/lag.cuh"
#include "support/rmm/pool.hpp"
#include "support/team.hpp"

#include <cub/util_allocator.cuh>

#include <array>
#include <deque>
#include <numeric>
#include <random>

namespace {

using namespace bench;
using Bytes = cu::Buffer<std::byte>;

constexpr std::size_t buffer_bytes = std::size_t{4} << 20;
constexpr std::size_t small_bytes = 4096;

/// The sizes that one thread asks for in turn, and how many of its allocations live at a time.
struct Pattern {
  std::vector<std::size_t> sizes;
  std::size_t live;
};

Pattern mixed_sizes() {
  Pattern pattern{std::vector<std::size_t>(997), 32};
  std::mt19937 random{1};
  for (std::size_t& bytes : pattern.sizes) {
    const std::size_t scale = std::size_t{256} << random() % 14;  // Sizes reach 4 MiB.
    bytes = scale + random() % scale;
  }
  return pattern;
}

Pattern large_sizes() {
  Pattern pattern{std::vector<std::size_t>(997), 16};
  std::mt19937 random{1};
  for (std::size_t& bytes : pattern.sizes) {
    const std::size_t scale = std::size_t{1} << (20 + random() % 8);  // Sizes reach 256 MiB.
    bytes = scale + random() % scale;
  }
  return pattern;
}

/// A baseline's memory, which `Allocator` gives and takes back.
template <class Allocator>
struct RawHolder {
  RawStream stream;
  std::vector<std::pair<void*, std::size_t>> held;

  void put(std::size_t place, std::size_t bytes) {
    held[place] = {Allocator::allocate(bytes, stream.get()), bytes};
  }
  void clear(std::size_t place) {
    const auto [memory, bytes] = std::exchange(held[place], {});
    if (memory != nullptr) Allocator::deallocate(memory, bytes, stream.get());
  }
  void finish() const { bench::finish(stream.get()); }
};

struct CudaPool {
  static cudaMemPool_t pool() {
    static const cudaMemPool_t lasting = [] {
      cudaMemPoolProps properties{};
      properties.allocType = cudaMemAllocationTypePinned;
      properties.location.type = cudaMemLocationTypeDevice;
      cudaMemPool_t made = nullptr;
      must(cudaMemPoolCreate(&made, &properties));
      std::uint64_t keep_all = UINT64_MAX;
      must(cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &keep_all));
      return made;
    }();
    return lasting;
  }
  static void* allocate(std::size_t bytes, cudaStream_t stream) {
    void* memory = nullptr;
    must(cudaMallocFromPoolAsync(&memory, bytes, pool(), stream));
    return memory;
  }
  static void deallocate(void* memory, std::size_t /*bytes*/, cudaStream_t stream) {
    must(cudaFreeAsync(memory, stream));
  }
};

struct CubCache {
  /// Its default bins end at 2 MiB, and it keeps 6 MiB. These settings let it keep all.
  static cub::CachingDeviceAllocator& cache() {
    static auto* const lasting = new cub::CachingDeviceAllocator{2, 8, 28};
    return *lasting;
  }
  static void* allocate(std::size_t bytes, cudaStream_t stream) {
    void* memory = nullptr;
    must(cache().DeviceAllocate(0, &memory, bytes, stream));
    return memory;
  }
  static void deallocate(void* memory, std::size_t /*bytes*/, cudaStream_t /*stream*/) {
    must(cache().DeviceFree(0, memory));
  }
};

#ifdef CULVERT_HAVE_RMM
struct RmmPool {
  static constexpr auto allocate = rmm_allocate;
  static constexpr auto deallocate = rmm_deallocate;
};
#endif

template <auto Which>
struct BufferHolder {
  Streams streams;
  std::vector<Bytes> held;

  void put(std::size_t place, std::size_t bytes) {
    held[place] = must(Bytes::uninitialized(streams.*Which, bytes));
  }
  void clear(std::size_t place) { held[place] = {}; }
  void finish() const { bench::finish(streams.*Which); }
};

/// A round in which each thread keeps replacing its oldest allocation, on a stream of its own.
template <class Holder>
auto churn(const Pattern& pattern, std::size_t threads) {
  struct alignas(64) Member {
    Holder holder;
    std::size_t turn = 0;
    ~Member() {
      for (std::size_t place = 0; place < holder.held.size(); ++place) holder.clear(place);
    }
  };
  const auto team = std::make_shared<std::deque<Member>>(threads);
  for (Member& member : *team) member.holder.held.resize(pattern.live);
  const auto step = [team, &pattern](std::size_t thread) {
    Member& member = (*team)[thread];
    const std::size_t turn = member.turn++;
    member.holder.clear(turn % pattern.live);
    member.holder.put(turn % pattern.live, pattern.sizes[turn % pattern.sizes.size()]);
  };
  const auto end = [team](std::size_t thread) { (*team)[thread].holder.finish(); };
  return [=] {
    if (threads > 1) return time_team(threads, 512, step, end);
    return burst(512, [&] { step(0); }, [&] { end(0); })();
  };
}

void compare(Report& report, const std::string& work, const Pattern& pattern, std::size_t threads,
             const Target& when_owned, const Target& when_borrowed) {
  Race race;
  const Time& pool = race.add(churn<RawHolder<CudaPool>>(pattern, threads));
  const Time& pool_again = race.add(churn<RawHolder<CudaPool>>(pattern, threads));
  const Time& cub = race.add(churn<RawHolder<CubCache>>(pattern, threads));
#ifdef CULVERT_HAVE_RMM
  const Time& rmm = race.add(churn<RawHolder<RmmPool>>(pattern, threads));
#endif
  const Time& owned = race.add(churn<BufferHolder<&Streams::owned>>(pattern, threads));
  const Time& exposed = race.add(churn<BufferHolder<&Streams::exposed>>(pattern, threads));
  const Time& borrowed = race.add(churn<BufferHolder<&Streams::borrowed>>(pattern, threads));
  race.run({400ms});

  report.add({work, "raw pool calls", pool.host, owned.host, when_owned});
  report.add({work, "CUB's cache", cub.host, owned.host, at_most(1)});
#ifdef CULVERT_HAVE_RMM
  report.add({work, "RMM's pool", rmm.host, owned.host, at_most(1)});
#endif
  report.add({"the same, after native()", "raw pool calls", pool.host, exposed.host});
  report.add(
      {"the same, borrowed stream", "raw pool calls", pool.host, borrowed.host, when_borrowed});
  report.add_noise("raw pool calls", pool.host, pool_again.host);
}

/// Threads that allocate while one release, which has nothing to do with them, is deferred.
void beside_a_release(Report& report) {
  constexpr std::size_t threads = 8;
  const Pattern small{{small_bytes}, 1};
  const auto home = must(cu::Stream::create());
  const auto busy = must(cu::Stream::create());
  const auto after = [&](auto defer) {
    return [defer, round = churn<BufferHolder<&Streams::owned>>(small, threads)] {
      defer();
      const Time time = round();
      must(cu::collect());
      return time;
    };
  };
  const auto behind_kernel = [&] {
    must(cu::launch(busy, {1, 1}, lag, must(Bytes::uninitialized(home, small_bytes)), 10'000U));
    require(cu::pending_releases() != 0, "the buffer's release was not deferred");
  };
  const auto until_collect = [&] {
    must(cu::ManagedBuffer<float>::uninitialized(home, 1024));
    require(cu::pending_releases() != 0, "the managed buffer's release was not deferred");
  };

  Race race;
  const Time& pool = race.add(churn<RawHolder<CudaPool>>(small, threads));
  const Time& none = race.add(after([] {}));
  const Time& none_again = race.add(after([] {}));
  const Time& buffer = race.add(after(behind_kernel));
  const Time& managed = race.add(after(until_collect));
  race.run({800ms});
  report.add({"4 KiB, a buffer waits for a kernel", "raw pool calls", pool.host, buffer.host});
  report.add({"the same", "none pending", none.host, buffer.host, at_most(1.5)});
  report.add(
      {"4 KiB, a managed one waits for collect()", "raw pool calls", pool.host, managed.host});
  report.add({"the same", "none pending", none.host, managed.host, at_most(1.5)});
  report.add_noise("none pending", none.host, none_again.host);
}

__global__ void touch(std::byte* memory) { *memory = {}; }

template <class Allocator>
auto launch_on_each(cudaStream_t stream) {
  const auto call = [stream] {
    void* const memory = Allocator::allocate(small_bytes, stream);
    touch<<<1, 1, 0, stream>>>(static_cast<std::byte*>(memory));
    Allocator::deallocate(memory, small_bytes, stream);
  };
  return burst(128, call, [stream] { finish(stream); });
}

auto launch_on_each(const cu::StreamRef& stream) {
  const auto call = [stream] {
    auto buffer = must(Bytes::uninitialized(stream, small_bytes));
    must(cu::launch(stream, {1, 1}, touch, buffer));
  };
  return burst(128, call, [stream] { finish(stream); });
}

void with_launches(Report& report) {
  const RawStream raw;
  const Streams streams;
  Race race;
  const Time& pool = race.add(launch_on_each<CudaPool>(raw.get()));
  const Time& pool_again = race.add(launch_on_each<CudaPool>(raw.get()));
#ifdef CULVERT_HAVE_RMM
  const Time& rmm = race.add(launch_on_each<RmmPool>(raw.get()));
#endif
  const Time& owned = race.add(launch_on_each(streams.owned));
  const Time& exposed = race.add(launch_on_each(streams.exposed));
  const Time& borrowed = race.add(launch_on_each(streams.borrowed));
  race.run({600ms});

  const std::string work = "create, launch on and destroy 4 KiB";
  report.add({work, "raw pool calls", pool.host, owned.host, at_most(1)});
#ifdef CULVERT_HAVE_RMM
  report.add({work, "RMM's pool", rmm.host, owned.host, at_most(1)});
#endif
  report.add({"the same, after native()", "raw pool calls", pool.host, exposed.host});
  report.add({"the same, borrowed stream", "raw pool calls", pool.host, borrowed.host});
  report.add_noise("raw pool calls", pool.host, pool_again.host);
}

void unpooled(Report& report) {
  const auto stream = must(cu::Stream::create());
  const auto pair_of = [](auto allocate, auto deallocate) {
    const auto both = [=] {
      void* memory = nullptr;
      must(allocate(&memory, buffer_bytes));
      must(deallocate(memory));
    };
    return [=] { return time_calls(2, both, [] {}); };
  };
  using Allocate = cudaError_t (*)(void**, std::size_t);

  Race race;
  const Time& device = race.add(pair_of(Allocate{cudaMalloc}, cudaFree));
  const Time& host = race.add(pair_of(Allocate{cudaMallocHost}, cudaFreeHost));
  const Time& buffer =
      race.add(burst(128, [&] { must(Bytes::uninitialized(stream, buffer_bytes)); }, [] {}));
  const Time& pinned = race.add(
      burst(128, [] { must(cu::PinnedBuffer<std::byte>::uninitialized(buffer_bytes)); }, [] {}));
  race.run({200ms});
  report.add(
      {"create and destroy 4 MiB", "cudaMalloc, Free", device.host, buffer.host, faster(50)});
  report.add(
      {"create and destroy 4 MiB, pinned", "cudaMallocHost", host.host, pinned.host, faster(200)});
}

__global__ void increment(unsigned* values) { ++values[blockIdx.x * blockDim.x + threadIdx.x]; }

/// Each request uploads 16 KiB, runs a kernel, downloads the answer and waits for it.
void server(Report& report) {
  constexpr std::size_t threads = 8;
  constexpr unsigned words = 4096;
  using Staging = cu::PinnedBuffer<unsigned>;
  struct Worker {
    cu::Stream stream = must(cu::Stream::create());
    cu::Buffer<unsigned> values = must(cu::Buffer<unsigned>::zeros(stream, words));
    Staging reused = must(Staging::zeros(words));
    unsigned requests = 0;

    void serve(Staging& host) {
      std::iota(host.begin(), host.end(), ++requests);
      must(cu::copy(stream, host, values));
      must(cu::launch(stream, cu::LaunchConfig{words / 256, 256}, increment, values));
      must(cu::copy(stream, values, host));
      must(stream.synchronize());
      if (host[words - 1] != requests + words) require(false, "a request got a wrong answer");
    }
  };
  std::array<Worker, threads> workers;
  const auto round = [&](bool fresh) {
    const auto request = [&workers, fresh](std::size_t thread) {
      Worker& worker = workers[thread];
      if (!fresh) return worker.serve(worker.reused);
      Staging own = must(Staging::uninitialized(worker.stream, words));
      worker.serve(own);
    };
    // Long enough that each round has several barriers, which a median would hide.
    return [=] { return time_team(threads, 1024, request, [](std::size_t) {}); };
  };
  Race race;
  const Time& reusing = race.add(round(false));
  const Time& reusing_again = race.add(round(false));
  const Time& fresh = race.add(round(true));
  race.run({800ms});
  report.add({"8 threads, a PinnedBuffer per request",
              "reusing one",
              reusing.host,
              fresh.host,
              {"85% of the rate", 1 / 0.85}});
  report.add_noise("reusing one", reusing.host, reusing_again.host);
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](Report& report) {
    report.begin(open_gpu());
#ifndef CULVERT_HAVE_RMM
    Report::note("built without CULVERT_RMM_DIR, so RMM's pool is left out");
#endif
    const Pattern one{{buffer_bytes}, 1};
    const Pattern mixed = mixed_sizes();
    report.section("one thread", [&](Report& r) {
      compare(r, "create and destroy 4 MiB", one, 1, at_most(0.4), at_most(1.3));
      compare(r, "mixed sizes, 32 alive", mixed, 1, at_most(0.4), at_most(1.3));
    });
    report.section("8 threads", [&](Report& r) {
      compare(r, "create and destroy 4 MiB", one, 8, at_most(0.05), at_most(0.5));
      compare(r, "mixed sizes, 32 alive", mixed, 8, at_most(0.05), at_most(0.5));
    });
    report.section("large", [](Report& r) {
      const Pattern one_large{{std::size_t{128} << 20}, 1};
      compare(r, "create and destroy 128 MiB", one_large, 1, at_most(1.5), {});
      compare(r, "1 to 256 MiB, 16 alive", large_sizes(), 1, at_most(1.5), {});
    });
    report.section("8 threads beside a pending release", beside_a_release);
    report.section("with a launch", with_launches);
    report.section("without a pool", unpooled);
    report.section("server", server);
  });
}
