// Seeded random programs that mix Culvert's calls with raw ones, behind a lagging GPU. Each runs
// through Culvert and as its raw twin, and must give the same results in comparable memory.

#include "proof/twins_sides.hpp"

#if defined(CULVERT_HAVE_CUBLAS)
#include <culvert/interop/cublas.hpp>
#endif

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <array>
#include <cstdlib>
#include <numeric>
#include <random>

using namespace testing;
using namespace testing::twins;

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// In bytes, from what any cache takes to what few do.
constexpr std::array sizes{std::size_t{1024}, mebibyte / 4, 4 * mebibyte, 32 * mebibyte,
                           96 * mebibyte};

/// What Culvert may hold beyond twice its twin's peak: the streams' caches, and the memory that it
/// holds back for raw work.
constexpr std::size_t allowance = 512 * mebibyte;

/// The elements that work touches. The simulator finds an overlap without the data.
int touched(std::size_t count) { return simulator::active ? length : static_cast<int>(count); }

#if defined(CULVERT_HAVE_CUBLAS)

class Library {
 public:
  /// Its first call loads kernels, which is not for a capture.
  Library() {
    must(cu::check(cublasCreate(&handle_)));
    const RawStream stream;
    auto pair = must(Ints::zeros(stream.get(), 2 * length));
    must(copy(stream.get(), handle_, length, pair.data(), pair.data() + length));
    must_succeed(cudaStreamSynchronize(stream.get()));
  }
  ~Library() { cublasDestroy(handle_); }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  [[nodiscard]] cublasHandle_t handle() const { return handle_; }

  /// It only moves the words, so they need not be numbers.
  static Status copy(cudaStream_t stream, cublasHandle_t blas, int n, const int* from, int* to) {
    CULVERT_TRY(cu::check(cublasSetStream(blas, stream)));
    return cu::check(cublasScopy(blas, n, reinterpret_cast<const float*>(from), 1,
                                 reinterpret_cast<float*>(to), 1));
  }

 private:
  cublasHandle_t handle_ = nullptr;
};

#else

/// A raw kernel in place of cuBLAS.
struct Library {
  [[nodiscard]] static int handle() { return 0; }
  static Status copy(cudaStream_t stream, int /*handle*/, int n, const int* from, int* to) {
    return cu::check(launch_raw(stream, blocks, threads, scale, n, 1, 0, from, to));
  }
};

#endif

struct Outcome {
  std::vector<std::vector<int>> results;
  std::size_t peak = 0;
};

/// Its choices depend on the seed alone, and each step is right in raw CUDA.
template <class Side>
class Program {
 public:
  Program(const Library& library, unsigned seed, bool with_raw_work)
      : library_(library), random_(seed), with_raw_work_(with_raw_work) {}

  Outcome run(int steps) {
    for (auto& worker : workers_) worker = make_worker();
    for (int i = 0; i < steps; ++i) {
      CAPTURE(i);
      step();
      outcome_.peak = std::max(outcome_.peak, side_.reserved());
    }
    for (auto& worker : workers_) read(*worker);
    return outcome_;
  }

 private:
  using Memory = typename Side::Memory;

  /// A stream, and what lives on it. All that its work reads ends up in `digest`.
  struct Worker {
    explicit Worker(StreamKind of) : kind(of), stream(of == StreamKind::borrowed) {}

    StreamKind kind;  ///< An exposed one gives its handle out at its first raw work.
    typename Side::Stream stream;
    Memory digest;
    Memory kept;
    Launcher graph;
  };

  std::size_t pick(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return pick(count) == 0; }
  int salt() { return static_cast<int>(pick(1'000'000)); }
  std::size_t any_count() { return sizes[pick(sizes.size())] / sizeof(int); }
  bool goes_raw(const Worker& on) { return on.kind != StreamKind::owned && !one_in(3); }

  std::unique_ptr<Worker> make_worker() {
    auto made = std::make_unique<Worker>(with_raw_work_ ? static_cast<StreamKind>(pick(3))
                                                        : StreamKind::owned);
    made->digest = side_.allocate(made->stream, length);
    write(*made, made->digest, goes_raw(*made));
    return made;
  }

