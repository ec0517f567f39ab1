#pragma once

#include <culvert/memory/copy_batch.hpp>
#include <culvert/memory/detail/batch/gather.hpp>
#include <culvert/memory/detail/transfer/copy.ipp>

#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

CULVERT_DETAIL_COLD inline Error in_copy(std::size_t number, const Error& error, const Call& call) {
  return call.fail(error.code(), {"copy ", number, " of the batch: ", error.cause()});
}

inline Use source_of(const BatchCopy& entry) noexcept {
  return {to_pointer(entry.from), entry.bytes, Access::read,
          owner_of(entry.from_key, entry.from + entry.bytes)};
}
inline Use destination_of(const BatchCopy& entry) noexcept {
  return {to_pointer(entry.to), entry.bytes, Access::write,
          owner_of(entry.to_key, entry.to + entry.bytes)};
}

/// Checks the copies of a batch, chooses a way for each, and enqueues them.
class BatchPlan {
 public:
  BatchPlan(Operation& operation, const std::vector<BatchCopy>& copies, Pageable pageable) noexcept
      : operation_(operation), call_(operation.call), copies_(copies), pageable_(pageable) {}

  Result<void> run() {
    CULVERT_DETAIL_TRY(sort_copies());
    CULVERT_DETAIL_TRY(check_overlaps(copies_, call_));
    if (!lists_each_use_) CULVERT_DETAIL_TRY(operation_.admit(memory_));
    auto& gather = Gather::of(*operation_.context);
    if (is_kernel_faster() && gather.is_ready(operation_)) {
      CULVERT_DETAIL_TRY(submit_gathered(gather));
    } else {
      large_.insert(large_.end(), small_.begin(), small_.end());
    }
    CULVERT_DETAIL_TRY(submit_together(large_));
    return submit_each(others_);
  }

 private:
  using Copies = std::vector<const BatchCopy*>;

  /// `elsewhere` is pageable or managed, or beyond the stream's kernels.
  enum class Place : unsigned char { device, pinned, elsewhere };

  /// The latest memory on one side of the copies. Most batches have only a few.
  struct Known {
    [[nodiscard]] bool holds(const Use& use) const noexcept {
      return address_of(use.data) >= begin && address_of(use.data) + use.bytes <= end;
    }
    [[nodiscard]] bool owns(ViewKey key, std::uint64_t view_end) const noexcept {
      return owner != nullptr && owner_of(key, view_end) == owner;
    }

    const Tracked* owner = nullptr;
    std::uint64_t begin = 0;  ///< With `end`, an allocation that Culvert does not own.
    std::uint64_t end = 0;
    Place place = Place::elsewhere;
  };

  // Up to these the kernel is faster than the copy engines.
  static constexpr std::size_t most_on_device = std::size_t{4} << 20;
  [[nodiscard]] std::size_t most_over_the_bus(const BatchCopy& entry) const noexcept {
    const bool goes_by_words = (entry.from ^ entry.to) % 16 != 0;
    return std::size_t{goes_by_words && driver_takes_batches() ? 32U : 64U} << 10;
  }

  /// The driver's own batches are no quicker than single copies on the device, but are over the
  /// bus.
  [[nodiscard]] bool is_kernel_faster() const noexcept {
    return small_on_device_ >= 2 || small_.size() >= (driver_takes_batches() ? 12U : 3U);
  }
  [[nodiscard]] bool driver_takes_batches() const noexcept {
    return !operation_.is_deferred() && !is_default_stream(operation_.stream);
  }

  Result<void> sort_copies() {
    small_.reserve(copies_.size());
    Known from;
    Known to;
    for (const BatchCopy& entry : copies_) {
      if (!from.owns(entry.from_key, entry.from + entry.bytes) ||
          !to.owns(entry.to_key, entry.to + entry.bytes)) {
        Result<void> met = meet(source_of(entry), from);
        if (met) met = meet(destination_of(entry), to);
        if (!met) return in_copy(number_of(&entry), met.error(), call_);
      }
      if (entry.bytes == 0) continue;
      const bool on_device = from.place == Place::device && to.place == Place::device;
      if (from.place == Place::elsewhere || to.place == Place::elsewhere) {
        others_.push_back(&entry);
      } else if (entry.bytes > (on_device ? most_on_device : most_over_the_bus(entry)) ||
                 (entry.from | entry.to) >> GatherRow::address_bits != 0) {
        large_.push_back(&entry);
      } else {
        small_.push_back(&entry);
        small_on_device_ += on_device ? 1 : 0;
      }
    }
    return {};
  }

