// Threads run seeded random operations, and compare the GPU's data with a model on the host.
// CULVERT_RANDOM_OPERATIONS sets their total number, and CULVERT_RANDOM_SEED the seed.

#include "proof/scene.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <mutex>
#include <random>

using namespace testing;

namespace {

using Status = cu::Result<void>;
constexpr int width = 8;
constexpr std::size_t stream_count = 4;

/// The model of one allocation.
struct Cell {
  std::array<unsigned, width> values{};
  /// The stream of its last use. A new buffer has none: Culvert orders its first use.
  std::size_t last = stream_count;
};
using CellPtr = std::shared_ptr<Cell>;

struct Variable {
  Ints buffer;
  CellPtr cell;
};

/// The model of one launch of `mix`. Without `a` it clears `out`.
struct Step {
  CellPtr a, b, out;
  int salt = 0;

  void apply() const {
    for (std::size_t i = 0; i < width; ++i) {
      unsigned& value = out->values[i];
      value = a ? value * 31 + a->values[i] * 7 + b->values[i] + static_cast<unsigned>(salt) : 0;
    }
  }
};

struct Recording {
  cu::GraphExec exec;
  std::vector<Step> steps;
};

/// What the threads share.
struct Common {
  std::shared_ptr<CountingResource> device = watched();
  std::shared_ptr<CountingResource> pinned = watched(cu::MemoryKind::pinned);
  std::mutex mutex;
  std::shared_ptr<void> orphan;  ///< Destroyed by whichever thread leaves the next one.
  Variable parcel;               ///< Taken over by whichever thread leaves the next one.
};

class Program {
 public:
  Program(Common& common, unsigned seed) : common_(common), random_(seed) {}

  Status run(unsigned long operations) {
    for (std::size_t slot = 1; slot < stream_count; ++slot) CULVERT_TRY(renew_stream(slot));
    for (Variable& variable : variables_) CULVERT_TRY(upload(variable));
    for (Recording& recording : recordings_) CULVERT_TRY(record(recording));
    for (done_ = 0; done_ < operations; ++done_) CULVERT_TRY(step());
    for (Variable& variable : variables_) CULVERT_TRY(compare(variable));
    for (const cu::StreamRef& each : streams_) CULVERT_TRY(each.synchronize());
    return {};
  }

 private:
  Status step() {
    if (pick(25) == 0) current_ = pick(stream_count);
    Variable& x = any(variables_);
    Variable& y = any(variables_);
    auto roll = static_cast<int>(pick(1000));
    const auto weight = [&roll](int share) { return (roll -= share) < 0; };
    if (weight(100)) return copy(x, y);
    if (weight(50)) return upload(x);
    if (weight(50)) return duplicate(x, y);
    if (weight(60)) return replay(any(recordings_));
    if (weight(8)) return record(any(recordings_));
    if (weight(15)) return compare(x);
    if (weight(4)) return renew_stream(1 + pick(stream_count - 1));
    if (weight(3)) return trade(x);
    if (weight(2)) return stall(x);
    if (weight(150)) {
      std::swap(x, y);
    } else if (weight(5)) {
      x = {y.buffer.share(), y.cell};
    } else if (weight(30)) {
      abandon(x.buffer.share());
    } else {
      Variable& out = any(variables_);
      const Step mixing = plan(x, y, out);
      CULVERT_TRY(order(mixing));
      mixing.apply();
      return launch(stream(), mixing, x, y, out);
    }
    return {};
  }

  /// Replaces `x` with new values, through pinned memory that is destroyed under the copy.
  Status upload(Variable& x) {
    auto cell = std::make_shared<Cell>();
    CULVERT_ASSIGN(auto host, cu::PinnedBuffer<int>::uninitialized(width, common_.pinned));
    for (std::size_t i = 0; i < width; ++i) {
      cell->values[i] = static_cast<unsigned>(host[i] = static_cast<int>(pick(1000)));
    }
    CULVERT_ASSIGN(x.buffer, Ints::from(any(streams_), host, common_.device));
    x.cell = std::move(cell);
    return {};
  }