  void write(Worker& on, Memory& memory, bool raw) {
    const int n = touched(memory.size());
    if (!raw) return side_.launch(on.stream, set_all, n, salt(), memory);
    must_succeed(
        launch_raw(on.stream.native(), blocks, threads, set_all, n, salt(), memory.data()));
  }

  /// Mixes both ends of `memory` into `digest`.
  void fold(Worker& on, const Memory& memory, Memory& digest, bool raw) {
    const int* const last = memory.data() + touched(memory.size()) - length;
    if (!raw) return side_.launch(on.stream, mix, length, salt(), memory, last, digest);
    must_succeed(launch_raw(on.stream.native(), blocks, threads, mix, length, salt(), memory.data(),
                            last, digest.data()));
  }

  void fall_behind(Worker& on) {
    const int microseconds = 200 << pick(5);
    if (!goes_raw(on)) return side_.launch(on.stream, lag, microseconds);
    must_succeed(launch_raw(on.stream.native(), 1, 1, lag, microseconds));
  }

  void wait(Worker& later, Worker& earlier) {
    if (!goes_raw(later) || !goes_raw(earlier)) return side_.wait(later.stream, earlier.stream);
    wait_by_hand(later.stream.native(), earlier.stream.native());
  }

  void read(Worker& worker) {
    outcome_.results.push_back(side_.read(worker.stream, worker.digest));
  }

  Memory written(Worker& on, std::size_t count) {
    Memory memory = side_.allocate(on.stream, count);
    write(on, memory, goes_raw(on));
    return memory;
  }

  void use_temporary(Worker& on, std::size_t count) {
    const Memory temporary = written(on, count);
    fall_behind(on);
    fold(on, temporary, on.digest, goes_raw(on));
  }

  void replace_kept(Worker& on) {
    fall_behind(on);
    if (on.kept.size() != 0) fold(on, on.kept, on.digest, goes_raw(on));
    on.kept = {};
    on.kept = written(on, any_count());
  }

  void stage_uploads(Worker& on) {
    fall_behind(on);
    for (int part = 0; part < 3; ++part) {
      Memory arrived = side_.allocate(on.stream, length);
      auto staging = side_.allocate_pinned(length);
      std::iota(staging.data(), staging.data() + length, salt());
      if (goes_raw(on)) {
        must_succeed(cudaMemcpyAsync(arrived.data(), staging.data(), length * sizeof(int),
                                     cudaMemcpyDefault, on.stream.native()));
      } else {
        side_.upload(on.stream, staging, arrived);
      }
      fold(on, arrived, on.digest, goes_raw(on));
    }
  }

  void copy_temporary(Worker& on, std::size_t count, bool by_library) {
    const Memory from = written(on, count);
    Memory to = side_.allocate(on.stream, count);
    const int n = touched(count);
    if (by_library) {
      side_.enqueue(on.stream, &Library::copy, library_.handle(), n, from, to);
    } else if (goes_raw(on)) {
      must_succeed(cudaMemcpyAsync(to.data(), from.data(),
                                   static_cast<std::size_t>(n) * sizeof(int), cudaMemcpyDefault,
                                   on.stream.native()));
    } else {
      side_.launch(on.stream, scale, n, 1, 0, from, to);
    }
    fold(on, to, on.digest, goes_raw(on));
  }

  void fork_and_join(Worker& on, Worker& helper, std::size_t count, bool lagging) {
    const Memory temporary = written(on, count);
    wait(helper, on);
    if (lagging) fall_behind(helper);
    fold(helper, temporary, on.digest, goes_raw(helper));
    wait(on, helper);
  }

  void capture_layers(Worker& on, Worker& helper) {
    const std::size_t count = any_count();
    on.graph = nullptr;
    on.graph = side_.capture(on.stream, goes_raw(on) && one_in(2), count, [&] {
      for (std::size_t layers = 1 + pick(32); layers != 0; --layers) {
        switch (pick(4)) {
          case 0: fork_and_join(on, helper, count, false); break;
          case 1: copy_temporary(on, count, one_in(2)); break;
          default: fold(on, written(on, count), on.digest, false);
        }
      }
      use_temporary(on, count);
    });
    on.graph();
  }