  Result<void> meet(const Use& use, Known& known) {
    if (is_owner_error(use.owner)) return explain_owner_error(use.owner, call_);
    if (use.bytes == 0 || (use.owner != nullptr && use.owner == known.owner)) return {};
    memory_.push_back(use);
    return use.owner == nullptr && known.holds(use) ? Result<void>{} : learn(use, known);
  }

  [[nodiscard]] std::size_t number_of(const BatchCopy* entry) const noexcept {
    return static_cast<std::size_t>(entry - copies_.data());
  }

  Result<void> learn(const Use& use, Known& known) const {
    if (use.data == nullptr) return call_.invalid({"a span is null but not empty"});
    const Context& here = *operation_.context;
    known = {use.owner};
    CULVERT_DETAIL_ASSIGN(const Residence residence, residence_of(use, call_));
    if (operation_.is_deferred()) {
      if (pageable_ == Pageable::refuse) CULVERT_DETAIL_TRY(check_deferrable(use, call_));
      CULVERT_DETAIL_TRY(check_reach({&use, 1}, Accessor::transfer, here, call_));
    }
    if (residence != Residence::device && residence != Residence::pinned) return {};
    bool is_reached = use.owner != nullptr && !use.owner->is_remote(here);
    if (use.owner == nullptr || use.owner->residence == Residence::unknown) {
      CULVERT_DETAIL_ASSIGN(is_reached, can_reach(use.data, here, call_));
    }
    if (use.owner == nullptr) {
      std::size_t size = 0;
      CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                         CU_POINTER_ATTRIBUTE_RANGE_SIZE};
      void* answers[] = {&known.begin, &size};
      CULVERT_DETAIL_TRY(
          call_(driver().PointerGetAttributes(2, questions, answers, address_of(use.data))));
      known.end = known.begin + size;
      if (!known.holds(
              use)) {  // It may go on in a neighbouring allocation, which the driver will judge.
        known = {};
        const void* const last = to_pointer(address_of(use.data) + use.bytes - 1);
        CULVERT_DETAIL_ASSIGN(const PointerFacts facts, inspect(last, call_));
        if (facts.residence == residence) return {};
        return call_.invalid(
            {"the ", use.bytes, " bytes at ", use.data, " run past the end of their allocation"});
      }
    }
    if (is_reached) known.place = residence == Residence::device ? Place::device : Place::pinned;
    return {};
  }

  [[nodiscard]] std::vector<Use> uses_of(const BatchCopy* const* first, std::size_t count) const {
    std::vector<Use> uses;
    if (!lists_each_use_) return uses;
    uses.reserve(2 * count);
    for (const BatchCopy* entry : std::span{first, count})
      uses.insert(uses.end(), {source_of(*entry), destination_of(*entry)});
    return uses;
  }

  Result<void> submit_gathered(const Gather& gather) {
    for (std::size_t done = 0; done < small_.size(); done += Gather::most_rows) {
      const std::size_t left = small_.size() - done;
      const std::size_t count = left < Gather::most_rows ? left : Gather::most_rows;
      CULVERT_DETAIL_TRY(
          gather.submit(operation_, &small_[done], count, uses_of(&small_[done], count)));
    }
    return {};
  }

  /// Hands the copies to the driver in one call, which a capture and the legacy stream refuse.
  Result<void> submit_together(const Copies& copies) {
    if (copies.size() < 2 || !driver_takes_batches()) return submit_each(copies);
    std::vector<CUdeviceptr> from(copies.size());
    std::vector<CUdeviceptr> to(copies.size());
    std::vector<std::size_t> sizes(copies.size());
    for (std::size_t i = 0; i < copies.size(); ++i) {
      from[i] = copies[i]->from;
      to[i] = copies[i]->to;
      sizes[i] = copies[i]->bytes;
    }
    const std::vector<Use> uses = uses_of(copies.data(), copies.size());
    bool is_missing = false;  // Drivers before CUDA 13 lack it.
    const auto issue_all = [&](CUstream stream) {
      BatchAttributes attributes;
      std::size_t first = 0;
      const CUresult status = with_reclaim([&] {
        return driver().MemcpyBatchAsync(to.data(), from.data(), sizes.data(), sizes.size(),
                                         &attributes, &first, 1, stream);
      });
      is_missing = to_runtime(status) == cudaErrorCallRequiresNewerDriver;
      return call_(is_missing ? CUDA_SUCCESS : status);
    };
    CULVERT_DETAIL_TRY(operation_.submit(RawWork{issue_all, RawCaller::culvert}, {uses}));
    return is_missing ? submit_each(copies) : Result<void>{};
  }

  Result<void> submit_each(const Copies& copies) {
    for (const BatchCopy* entry : copies) {
      const Use uses[] = {source_of(*entry), destination_of(*entry)};
      const CopyWork work{.source = uses[0].data,
                          .destination = to_pointer(entry->to),
                          .width = entry->bytes,
                          .direction = direction_of(uses[0], uses[1])};
      if (const Result<void> done = submit_copy(operation_, work, uses, pageable_); !done)
        return in_copy(number_of(entry), done.error(), call_);
    }
    return {};
  }

  Operation& operation_;
  const Call& call_;
  const std::vector<BatchCopy>& copies_;
  const Pageable pageable_;
  /// A round and the checks look at each copy's bytes. Otherwise `memory_` is admitted once.
  const bool lists_each_use_ =
      operation_.destination->kind == Destination::Kind::round || watcher() != nullptr;
  std::vector<Use> memory_;
  std::size_t small_on_device_ = 0;
  Copies small_;
  Copies large_;
  Copies others_;
};

}  // namespace detail

