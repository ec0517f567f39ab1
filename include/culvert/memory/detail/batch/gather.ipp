#pragma once

#include <culvert/memory/detail/batch/gather.hpp>

#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY CUresult Gather::load(const Context& context) noexcept {
  const std::scoped_lock lock{mutex_};
  if (loaded_) return CUDA_SUCCESS;
  const auto name = [](std::size_t rows) { return text({"culvert_copy_batch_", rows}); };
  std::string ptx = ".version 8.1\n.target sm_70\n.address_size 64\n";
  for (const std::size_t rows : table_rows) {
    ptx += text({".visible .entry ", name(rows), "(.param .align 8 .b8 table[",
                 rows * sizeof(GatherRow), "])", static_cast<const char*>(gather_body)});
  }
  const CUresult status = run_in(context.base(), [&] {
    const Driver& api = driver();
    CUmodule image = nullptr;
    CUresult step = api.ModuleLoadDataEx(&image, ptx.c_str(), 0, nullptr, nullptr);
    if (step != CUDA_SUCCESS) return step;
    for (std::size_t i = 0; step == CUDA_SUCCESS && i < std::size(table_rows); ++i) {
      parameters_[i] = {0, static_cast<std::uint32_t>(table_rows[i] * sizeof(GatherRow))};
      step = api.ModuleGetFunction(&functions_[i], image, name(table_rows[i]).c_str());
      if (step == CUDA_SUCCESS) step = api.FuncLoad(functions_[i]);
    }
    if (step != CUDA_SUCCESS) api.ModuleUnload(image);
    return step;
  });
  loaded_ = status == CUDA_SUCCESS;
  return status;
}

/// False if any stream of the context that Culvert knows has work, or may have some unseen.
inline bool seems_idle(const Operation& operation) noexcept {
  if (operation.is_capturing() || operation.context->captures.has_users()) return false;
  ContextScope scope;  // For a recorder, the context is not current yet.
  if (scope.enter(operation.context->handle) != CUDA_SUCCESS) return false;
  const RelaxedScope relaxed;
  CUstreamCaptureStatus capture{};
  if (driver().StreamIsCapturing(operation.stream, &capture) != CUDA_SUCCESS ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE ||
      driver().StreamQuery(operation.stream) != CUDA_SUCCESS)
    return false;
  forget_unused_lanes();
  for (const Ref<Block>& block : process_part<Lanes>().all()) {
    auto& lane = static_cast<Lane&>(*block);
    if (&lane == operation.lane || &lane.stream_context.base() != &operation.context->base())
      continue;
    if (lane.clock->is_ended && lane.observe_if_idle()) continue;
    const OwnedLane::Visit visit{lane};
    if (!visit) return false;
    if (visit->stream != nullptr && driver().StreamQuery(visit->stream) != CUDA_SUCCESS)
      return false;
  }
  return true;
}

CULVERT_DETAIL_BODY bool Gather::is_ready(const Operation& operation) noexcept {
  if (loaded_) return true;
  if (refused_ || !seems_idle(operation)) return false;
  const CUresult status = load(*operation.context);
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_OUT_OF_MEMORY) refused_ = true;
  return status == CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY Result<void> Gather::submit(Operation& operation,
                                                const BatchCopy* const* copies, std::size_t count,
                                                std::span<const Use> uses) const {
  constexpr unsigned threads = 256;
  constexpr std::size_t share = 8192;  // Of one block, in bytes.
  std::size_t variant = 0;
  while (table_rows[variant] < count) ++variant;
  std::vector<GatherRow> table(table_rows[variant]);
  std::size_t longest = 0;
  std::size_t total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const BatchCopy& entry = *copies[i];
    const std::uint64_t bytes = entry.bytes;
    table[i] = {entry.from | bytes << GatherRow::address_bits,
                entry.to | bytes >> 16 << GatherRow::address_bits};
    longest = bytes > longest ? bytes : longest;
    total += bytes;
  }
  // Every row gets as many blocks as the longest needs, unless most of them would be idle.
  const std::size_t wanted = (longest + share - 1) / share;
  const std::size_t allowed = (total / share + 8192) / count + 1;
  const auto blocks = static_cast<unsigned>(wanted < allowed ? wanted : allowed);

  void* argument = table.data();
  KernelWork work{};
  work.function = functions_[variant];
  work.shape = {{static_cast<unsigned>(count), blocks, 1}, {threads, 1, 1}, 0, {}, 0, 0};
  work.parameters = {&parameters_[variant], 1};
  work.arguments = &argument;
  return operation.submit(work, {uses});
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
