#pragma once

// The device's side of how a `Replay` runs functors: their arguments come from a table, and each
// may start before the kernel ahead of it has ended. graph/detail/argument_table.hpp is the host's.

#include <culvert/work/work.hpp>

#include <cstring>

#if defined(__CUDACC__)

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

struct TableChunk {
  std::uint64_t words[FunctorFacts::chunk_words];
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define CULVERT_DETAIL_WRITER_BOUND FunctorFacts::waiting_mark
#else
#define CULVERT_DETAIL_WRITER_BOUND FunctorFacts::writer_threads
#endif

/// A template, so that only files that launch functors have it.
template <class Targets>
__global__ void __launch_bounds__(CULVERT_DETAIL_WRITER_BOUND)
    write_table(const TableChunk chunk, std::uint64_t* to, unsigned count) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) to[at] = chunk.words[at];
}

#undef CULVERT_DETAIL_WRITER_BOUND

#if defined(__CUDA_ARCH__)

/// Returns once the kernels ahead are done and their writes are visible.
__device__ inline void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  // Compilers take what is read through `const __restrict__` for constant, and may move such a read
  // above the wait. They do not move it above a loop, and cannot tell that this one runs once.
  unsigned shared_bytes = 0;
  do {
    asm volatile("griddepcontrol.wait;\n\tmov.u32 %0, %%dynamic_smem_size;"
                 : "=r"(shared_bytes)::"memory");
  } while (shared_bytes == ~0U);
#endif
}

/// Lets the kernels behind a programmatic edge start.
__device__ inline void admit_successors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The words that the first `count` of `Params` take in a table.
template <class... Params>
__device__ constexpr std::size_t words_before(std::size_t count) {
  std::size_t words = 0;
  std::size_t index = 0;
  ((words += index++ < count ? (sizeof(Params) + 7) / 8 : 0), ...);
  return words;
}

/// The words of one launch. The table is whole before any other node starts, so they are read
/// before the wait, which hides the time that this takes.
template <std::size_t Count>
class TableEntry {
 public:
  /// Reads through the multiprocessor's cache, or all warps would queue for the same bytes.
  __device__ explicit TableEntry(const std::uint64_t* entry) {
#pragma unroll
    for (std::size_t i = 0; i < Count; ++i)
      asm volatile("ld.global.ca.u64 %0, [%1];" : "=l"(words_[i]) : "l"(entry + i));
  }

  [[nodiscard]] __device__ const std::uint64_t* at(std::size_t word) const { return words_ + word; }

 private:
  std::uint64_t words_[Count];
};

/// A parameter, made from its bytes as a launch makes it.
template <class T>
union Unpacked {
  __device__ explicit Unpacked(const std::uint64_t* words) {
    memcpy(static_cast<void*>(&value), words, sizeof(T));
  }
  __device__ ~Unpacked() {}

  T value;
};

#endif

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#endif