  Status duplicate(Variable& from, Variable& to) {
    CULVERT_TRY(order(*from.cell));
    CULVERT_ASSIGN(to.buffer, Ints::from(stream(), from.buffer, common_.device));
    to.cell = std::make_shared<Cell>(Cell{from.cell->values});
    return {};
  }

  Status copy(Variable& from, Variable& to) {
    if (from.cell == to.cell) return {};
    CULVERT_TRY(order({from.cell, from.cell, to.cell}));
    to.cell->values = from.cell->values;
    return cu::copy(stream(), from.buffer, to.buffer);
  }

  /// Captures a few launches, some on a fork, while buffers are made and destroyed.
  Status record(Recording& recording) {
    std::vector<Step> steps;
    const cu::StreamRef& side = streams_[(current_ + 1) % stream_count];
    const auto body = [&]() -> Status {
      Variable scratch{{}, std::make_shared<Cell>()};
      CULVERT_ASSIGN(scratch.buffer, Ints::zeros(stream(), width, common_.device));
      steps.push_back({nullptr, nullptr, scratch.cell});
      for (std::size_t left = 1 + pick(3); left != 0; --left) {
        const bool forks = pick(3) == 0;
        Variable& x = any(variables_);
        Variable& y = any(variables_);
        if (forks) CULVERT_TRY(side.wait(stream()));
        steps.push_back(plan(x, y, scratch));
        CULVERT_TRY(launch(forks ? side : stream(), steps.back(), x, y, scratch));
        if (forks) CULVERT_TRY(stream().wait(side));
        steps.push_back(plan(scratch, x, y));
        CULVERT_TRY(launch(stream(), steps.back(), scratch, x, y));
        if (pick(8) == 0) x = {y.buffer.share(), y.cell};
      }
      return {};
    };
    CULVERT_ASSIGN(auto graph, cu::capture(stream(), body, static_cast<cu::CaptureMode>(pick(3))));
    if (pick(4) == 0) {
      CULVERT_ASSIGN(graph, graph.clone());
    }
    abandon(std::move(recording.exec));
    CULVERT_ASSIGN(recording.exec, graph.instantiate({.raw_launches = pick(4) == 0}));
    recording.steps = std::move(steps);
    return {};
  }

  Status replay(const Recording& recording) {
    for (const Step& each : recording.steps) {
      CULVERT_TRY(order(each));
      each.apply();
    }
    return recording.exec.launch(stream());
  }

  Status compare(const Variable& x) {
    CULVERT_TRY(order(*x.cell));
    CULVERT_ASSIGN(const auto values, cu::to_vector(stream(), x.buffer));
    const auto same = [](int got, unsigned wanted) { return static_cast<unsigned>(got) == wanted; };
    if (std::equal(values.begin(), values.end(), x.cell->values.begin(), same)) return {};
    return cu::Error{cudaErrorUnknown, "operation " + std::to_string(done_),
                     "the GPU has " + std::to_string(values[0]) + " and the model " +
                         std::to_string(static_cast<int>(x.cell->values[0]))};
  }

