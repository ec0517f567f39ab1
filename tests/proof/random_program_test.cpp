// Threads run seeded random operations, and compare the GPU's data with a model on the host. They
// share a stream and a buffer, and hand each other owners whose work is still in flight.
// CULVERT_RANDOM_OPERATIONS sets their total number, and CULVERT_RANDOM_SEED the seed.

#include "interop/dlpack_abi.hpp"
#include "proof/random_program_parts.hpp"
#include "proof/shared_memory.hpp"
#include "support/replay.hpp"

#include <culvert/interop/dlpack.hpp>
#include <culvert/memory/buffer_3d.hpp>
#include <culvert/memory/copy_batch.hpp>
#include <culvert/memory/growable_buffer.hpp>
#include <culvert/memory/pin_read_only.hpp>
#include <culvert/texture/surface.hpp>
#include <culvert/texture/tensor_map.hpp>
#include <culvert/texture/texture.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <random>
#include <shared_mutex>

using namespace testing;

namespace {

/// Kernels and copies change this many elements at the start of a buffer.
constexpr int width = 8;
/// Few, so that freed blocks are soon used again.
constexpr std::array<std::size_t, 8> sizes{width, width, width, 60, 64, 130, 1000, 5000};

// A thread's streams: its per-thread stream, three that it renews, and the one that all share.
constexpr std::size_t own_streams = 4;
constexpr std::size_t stream_count = own_streams + 1;

/// The model of one allocation.
struct Cell {
  std::array<unsigned, width> values{};
  int rest = 0;  ///< The value of all later elements.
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

/// Changes threads without a synchronization.
struct Parcel {
  Variable variable;
  std::optional<Recording> recording;  ///< Shares no cell with anything outside the parcel.
  std::optional<cu::Event> used;       ///< Follows the uses so far, if there were any.
};

struct Inbox {
  Mailbox<Parcel> parcels;
  Mailbox<std::shared_ptr<void>> orphans;  ///< Only to be destroyed.
};

/// How many of the copies go through a pool of their own.
enum class NewPools { few, half };

/// What the threads share.
struct Common {
  NewPools new_pools;
  std::shared_ptr<CountingResource> device, pinned;
  std::vector<Inbox> inboxes;
  cu::Stream stream = must(cu::Stream::create());  ///< Never captured.
  std::shared_mutex raw_captures{};                ///< Keeps `Device::synchronize` away from them.
  std::mutex mutex{};
  Variable constant{};  ///< Under `mutex`. All threads read its buffer at once.
  cu::ImportedPool imported{};
  std::vector<cu::IpcMemoryHandle> shared{};  ///< For each thread, its part of one buffer there.
};

class Program {
 public:
  Program(Common& common, std::size_t index, unsigned seed)
      : common_(common), index_(index), inbox_(common.inboxes[index]), random_(seed) {
    streams_.back() = AnyStream{common.stream};
  }

  Status run(unsigned long operations) {
    CULVERT_ASSIGN(raw_event_, cu::Event::create());
    for (std::size_t slot = 1; slot < own_streams; ++slot) CULVERT_TRY(renew_stream(slot));
    for (Variable& variable : variables_) CULVERT_TRY(upload(variable));
    CULVERT_TRY(renew_constant());
    for (Recording& recording : recordings_) CULVERT_TRY(record(recording));
    for (done_ = 0; done_ < operations; ++done_) CULVERT_TRY(step());
    for (Variable& variable : variables_) CULVERT_TRY(compare(variable));
    for (const AnyStream& each : streams_) CULVERT_TRY(each.get().synchronize());
    return {};
  }

