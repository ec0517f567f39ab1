#pragma once

// A round of kernels in chains, and the ways to run it with raw CUDA. Each kernel is an affine map
// of unsigned integers, so the host can work out exactly what any number of rounds must give.

#include "gpu.hpp"

#include <cstdint>
#include <optional>
#include <vector>

namespace bench {

inline constexpr unsigned multipliers[] = {1664525, 22695477};

template <unsigned Multiplier>
__global__ void affine(unsigned offset, const unsigned* in, unsigned* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] * Multiplier + offset;
}

/// The first of those kernels as a functor.
struct Affine {
  __device__ void operator()(unsigned offset, const unsigned* in, unsigned* out) const {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] * multiplier + offset;
  }
  static constexpr unsigned multiplier = multipliers[0];
};

static __global__ void number(unsigned* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = i;
}

/// What differs from one round to the next.
enum class Change {
  one_argument,
  all_arguments,
  sequence,  ///< Which kernel runs at each place, so that no round is like an earlier one.
};

/// Which of two bodies runs: one for each kernel. Both may take turns.
enum class Body { first, second, alternating };

struct Workload {
  Change change = Change::one_argument;
  Body body = Body::first;
  unsigned chains = 1;
  unsigned length = 100;  ///< Even: a chain goes back and forth between two buffers.
  unsigned blocks = 4;
  bool as_functors = false;  ///< For `Replay`, with the first body.
  static constexpr unsigned threads = 256;

  [[nodiscard]] unsigned kernels() const { return chains * length; }
};

/// One launch.
struct Step {
  void (*kernel)(unsigned, const unsigned*, unsigned*);
  unsigned multiplier;
  unsigned offset;
  cu::Buffer<unsigned>* in;
  cu::Buffer<unsigned>* out;
};

/// The data of one variant, and the rounds that it has run.
class Chains {
 public:
  explicit Chains(const Workload& workload) : work(workload) {
    for (unsigned i = 0; i < 2 * work.chains; ++i) {
      buffers_.push_back(
          must(cu::Buffer<unsigned>::uninitialized(stream, work.blocks * work.threads)));
      must(cu::launch(stream, config(), number, buffers_.back()));
    }
    finish(stream);
  }

  [[nodiscard]] cu::LaunchConfig config() const { return {work.blocks, work.threads}; }

  /// Kernel `index` of the current round.
  Step step(unsigned index) { return step(round, index); }

  /// Checks every element against the host's own calculation.
  void verify() {
    for (unsigned chain = 0; chain < work.chains; ++chain) {
      unsigned factor = 1;
      unsigned offset = 0;
      for (unsigned past = 0; past < round; ++past) {
        for (unsigned link = 0; link < work.length; ++link) {
          const Step map = step(past, chain * work.length + link);
          factor *= map.multiplier;
          offset = offset * map.multiplier + map.offset;
        }
      }
      const std::vector<unsigned> values = must(cu::to_vector(stream, buffers_[2 * chain]));
      unsigned wrong = 0;
      for (unsigned i = 0; i < values.size(); ++i)
        wrong += values[i] != i * factor + offset ? 1U : 0U;
      require(wrong == 0, std::to_string(wrong) + " of " + std::to_string(values.size()) +
                              " elements are wrong after " + std::to_string(round) + " rounds");
    }
  }

  const Workload work;
  const cu::Stream stream = must(cu::Stream::create());
  unsigned round = 0;

 private:
  Step step(unsigned at, unsigned index) {
    bool second = work.body == Body::alternating ? at % 2 != 0 : work.body == Body::second;
    if (work.change == Change::sequence)
      second = (at * 0x9E3779B97F4A7C15ULL >> index % 64 & 1) != 0;
    const bool changes = work.change == Change::all_arguments || index == 0;
    const unsigned first_buffer = index / work.length * 2;
    return {second ? affine<multipliers[1]> : affine<multipliers[0]>, multipliers[second ? 1 : 0],
            index + (changes ? at : 0), &buffers_[first_buffer + index % 2],
            &buffers_[first_buffer + 1 - index % 2]};
  }

  std::vector<cu::Buffer<unsigned>> buffers_;
};

/// `<<<>>>` on one stream.
class Plain : public Chains {
 public:
  using Chains::Chains;

  void enqueue() {
    for (unsigned i = 0; i < work.kernels(); ++i) {
      const Step s = step(i);
      s.kernel<<<work.blocks, work.threads, 0, raw>>>(s.offset, s.in->data(), s.out->data());
    }
  }
  void wait() const { finish(raw); }

  const cudaStream_t raw = stream.native();
};

/// Captures every round, and updates the executable from that.
class Recaptured : public Plain {
 public:
  using Plain::Plain;

  void enqueue() {
    const RawGraph graph = raw_capture(raw, [this] { Plain::enqueue(); });
    if (exec_) {
      cudaGraphExecUpdateResultInfo info{};
      must(cudaGraphExecUpdate(exec_->get(), graph.get(), &info));
    } else {
      exec_.emplace(graph);
    }
    must(cudaGraphLaunch(exec_->get(), raw));
  }

 private:
  std::optional<RawExec> exec_;
};

/// A graph with a branch for each chain, in which exactly the nodes that change are patched.
/// Not for rounds whose kernels change.
class HandBuilt : public Plain {
 public:
  explicit HandBuilt(const Workload& workload) : Plain(workload), nodes_(workload.kernels()) {
    for (unsigned i = 0; i < work.kernels(); ++i) {
      const bool first = i % work.length == 0;
      must(with_parameters(i, [&](const cudaKernelNodeParams* parameters) {
        return cudaGraphAddKernelNode(&nodes_[i], graph_.get(), first ? nullptr : &nodes_[i - 1],
                                      first ? 0 : 1, parameters);
      }));
    }
    exec_.emplace(graph_);
  }

  void enqueue() {
    const unsigned changed = work.change == Change::all_arguments ? work.kernels() : 1;
    for (unsigned i = 0; i < changed; ++i) {
      must(with_parameters(i, [&](const cudaKernelNodeParams* parameters) {
        return cudaGraphExecKernelNodeSetParams(exec_->get(), nodes_[i], parameters);
      }));
    }
    must(cudaGraphLaunch(exec_->get(), raw));
  }

 private:
  template <class Use>
  cudaError_t with_parameters(unsigned index, Use&& use) {
    Step s = step(index);
    const unsigned* in = s.in->data();
    unsigned* out = s.out->data();
    void* arguments[] = {&s.offset, &in, &out};
    const cudaKernelNodeParams parameters{reinterpret_cast<void*>(s.kernel),
                                          dim3{work.blocks},
                                          dim3{work.threads},
                                          0,
                                          arguments,
                                          nullptr};
    return use(&parameters);
  }

  RawGraph graph_{[](cudaGraph_t* out) { return cudaGraphCreate(out, 0); }};
  std::vector<cudaGraphNode_t> nodes_;
  std::optional<RawExec> exec_;
};

}  // namespace bench