CULVERT_DETAIL_BODY void CopyBatch::note_mistake(std::size_t source_size,
                                                 std::size_t destination_size) {
  if (!mistake_) return;
  const detail::Call call{"copy", Location::current()};
  Error error = call.invalid(
      {"the source has ", source_size, " elements and the destination has ", destination_size});
  for (const detail::ViewKey key : {copies_.back().to_key, copies_.back().from_key}) {
    const detail::Tracked* const owner = detail::owner_of(key);
    if (detail::is_owner_error(owner)) error = detail::explain_owner_error(owner, call);
  }
  mistake_ = detail::in_copy(copies_.size() - 1, error, call);
}

CULVERT_DETAIL_BODY Result<void> CopyBatch::preload(const Target& target) {
  const detail::Sink& sink = detail::Internals::sink(target);
  detail::StreamAccess stream{sink, {"CopyBatch::preload", target.location()}};
  CULVERT_DETAIL_TRY(stream.open());
  if (stream.context == nullptr) return stream.call.fail(cudaErrorStreamCaptureInvalidated);
  auto& gather = detail::Gather::of(*stream.context);
  return stream.call(detail::with_reclaim([&] { return gather.load(*stream.context); }));
}

CULVERT_DETAIL_BODY Result<void> copy(const Target& target, const CopyBatch& batch,
                                      Pageable pageable) {
  const detail::Call call{"copy", target.location()};
  if (!batch.mistake_) {
    const Error& error = batch.mistake_.error();
    return detail::refuse(target, call.fail(error.code(), {error.cause()}));
  }
  if (batch.size() == 1) {
    const detail::BatchCopy& only = batch.copies_[0];
    const Result<void> done = detail::copy_bytes(target, call.operation, detail::source_of(only),
                                                 detail::destination_of(only), 1, pageable);
    return done ? done : detail::in_copy(0, done.error(), call);
  }
  return detail::submit_to(target, call.operation, [&](detail::Operation& operation) {
    return detail::BatchPlan{operation, batch.copies_, pageable}.run();
  });
}

CULVERT_DETAIL_BODY std::string culvert_describe(const CopyBatch& batch) {
  std::size_t bytes = 0;
  for (const detail::BatchCopy& entry : batch.copies_) bytes += entry.bytes;
  return detail::text({"CopyBatch(", batch.size(), " copies, ", bytes, " bytes)"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