 private:
  Status step() {
    if (pick(25) == 0) current_ = pick(stream_count);
    Variable& x = any(variables_);
    Variable& y = any(variables_);
    auto roll = static_cast<int>(pick(1000));
    const auto weight = [&roll](int share) { return (roll -= share) < 0; };
    if (weight(80)) return copy(x, y);
    if (weight(60)) return upload(x);
    if (weight(50)) return duplicate(x, y);
    if (weight(60)) return replay(any(recordings_));
    if (weight(50)) return record(any(recordings_));
    if (weight(8)) return run_rounds(x, y);
    if (weight(15)) return compare(x);
    if (weight(8)) return renew_stream(1 + pick(own_streams - 1));
    if (weight(8)) return renew_constant();
    if (weight(30)) return compute(constant_, x, y);
    if (weight(25)) return send();
    if (weight(25)) return receive();
    if (weight(3)) return stall(x);
    if (weight(20)) return disturb();
    if (weight(1)) return be_refused_memory(stream());
    if (weight(100)) {
      std::swap(x, y);
    } else if (weight(5)) {
      x = {y.buffer.share(), y.cell};
    } else if (weight(30)) {
      abandon(x.buffer.share());
    } else if (weight(80)) {
      inbox_.orphans.take_all();
    } else {
      return compute(x, y, any(variables_));
    }
    return {};
  }

  Status compute(const Variable& a, const Variable& b, Variable& out) {
    const Step mixing = plan(a, b, out);
    CULVERT_TRY(perform(mixing));
    return launch(stream(), mixing, a, b, out);
  }

  /// Replaces `x` with new values, through pinned memory that is destroyed under the copy.
  Status upload(Variable& x) {
    auto cell = std::make_shared<Cell>();
    const std::size_t size = any(sizes);
    CULVERT_ASSIGN(auto host, cu::PinnedBuffer<int>::uninitialized(size, maybe(common_.pinned)));
    std::fill_n(host.data(), size, cell->rest = static_cast<int>(pick(1000)));
    for (std::size_t i = 0; i < width; ++i) {
      cell->values[i] = static_cast<unsigned>(host[i] = static_cast<int>(pick(1000)));
    }
    drop(std::move(x.buffer));
    x.cell = std::move(cell);
    const auto upload_from = [&](auto source) -> Status {
      CULVERT_ASSIGN(x.buffer, Ints::from(any(streams_).get(), source, maybe(common_.device)));
      drop(std::move(source));
      return {};
    };
    if (simulator::active || pick(40) != 0) return upload_from(std::move(host));
    CULVERT_ASSIGN(auto table, cu::pin_read_only(std::vector<int>(host.begin(), host.end())));
    return upload_from(std::move(table));
  }

  Status duplicate(Variable& from, Variable& to) {
    CULVERT_TRY(order(*from.cell));
    CULVERT_ASSIGN(auto made, Ints::from(stream(), from.buffer, maybe(common_.device)));
    drop(std::exchange(to.buffer, std::move(made)));
    to.cell = std::make_shared<Cell>(Cell{from.cell->values, from.cell->rest});
    return {};
  }

  Status copy(Variable& from, Variable& to) {
    if (from.cell == to.cell) return {};
    CULVERT_TRY(order(*from.cell));
    CULVERT_TRY(order(*to.cell));
    to.cell->values = from.cell->values;
    CULVERT_ASSIGN(const auto source, from.buffer.subspan(0, width));
    CULVERT_ASSIGN(const auto destination, to.buffer.subspan(0, width));
    const std::size_t way = pick(40);
    if (way == 4 || (common_.new_pools == NewPools::half && way >= 21))
      return copy_by_pool(source, destination);
    // The simulator has no arrays, mapped memory or modules.
    switch (simulator::active ? -1 : static_cast<int>(way)) {
      case 0: return copy_by_array(source, destination);
      case 1: return copy_by_growing(source, destination);
      case 2:
      case 3: return copy_by_batch(source, destination);
      case 5: return copy_by_import(source, destination);
      case 6:
      case 7: return copy_by_tensor(source, destination);
      default: return cu::copy(stream(), source, destination);
    }
  }

