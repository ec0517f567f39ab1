#pragma once

// The arguments of a round's functors, as one table. A round changes it by patching the few nodes
// that copy it to the device, not a node for each functor. Calls no CUDA.

#include <culvert/graph/detail/replay/overlaps.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

class ArgumentTable {
 public:
  static constexpr std::size_t chunk_words = FunctorFacts::chunk_words;
  /// With fewer, the node that writes the table costs more than it saves.
  static constexpr std::size_t least_functors = 8;

  /// Reading the table takes as long as a patch saves, unless it overlaps the kernel before. So it
  /// has only functors that overlap each other.
  ArgumentTable(const Round& round, const Overlaps& overlaps) {
    const auto fits = [&](std::size_t index) {
      const Round::KernelNote* const kernel = round.kernel(index);
      return overlaps.is_among_functors(index) && kernel->functor->fits_table(kernel->shape);
    };
    std::size_t functors = 0;
    for (std::size_t i = 0; i < round.size(); ++i) functors += fits(i) ? 1U : 0U;
    if (functors < least_functors) return;
    std::size_t words = 0;
    for (std::size_t i = 0; i < round.size(); ++i) {
      entries_.push_back({fits(i) ? words : absent, {}});
      if (!has(i)) continue;
      words += round.values_of(i).size() - Round::shape_words;
      writer_ = round.kernel(i)->functor->write_table;
    }
    used_ = words;
    stale_.resize((words + chunk_words - 1) / chunk_words);
    words_.resize(chunks() * chunk_words);
    for (std::size_t i = 0; i < round.size(); ++i) {
      if (has(i)) update(round, i);
    }
  }

  [[nodiscard]] bool has(std::size_t index) const noexcept {
    return index < entries_.size() && entries_[index].first != absent;
  }
  /// Where the arguments of operation `index` begin, in words.
  [[nodiscard]] std::size_t place_of(std::size_t index) const noexcept {
    return entries_[index].first;
  }

  /// Takes the arguments of operation `index`. Says whether its shape changed, which its node has.
  bool update(const Round& round, std::size_t index) noexcept {
    Entry& entry = entries_[index];
    const std::span<const Bits> values = round.values_of(index);
    std::size_t at = entry.first;
    for (const Bits word : values.subspan(Round::shape_words)) words_[at++] = word;
    stale_[entry.first / chunk_words] = stale_[(at - 1) / chunk_words] = 1;
    const bool reshaped = entry.shape[0] != values[0] || entry.shape[1] != values[1];
    entry.shape[0] = values[0];
    entry.shape[1] = values[1];
    return reshaped;
  }

  [[nodiscard]] std::size_t size() const noexcept { return used_; }
  [[nodiscard]] std::size_t chunks() const noexcept { return stale_.size(); }
  /// `chunk_words` of them, also for the last chunk.
  [[nodiscard]] Bits* words_of(std::size_t chunk) noexcept { return &words_[chunk * chunk_words]; }
  /// Whether the chunk has changed since this was last asked.
  bool take_change(std::size_t chunk) noexcept { return std::exchange(stale_[chunk], 0) != 0; }
  [[nodiscard]] CUfunction writer() const noexcept { return writer_; }

 private:
  static constexpr std::size_t absent = ~std::size_t{0};

  struct Entry {
    std::size_t first;
    Bits shape[Round::shape_words];
  };

  List<Entry> entries_;
  List<Bits> words_;
  List<unsigned char> stale_;
  std::size_t used_ = 0;
  CUfunction writer_ = nullptr;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