  /// Often enough for a `Replay` to build a graph and to patch it.
  void replay_layers(Worker& on) {
    const std::size_t count = any_count();
    const std::size_t layers = 1 + pick(16);
    const bool is_promised = pick(4) != 0;
    fall_behind(on);
    for (int round = 0; round < 4; ++round) {
      side_.round(on.stream, is_promised, [&] {
        for (std::size_t layer = 0; layer < layers; ++layer) {
          Memory temporary = side_.allocate(on.stream, count);
          write(on, temporary, false);
          fold(on, temporary, on.digest, false);
        }
      });
    }
  }

  /// On a stream that is destroyed while its work is still queued.
  void serve_request(Worker& on) {
    const auto request = make_worker();
    wait(*request, on);
    use_temporary(*request, any_count());
    fold(*request, request->digest, on.digest, goes_raw(*request));
    wait(on, *request);
  }

  void release(Worker& on) {
    switch (pick(5)) {
      case 0: return side_.collect(true);
      case 1: return side_.collect(false);
      case 2: return side_.run_out_of_memory(on.stream);
      default: return side_.trim();
    }
  }

  void step() {
    const std::size_t index = pick(workers_.size());
    Worker& on = *workers_[index];
    Worker& other = *workers_[(index + 1 + pick(workers_.size() - 1)) % workers_.size()];
    switch (pick(16)) {
      case 0: return replace_kept(on);
      case 1: return stage_uploads(on);
      case 2: return copy_temporary(on, any_count(), false);
      case 3: return copy_temporary(on, any_count(), true);
      case 4: {
        const std::size_t count = any_count();
        for (std::size_t times = 1 + pick(8); times != 0; --times)
          fork_and_join(on, other, count, true);
        return;
      }
      case 5: return capture_layers(on, other);
      case 6: return on.graph ? on.graph() : void();
      case 7: return replay_layers(on);
      case 8: return serve_request(on);
      case 9:
        read(on);
        workers_[index] = make_worker();
        return;
      case 10: return side_.synchronize(on.stream);
      case 11:
      case 12: {
        // Memory that goes back too early is taken by the other stream, which is not behind.
        const std::size_t count = any_count();
        use_temporary(on, count);
        release(other);
        return use_temporary(other, count);
      }
      default: return use_temporary(on, any_count());
    }
  }

  const Library& library_;
  std::mt19937 random_;
  bool with_raw_work_;
  Side side_;
  std::array<std::unique_ptr<Worker>, 4> workers_;
  Outcome outcome_;
};

/// Gives the simulator room for a program that holds too much, which then fails by its peak.
class Room {
 public:
#if defined(CULVERT_SIMULATED)
  ~Room() { simulator::set_capacity(before_); }

 private:
  std::size_t before_ = simulator::set_capacity(8192 * mebibyte);
#endif
};

unsigned setting(const char* name, unsigned otherwise) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? static_cast<unsigned>(std::stoul(value)) : otherwise;
}

void compare_twins(bool with_raw_work) {
  require_gpu();
  const unsigned seed = setting("CULVERT_RANDOM_SEED", 1) + GENERATE(range(0U, 4U));
  const auto steps = static_cast<int>(setting("CULVERT_TWIN_STEPS", 150));
  CAPTURE(seed);
  [[maybe_unused]] const Room room{};
  const HandlerLog log;
  const Library library{};

  const Outcome twin = Program<RawTwin>{library, seed, with_raw_work}.run(steps);
  const Outcome ours = Program<ThroughCulvert>{library, seed, with_raw_work}.run(steps);
  must(cu::Device{0}.synchronize());
  must(cu::collect());
  must(trim_pools());

  REQUIRE(ours.results.size() == twin.results.size());
  for (std::size_t i = 0; i < ours.results.size(); ++i) {
    CAPTURE(i);
    REQUIRE(ours.results[i] == twin.results[i]);
  }
  CHECK(ours.peak / mebibyte <= (2 * twin.peak + allowance) / mebibyte);
  CHECK(HandlerLog::messages() == std::vector<std::string>{});
}

}  // namespace

TEST_CASE("a program of Culvert's calls gives its raw twin's results in comparable memory",
          "[twins]" CULVERT_DRIVER_TAG) {
  compare_twins(false);
}

TEST_CASE("a program that mixes in raw work gives its raw twin's results in comparable memory",
          "[twins][raw_work]" CULVERT_DRIVER_TAG) {
  compare_twins(true);
}