  /// Only the array's birth orders the middle copy, which is on any stream.
  Status copy_by_array(cu::Span<int> source, cu::Span<int> destination) {
    CULVERT_ASSIGN(auto array, cu::Array<int>::from(stream(), {width / 2, 2}, source));
    CULVERT_ASSIGN(auto texture, cu::Texture<int>::create(array));
    CULVERT_ASSIGN(auto surface, cu::Surface<int>::create(array));
    const cu::StreamRef side = any(streams_).get();
    CULVERT_ASSIGN(auto box,
                   cu::Buffer3D<int>::uninitialized(side, width / 2, 2, 1, maybe(common_.device)));
    CULVERT_TRY(cu::copy(side, array, box));
    CULVERT_TRY(cu::Enqueue::begin(any(streams_).get(), texture.uses()));
    CULVERT_TRY(cu::Enqueue::begin(side, surface.uses()));
    if (auto map = cu::TensorMap::create(box, {.tile = {width / 2, 2, 1}})) {
      CULVERT_TRY(cu::Enqueue::begin(side, map->uses()));
      drop(*std::move(map));
    } else {
      CULVERT_TRY(allowing(cudaErrorNotSupported, map.error()));
    }
    drop(std::move(array));
    drop(std::move(texture));
    drop(std::move(surface));
    CULVERT_TRY(stream().wait(side));
    CULVERT_TRY(cu::copy(stream(), box, destination));
    drop(std::move(box));
    return {};
  }

  /// Through memory that is mapped on any stream, and given up while the copies are in flight.
  Status copy_by_growing(cu::Span<int> source, cu::Span<int> destination) {
    CULVERT_ASSIGN(auto grown, cu::GrowableBuffer<int>::create(any(streams_).get(), 1 << 20));
    CULVERT_TRY(grown.resize(any(streams_).get(), 1));
    CULVERT_TRY(grown.resize(any(streams_).get(), grown.max_size()));
    CULVERT_ASSIGN(const auto tail, grown.subspan(grown.size() - width));
    CULVERT_TRY(cu::copy(stream(), source, tail));
    CULVERT_TRY(cu::copy(stream(), tail, destination));
    if (pick(2) == 0) CULVERT_TRY(grown.resize(any(streams_).get(), pick(2)));
    drop(std::move(grown));
    return {};
  }

  Status copy_by_batch(cu::Span<int> source, cu::Span<int> destination) {
    cu::CopyBatch batch;
    for (int i = 0; i < width; ++i) batch.add(source.subspan(i, 1), destination.subspan(i, 1));
    return cu::copy(stream(), batch);
  }

  /// Through a new pool of any sort, whose last owner is a buffer in flight.
  Status copy_by_pool(cu::Span<int> source, cu::Span<int> destination) {
    const auto through = [&](auto middle) -> Status {
      CULVERT_TRY(middle);
      CULVERT_TRY(cu::copy(stream(), source, *middle));
      CULVERT_TRY(cu::copy(stream(), *middle, destination));
      drop(*std::move(middle));
      return {};
    };
    const bool is_managed = !simulator::active && pick(3) == 0;
    auto pool = is_managed
                    ? cu::PoolResource::create({.kind = cu::MemoryKind::managed})
                    : cu::PoolResource::create({.shareable = !simulator::active && pick(2) == 0});
    if (!pool) {
      CULVERT_TRY(allowing(cudaErrorNotSupported, pool.error()));
      return cu::copy(stream(), source, destination);
    }
    if (is_managed) return through(cu::ManagedBuffer<int>::uninitialized(width, *std::move(pool)));
    return through(Ints::uninitialized(any(streams_).get(), width, *std::move(pool)));
  }

  /// Through an import that is closed under the copies, unless an earlier one is still open.
  Status copy_by_import(cu::Span<int> source, cu::Span<int> destination) {
    if (common_.shared.empty()) return cu::copy(stream(), source, destination);
    CULVERT_ASSIGN(auto imported, cu::import_memory<int>(common_.imported, common_.shared[index_]));
    CULVERT_TRY(order(shared_));
    CULVERT_TRY(cu::copy(stream(), source, imported));
    CULVERT_TRY(cu::copy(stream(), imported, destination));
    drop(std::move(imported));
    return {};
  }

  /// Through memory that is lent as a tensor and taken back, so that only the tensor owns it.
  Status copy_by_tensor(cu::Span<int> source, cu::Span<int> destination) {
    CULVERT_ASSIGN(auto lent, Ints::from(stream(), source));
    CULVERT_ASSIGN(auto* const tensor,
                   cu::to_dlpack<dlpack::Versioned>(stream(), lent, common_.stream));
    drop(std::move(lent));
    CULVERT_ASSIGN(auto taken, cu::from_dlpack<int>(common_.stream, tensor));
    CULVERT_TRY(cu::copy(stream(), taken, destination));
    drop(std::move(taken));
    return {};
  }