  /// Destroys a stream with its work in flight. An owned or a borrowed one takes its place.
  Status renew_stream(std::size_t slot) {
    cu::StreamRef next = cu::StreamRef::per_thread();
    std::shared_ptr<CUstream_st> handle;
    if (pick(2) == 0) {
      CULVERT_ASSIGN(next, cu::Stream::create());
    } else {
      cudaStream_t made = nullptr;
      CULVERT_TRY(cu::check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking)));
      handle = {made, cudaStreamDestroy};
      next = made;
    }
    CULVERT_TRY(next.wait(streams_[slot]));
    abandon(std::exchange(streams_[slot], next));
    raw_[slot] = std::move(handle);
    return {};
  }

  /// Swaps `x` for a buffer that another thread made.
  Status trade(Variable& x) {
    if (x.cell.use_count() != 1) return {};
    CULVERT_TRY(compare(x));
    x.cell->last = stream_count;
    {
      const std::scoped_lock lock{common_.mutex};
      std::swap(x, common_.parcel);
    }
    return x.cell ? Status{} : upload(x);
  }

  /// Lets the host run ahead of one stream, whose callback then drops an owner.
  Status stall(const Variable& x) {
    return cu::launch_host(stream(), [owner = x.buffer.share()]() mutable {
      std::this_thread::sleep_for(300us);
      owner = {};
    });
  }

  template <class Owner>
  void abandon(Owner owner) {
    std::shared_ptr<void> held = std::make_shared<Owner>(std::move(owner));
    const std::scoped_lock lock{common_.mutex};
    held.swap(common_.orphan);
  }

  Step plan(const Variable& a, const Variable& b, const Variable& out) {
    return {a.cell, b.cell, out.cell, static_cast<int>(pick(100))};
  }
  static Status launch(const cu::StreamRef& on, const Step& mixing, const Variable& a,
                       const Variable& b, Variable& out) {
    return cu::launch(on, {1, width}, mix, width, mixing.salt, a.buffer, b.buffer, out.buffer);
  }

  /// Data races are the program's to avoid. Lifetimes are left to Culvert.
  Status order(Cell& cell) {
    const std::size_t last = std::exchange(cell.last, current_);
    return last == current_ || last == stream_count ? Status{} : stream().wait(streams_[last]);
  }
  Status order(const Step& used) {
    for (Cell* cell : {used.a.get(), used.b.get(), used.out.get()}) {
      if (cell != nullptr) CULVERT_TRY(order(*cell));
    }
    return {};
  }

  std::size_t pick(std::size_t count) { return random_() % count; }
  template <class T, std::size_t N>
  T& any(std::array<T, N>& items) {
    return items[pick(N)];
  }
  [[nodiscard]] const cu::StreamRef& stream() const { return streams_[current_]; }

  Common& common_;
  std::minstd_rand random_;
  unsigned long done_ = 0;
  std::size_t current_ = 0;
  std::array<std::shared_ptr<CUstream_st>, stream_count> raw_;
  std::array<cu::StreamRef, stream_count> streams_{cudaStreamPerThread, cudaStreamPerThread,
                                                   cudaStreamPerThread, cudaStreamPerThread};
  std::array<Variable, 12> variables_;
  std::array<Recording, 3> recordings_;
};

unsigned long setting(const char* name, unsigned long otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::stoul(value) : otherwise;
}

void run_program(unsigned threads, unsigned long operations) {
  require_gpu();
  const auto seed = static_cast<unsigned>(setting("CULVERT_RANDOM_SEED", 1));
  CAPTURE(seed, operations);
  const HandlerLog log;
  const DriverProbe probe;
  Common common;
  {
    std::vector<std::future<Status>> programs;
    programs.reserve(threads);
    for (unsigned i = 0; i < threads; ++i) {
      programs.push_back(std::async(std::launch::async, [&, i] {
        return Program{common, seed * 1000 + i}.run(operations / threads);
      }));
    }
    for (auto& program : programs) program.wait();
    for (auto& program : programs) must(program.get());
  }
  common.orphan.reset();
  common.parcel = {};
  CHECK(drains(*common.device));
  CHECK(drains(*common.pinned));
  require_no_leak(probe);
  CHECK(HandlerLog::messages() == std::vector<std::string>{});
}

}  // namespace

TEST_CASE("a random program on one thread matches its model and leaks nothing", "[model][gpu]") {
  run_program(1, 4000);
}

TEST_CASE("a random program on four threads matches its model and leaks nothing",
          "[model][random][gpu][threads]") {
  run_program(4, setting("CULVERT_RANDOM_OPERATIONS", 12000));
}
