#pragma once

// The best that a graph made by hand does when all arguments change: its first node uploads them,
// and each kernel starts while the one before it still runs. The graph itself never changes.

#include "chains.cuh"

namespace bench {

/// The first `affine` kernel. It reads its offset before the wait, since the upload is long done.
static __global__ void affine_from_table(const unsigned* entry, const unsigned* in, unsigned* out) {
  const unsigned offset = *static_cast<const volatile unsigned*>(entry);
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  Affine{}(offset, in, out);
}

/// For one chain of the first body. Wait after each round: the next one rewrites the table.
class Uploading : public Plain {
 public:
  explicit Uploading(const Workload& workload)
      : Plain(workload), exec_(raw_capture(raw, [this] { enqueue_all(); })) {
    finish(raw);
  }

  void enqueue() {
    for (unsigned i = 0; i < work.kernels(); ++i) offsets_[i] = step(i).offset;
    must(cudaGraphLaunch(exec_.get(), raw));
  }

 private:
  static bool can_overlap() {
    cudaFuncAttributes attributes{};
    must(cudaFuncGetAttributes(&attributes, affine_from_table));
    return attributes.ptxVersion >= 90;
  }

  void enqueue_all() {
    must(cudaMemcpyAsync(table_.data(), offsets_.data(), offsets_.size_bytes(),
                         cudaMemcpyHostToDevice, raw));
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    for (unsigned i = 0; i < work.kernels(); ++i) {
      const Step s = step(i);
      const cudaLaunchConfig_t config{
          dim3{work.blocks}, dim3{work.threads}, 0, raw, &early, overlaps_ && i != 0 ? 1U : 0U};
      must(cudaLaunchKernelEx(&config, affine_from_table, table_.data() + i, s.in->data(),
                              s.out->data()));
    }
  }

  const bool overlaps_ = can_overlap();
  cu::PinnedBuffer<unsigned> offsets_ = must(cu::PinnedBuffer<unsigned>::zeros(work.kernels()));
  cu::Buffer<unsigned> table_ = must(cu::Buffer<unsigned>::zeros(stream, work.kernels()));
  RawExec exec_;
};

}  // namespace bench