  /// Captures a few launches, some on a fork, while buffers are made and destroyed.
  Status record(Recording& recording) {
    current_ %= own_streams;
    AnyStream& origin = streams_[current_];
    AnyStream& side = streams_[(current_ + 1) % own_streams];
    const bool raw = pick(3) == 0 && (origin.is_exposed() || pick(4) == 0);
    const auto wait = [&](AnyStream& later, AnyStream& earlier) {
      return raw && side.is_exposed() && pick(2) == 0 ? wait_raw(later, earlier, raw_event_)
                                                      : later.get().wait(earlier.get());
    };
    std::vector<Step> steps;
    const auto body = [&]() -> Status {
      Variable scratch{{}, std::make_shared<Cell>()};
      CULVERT_ASSIGN(scratch.buffer, Ints::zeros(stream(), any(sizes), maybe(common_.device)));
      steps.push_back({nullptr, nullptr, scratch.cell});
      for (std::size_t left = 1 + pick(3); left != 0; --left) {
        const bool forks = pick(3) == 0;
        Variable& x = any(variables_);
        Variable& y = any(variables_);
        if (forks) CULVERT_TRY(wait(side, origin));
        steps.push_back(plan(x, y, scratch));
        CULVERT_TRY(launch(forks ? side.get() : stream(), steps.back(), x, y, scratch));
        if (forks) CULVERT_TRY(wait(origin, side));
        steps.push_back(plan(scratch, x, y));
        CULVERT_TRY(launch(stream(), steps.back(), scratch, x, y));
        if (pick(8) == 0) x = {y.buffer.share(), y.cell};
        if (pick(8) == 0) inbox_.orphans.take_all();
        if (pick(16) == 0) CULVERT_TRY(trim_pools());
      }
      return {};
    };
    const auto mode = static_cast<cu::CaptureMode>(pick(3));
    const auto capture = [&] {
      if (!raw) return cu::capture(stream(), body, mode);
      const std::shared_lock lock{common_.raw_captures};
      return capture_raw(origin, body, mode);
    };
    CULVERT_ASSIGN(auto graph, capture());
    if (pick(4) == 0) {
      CULVERT_ASSIGN(graph, graph.clone());
    }
    drop(std::move(recording.exec));
    CULVERT_ASSIGN(recording.exec, graph.instantiate({.raw_launches = pick(4) == 0}));
    recording.steps = std::move(steps);
    drop(std::move(graph));
    return {};
  }

  Status replay(const Recording& recording) {
    for (const Step& each : recording.steps) CULVERT_TRY(perform(each));
    return recording.exec.launch(stream());
  }

  /// Enough rounds of a `Replay` with a section to launch plainly, to build and to patch.
  Status run_rounds(Variable& x, Variable& y) {
    current_ %= own_streams;
    cu::Replay rounds{stream(), trusting};
    // In the early rounds, the Replay asks the stream for raw work.
    cudaStream_t handle = cu::detail::Internals::sink(stream()).stream;
    const cu::detail::ScopeExit reclaim{[handle, was_claimed = simulator::unclaim(handle)] {
      if (was_claimed) simulator::claim(handle);
    }};
    for (int round = 0; round < 3; ++round) {
      const Step first = plan(x, x, y);
      const Step second = plan(y, y, x);
      CULVERT_TRY(perform(first));
      CULVERT_TRY(perform(second));
      CULVERT_TRY(rounds.run([&](cu::Recorder& recorder) -> Status {
        CULVERT_TRY(launch(recorder, first, x, x, y));
        return recorder.section([&](cudaStream_t on) { return launch(on, second, y, y, x); });
      }));
    }
    return {};
  }

  Status compare(const Variable& x) {
    CULVERT_TRY(order(*x.cell));
    CULVERT_ASSIGN(const auto values, cu::to_vector(stream(), x.buffer));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const int wanted = i < width ? static_cast<int>(x.cell->values[i]) : x.cell->rest;
      if (values[i] == wanted) continue;
      return cu::Error{cudaErrorUnknown, "operation " + std::to_string(done_),
                       "at " + std::to_string(i) + " the GPU has " + std::to_string(values[i]) +
                           " and the model " + std::to_string(wanted)};
    }
    return {};
  }

  /// Destroys a stream with its work in flight. One of any kind takes its place.
  Status renew_stream(std::size_t slot) {
    CULVERT_ASSIGN(auto next, AnyStream::create(static_cast<StreamKind>(pick(4) % 3)));
    cu::StreamRef old = streams_[slot].get();
    CULVERT_TRY(next.get().wait(old));
    streams_[slot] = std::move(next);
    drop(std::move(old));
    return {};
  }

  /// Takes a share of the common constant, which it may first replace.
  Status renew_constant() {
    Variable fresh;
    CULVERT_TRY(upload(fresh));
    const std::scoped_lock lock{common_.mutex};
    if (!common_.constant.cell || pick(3) == 0) std::swap(fresh, common_.constant);
    abandon(std::move(constant_.buffer));
    constant_ = {common_.constant.buffer.share(), std::make_shared<Cell>(*common_.constant.cell)};
    return {};
  }

  /// Hands over a buffer that is still being made, or written by a kernel or a graph.
  Status send() {
    Parcel parcel;
    Variable& x = parcel.variable;
    CULVERT_TRY(upload(x));
    const std::size_t way = pick(4);
    if (way == 1) CULVERT_TRY(compute(any(variables_), constant_, x));
    if (way >= 2) {
      Variable input;
      CULVERT_TRY(upload(input));
      current_ %= own_streams;
      Recording& recording = parcel.recording.emplace(Recording{{}, {plan(input, input, x)}});
      const auto body = [&] { return launch(stream(), recording.steps[0], input, input, x); };
      CULVERT_ASSIGN(const auto graph, cu::capture(stream(), body));
      CULVERT_ASSIGN(recording.exec, graph.instantiate());
      if (way == 3) CULVERT_TRY(replay(recording));
    }
    if (x.cell->last != stream_count) {
      CULVERT_ASSIGN(parcel.used, cu::Event::create());
      CULVERT_TRY(parcel.used->record(stream()));
    }
    any(common_.inboxes).parcels.post(std::move(parcel));
    return {};
  }

  Status receive() {
    for (Parcel& parcel : inbox_.parcels.take_all()) {
      if (parcel.used) {
        CULVERT_TRY(stream().wait(*parcel.used));
        parcel.variable.cell->last = current_;
        if (parcel.recording) parcel.recording->steps[0].a->last = current_;
      }
      if (parcel.recording) {
        CULVERT_TRY(replay(*parcel.recording));
        std::swap(any(recordings_), *parcel.recording);
      }
      std::swap(any(variables_), parcel.variable);
    }
    return {};
  }

  /// Lets the host run ahead of one stream, whose callback then drops an owner.
  Status stall(const Variable& x) {
    return cu::launch_host(stream(), [owner = x.buffer.share()]() mutable {
      std::this_thread::sleep_for(300us);
      owner = {};
    });
  }

  /// The calls that concern all streams, though they name none.
  Status disturb() {
    const std::size_t way = pick(4);
    if (way == 0) return allowing(cudaErrorTimeout, cu::collect(200us));
    if (way != 1) return trim_pools();
    const std::unique_lock lock{common_.raw_captures, std::try_to_lock};
    return lock.owns_lock() ? synchronize_device() : Status{};
  }

  /// Leaves `owner` for any thread to destroy.
  template <class Owner>
  void abandon(Owner owner) {
    any(common_.inboxes).orphans.post(std::make_shared<Owner>(std::move(owner)));
  }
  template <class Owner>
  void drop(Owner owner) {
    if (pick(2) == 0) abandon(std::move(owner));
  }

  /// Or else the default resource, whose blocks Culvert may cache.
  std::shared_ptr<cu::MemoryResource> maybe(const std::shared_ptr<CountingResource>& resource) {
    return pick(3) == 0 ? resource : nullptr;
  }

  Step plan(const Variable& a, const Variable& b, const Variable& out) {
    return {a.cell, b.cell, out.cell, static_cast<int>(pick(100))};
  }
  static Status launch(const cu::Target& on, const Step& mixing, const Variable& a,
                       const Variable& b, Variable& out) {
    return cu::launch(on, {1, width}, mix, width, mixing.salt, a.buffer, b.buffer, out.buffer);
  }

  /// Data races are the program's to avoid. Lifetimes are left to Culvert.
  Status order(Cell& cell) {
    const std::size_t last = std::exchange(cell.last, current_);
    return last == current_ || last == stream_count ? Status{}
                                                    : stream().wait(streams_[last].get());
  }
  /// Orders the current stream for a step that is about to be enqueued, and updates the model.
  Status perform(const Step& next) {
    for (Cell* cell : {next.a.get(), next.b.get(), next.out.get()}) {
      if (cell != nullptr) CULVERT_TRY(order(*cell));
    }
    next.apply();
    return {};
  }

  std::size_t pick(std::size_t count) { return random_() % count; }
  template <class Items>
  auto any(Items& items) -> decltype(items[0]) {
    return items[pick(items.size())];
  }
  [[nodiscard]] const cu::StreamRef& stream() const { return streams_[current_].get(); }

  Common& common_;
  std::size_t index_;
  Inbox& inbox_;
  std::mt19937 random_;
  unsigned long done_ = 0;
  std::size_t current_ = 0;
  std::array<AnyStream, stream_count> streams_;
  cu::Event raw_event_;
  std::array<Variable, 12> variables_;
  Variable constant_;
  Cell shared_;  ///< Orders the uses of what this thread imports.
  std::array<Recording, 3> recordings_;
};

unsigned long setting(const char* name, unsigned long otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::stoul(value) : otherwise;
}

void run_program(unsigned threads, unsigned long operations, NewPools new_pools = NewPools::few) {
  require_gpu();
  const auto seed = static_cast<unsigned>(setting("CULVERT_RANDOM_SEED", 1));
  CAPTURE(seed, operations);
  const HandlerLog log;
  // The simulator finds leaks by itself, and the probe's lock would hide races.
  std::optional<DriverProbe> probe;
  std::optional<SharedMemory> exported;
  if (!simulator::active) {
    exported.emplace(std::vector<int>(std::size_t{threads} * width));
    must(cu::CopyBatch::preload(cu::StreamRef::legacy()));
    probe.emplace();
  }
  auto device = watched();
  auto pinned = watched(cu::MemoryKind::pinned);
  {
    Common common{new_pools, device, pinned, std::vector<Inbox>(threads)};
    if (exported && exported->is_supported()) {
      common.imported = must(cu::import_pool(exported->descriptor));
      for (unsigned i = 0; i < threads; ++i)
        common.shared.push_back(
            must(cu::export_memory(must(exported->buffer.subspan(i * width, width)))));
    }
    std::vector<std::future<Status>> programs;
    programs.reserve(threads);
    for (unsigned i = 0; i < threads; ++i) {
      programs.push_back(std::async(std::launch::async, [&, i] {
        return Program{common, i, seed * 1000 + i}.run(operations / threads);
      }));
    }
    for (auto& program : programs) program.wait();
    for (auto& program : programs) must(program.get());
  }
  // Where there are no pools, only a blocking call frees the memory.
  if (pinned->release_mode() == cu::ReleaseMode::blocking) must(cu::collect());
  CHECK(drains(*device));
  CHECK(drains(*pinned));
  device.reset();
  pinned.reset();
  if (probe) require_no_leak(*probe);
  CHECK(HandlerLog::messages() == std::vector<std::string>{});
}

}  // namespace

TEST_CASE("a random program on one thread matches its model and leaks nothing",
          "[model]" CULVERT_DRIVER_TAG) {
  run_program(1, 4000);
}

TEST_CASE("a random program on four threads matches its model and leaks nothing",
          "[model][random][threads][whole_gpu]" CULVERT_DRIVER_TAG) {
  run_program(4, setting("CULVERT_RANDOM_OPERATIONS", 12000));
}

TEST_CASE("a random program may drop pools while other threads synchronize",
          "[pools][threads][.isolated][whole_gpu][no_memcheck]" CULVERT_DRIVER_TAG) {
  run_program(4, setting("CULVERT_RANDOM_OPERATIONS", 40000), NewPools::half);
}
