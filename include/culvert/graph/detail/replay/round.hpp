#pragma once

// The notes of one round of a Replay, and their comparison. Calls no CUDA.

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/word_set.hpp>
#include <culvert/graph/detail/replay/dependencies.hpp>
#include <culvert/graph/detail/replay/flat_list.hpp>
#include <culvert/graph/detail/replay/region_list.hpp>
#include <culvert/work/work.hpp>

#include <cstdint>
#include <cstring>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

using Bits = std::uint64_t;

template <class Integers>
Bits hash_of(const Integers& words, Bits hash = 0) noexcept {
  for (const Bits word : words) hash = mix(hash, word);
  return hash;
}

/// Copies a value into whole words. Sizes 4 and 8 are apart so that `memcpy` is inlined.
inline Bits* pack(Bits* to, const void* value, std::size_t bytes) noexcept {
  if (bytes == 8) {
    std::memcpy(to, value, 8);
  } else if (bytes == 4) {
    *to = 0;
    std::memcpy(to, value, 4);
  } else if (bytes != 0) {
    to[(bytes - 1) / 8] = 0;
    std::memcpy(to, value, bytes);
  }
  return to + (bytes + 7) / 8;
}

/// A captured `Recorder::section`, or other raw work.
struct SectionWork {
  CUgraph graph;
  std::size_t nodes;
  std::size_t serial;  ///< Differs for each capture: what is inside cannot be compared.
  bool prioritized;
};

/// A round in three flat parts, so that comparing two is mostly memcmp: the sequence, which a graph
/// fixes; the values, which can be patched; and what each operation touches.
class Round {
 public:
  /// Tells apart the allocations at an address that has no owner.
  using Identify = Bits (*)(const void*) noexcept;

  explicit Round(bool from_data = false, Identify identify = nullptr) noexcept
      : from_data_(from_data), identify_(identify) {}

  void clear() noexcept {
    notes_.clear();
    sequence_.clear();
    values_.clear();
    touches_.clear();
    layout_.clear();
    memory_hash_ = 0;
    as_written_ = false;
    transfers_ = 0;
  }

  // Each `add` names every field in a structured binding, so a new field does not compile until it
  // is dealt with here. If a graph's node depends on it, put it in the sequence or the values, or
  // else a replay runs with the old value. `visit` must also restore a new field of a kernel.

  /// `owner` is left out: it only keeps the function alive.
  CULVERT_DETAIL_HOT void add(const KernelWork& work, const Footprint& footprint) {
    const auto& [function, shape, all_parameters, arguments, owner, functor] = work;
    const auto& [grid, block, shared_bytes, cluster, priority, options] = shape;
    const std::span<const Parameter> parameters = all_parameters;
    begin(Kind::kernel, footprint).kernel = {function, parameters.data(), parameters.size(), shape,
                                             functor};
    sequence_.append(address_of(function), pair(options, static_cast<unsigned>(priority)));
    if (functor != nullptr) sequence_.append(functor->fits_table(shape));
    if ((options & LaunchShape::clustered) != 0) {
      sequence_.append(pair(cluster[0], cluster[1]), cluster[2]);
    }
    const std::size_t bytes =
        parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
    Bits* value = values_.room_for(shape_words + parameters.size() + bytes / 8);
    *value++ = pair(grid[0], shared_bytes);
    // The launch has passed the device's limits, so each size fits in its bits.
    *value++ = pair(grid[1] << 16 | grid[2], block[0] << 20 | block[1] << 8 | block[2]);
    void* const* argument = arguments;
    // The function fixes the offsets.
    for (const auto& [offset, length] : parameters) value = pack(value, *argument++, length);
    values_.end_at(value);
  }

  /// `direction` is left out: a node does not take that hint.
  void add(const CopyWork& work, const Footprint& footprint) {
    const auto& [source, destination, width, rows, source_pitch, destination_pitch, direction,
                 reads_pageable, writes_pageable] = work;
    begin(Kind::copy, footprint).copy = work;
    // CUDA patches only flat copies, and only between the same kinds of memory.
    FlatList<Bits>& part = rows == 1 ? values_ : sequence_;
    sequence_.append(rows, pair(reads_pageable, writes_pageable));
    part.append(address_of(source), address_of(destination), width, source_pitch,
                destination_pitch);
    add_operands(part, footprint);
  }

  void add(const FillWork& work, const Footprint& footprint) {
    const auto& [destination, value, element_size, width, rows, pitch] = work;
    begin(Kind::fill, footprint).fill = work;
    sequence_.append(element_size, rows, pitch, rows == 1 ? 0 : width);
    values_.append(address_of(destination), value, width);
    add_operands(values_, footprint);
  }

  /// `owner` is left out: it only keeps the closure alive.
  void add(const HostWork& work, const Footprint& footprint) {
    const auto& [function, closure, owner] = work;
    begin(Kind::host, footprint).host = work;
    values_.append(reinterpret_cast<std::uintptr_t>(function), address_of(closure));
  }

  /// `serial` stands for `graph`.
  void add(const SectionWork& work, const Footprint& footprint) {
    const auto& [graph, nodes, serial, prioritized] = work;
    begin(Kind::section, footprint).section = work;
    sequence_.append(nodes, prioritized);
    values_.append(serial);
  }

  /// Orders the last operation against all others. Only with dependencies from data.
  void make_opaque() noexcept { layout_[size() - 1] |= 1; }

  /// Adds to what the last operation touches, and vouches that this is all.
  void declare(std::span<const Use> uses) {
    if (from_data_) layout_[size() - 1] &= ~Bits{1};
    add_touches(uses);
  }

  /// Orders the last operation against those that are given the same `token`.
  void share(Bits token) {
    const Use place{to_pointer(tokens + token % tokens), 1, Access::write};
    if (from_data_) touches_.append({&place, 1});
  }
  /// Orders it against those that are given any token.
  void share_any() {
    const Use all{to_pointer(tokens), tokens, Access::read};
    if (from_data_) touches_.append({&all, 1});
  }

  /// Call it after the last operation. Keeps this round's graphs apart from those of another `tag`.
  void end_notes(Bits tag, bool as_written) {
    as_written_ = as_written;
    sequence_.append(2 * tag + (as_written ? 1 : 0));
  }

  struct KernelNote {
    CUfunction function;
    const Parameter* parameters;
    std::size_t parameter_count;
    LaunchShape shape;
    const FunctorFacts* functor;
  };
  static constexpr std::size_t shape_words = 2;

  [[nodiscard]] std::size_t size() const noexcept { return notes_.size(); }
  /// The copies, fills and callbacks.
  [[nodiscard]] std::size_t transfers() const noexcept { return transfers_; }

  /// Null for any other operation, and for a join, whose index is beyond `size()`.
  [[nodiscard]] const KernelNote* kernel(std::size_t index) const noexcept {
    return index < size() && notes_[index].kind == Kind::kernel ? &notes_[index].kernel : nullptr;
  }
  [[nodiscard]] bool is_prioritized(std::size_t index) const noexcept {
    const Note& note = notes_[index];
    return note.kind == Kind::kernel ? (note.kernel.shape.options & LaunchShape::prioritized) != 0
                                     : note.kind == Kind::section && note.section.prioritized;
  }

  /// Those of a kernel are `shape_words`, and then each argument in whole words.
  [[nodiscard]] std::span<const Bits> values_of(std::size_t index) const noexcept {
    const std::size_t first = notes_[index].first_value;
    return {values_.begin() + first, end_of_values(index) - first};
  }

  /// Calls `visit` with operation `index`. A kernel's `arguments` are in `scratch`.
  template <class Visit>
  auto visit(std::size_t index, List<void*>& scratch, Visit&& visit) const {
    const Note& note = notes_[index];
    switch (note.kind) {
      case Kind::copy: return visit(note.copy);
      case Kind::fill: return visit(note.fill);
      case Kind::host: return visit(note.host);
      case Kind::section: return visit(note.section);
      case Kind::kernel: break;
    }
    return visit(kernel_work(index, scratch));
  }

  /// Operation `index`, which is a kernel.
  KernelWork kernel_work(std::size_t index, List<void*>& scratch) const {
    const Note& note = notes_[index];
    const std::span parameters{note.kernel.parameters, note.kernel.parameter_count};
    const Bits* value = &values_[note.first_value] + shape_words;
    if (scratch.size() < parameters.size()) scratch.resize(parameters.size());
    void** argument = scratch.data();
    for (const Parameter& parameter : parameters) {
      *argument++ = const_cast<Bits*>(value);
      value += (parameter.size + 7) / 8;
    }
    return {note.kernel.function, note.kernel.shape, parameters,
            scratch.data(),       nullptr,           note.kernel.functor};
  }

  [[nodiscard]] bool has_sequence_of(const Round& other) const noexcept {
    return sequence_ == other.sequence_;
  }

  /// For rounds of one sequence: whether they touch the same bytes, and so have the same plan.
  [[nodiscard]] bool has_touches_of(const Round& other) const noexcept {
    return as_written_ || (layout_ == other.layout_ && touches_ == other.touches_);
  }

  /// For rounds of one sequence: lists the operations whose values differ, at most `limit`.
  void list_changes(const Round& other, List<std::uint32_t>& changed,
                    std::size_t limit = ~std::size_t{0}) const {
    changed.clear();
    std::uint32_t note = 0;
    for (std::size_t at = 0; changed.size() < limit; at = end_of_values(note)) {
      at = values_.next_difference(other.values_, at);
      if (at == values_.size()) break;
      while (end_of_values(note) <= at) ++note;
      changed.push_back(note);
    }
  }

  [[nodiscard]] Plan plan() const {
    const List<Region> regions = as_written_ ? List<Region>{} : touches_.regions();
    Planner planner{static_cast<std::uint32_t>(size()), regions.view()};
    for (std::size_t i = 0; i < size(); ++i) {
      if (!from_data_ || as_written_) {
        planner.add({}, true);
        continue;
      }
      const Region* const end =
          i + 1 < size() ? regions.begin() + layout_[i + 1] / 2 : regions.end();
      planner.add({regions.begin() + layout_[i] / 2, end}, layout_[i] % 2 != 0);
    }
    return std::move(planner).finish();
  }

  [[nodiscard]] Bits sequence_hash() const noexcept { return hash_of(sequence_); }
  [[nodiscard]] Bits values_hash() const noexcept { return hash_of(values_); }
  /// A hash of the addresses of all buffers and spans.
  [[nodiscard]] Bits memory_hash() const noexcept { return memory_hash_; }

 private:
  static constexpr Bits tokens = Bits{1} << 62;  ///< No memory has such an address.

  enum class Kind : unsigned char { kernel, copy, fill, host, section };

  struct Note {
    Note() noexcept {}  // NOLINT: `begin` and its caller set the members

    Kind kind;
    std::size_t first_value;
    union {
      KernelNote kernel;
      CopyWork copy;
      FillWork fill;
      HostWork host;
      SectionWork section;
    };
  };

  static constexpr Bits pair(std::uint32_t high, std::uint32_t low) noexcept {
    return Bits{high} << 32 | low;
  }

  CULVERT_DETAIL_HOT Note& begin(Kind kind, const Footprint& footprint) {
    // What `candidates` point to is only kept alive.
    const auto& [uses, opaque, candidates] = footprint;
    Note& note = *notes_.room_for(1);
    notes_.end_at(&note + 1);
    note.kind = kind;
    if (kind != Kind::kernel && kind != Kind::section) ++transfers_;
    note.first_value = values_.size();
    if (from_data_) layout_.append(2 * touches_.size() + (opaque ? 1 : 0));
    sequence_.append(static_cast<Bits>(kind));
    add_touches(uses);
    return note;
  }

  CULVERT_DETAIL_HOT void add_touches(std::span<const Use> uses) {
    Bits hash = memory_hash_;
    // `owner` is left out: `add_operands` notes it for copies and fills, where it matters. The last
    // four order nothing here.
    for (const auto& [data, bytes, access, owner, pitch, slice_pitch, is_concurrent, reads_entries,
                      number, argument] : uses)
      hash = hash * 31 + address_of(data);
    memory_hash_ = hash;
    if (from_data_) touches_.append(uses);
  }

  /// Notes each operand's allocation: a node may refer to that, and addresses are reused.
  void add_operands(FlatList<Bits>& part, const Footprint& footprint) {
    sequence_.append(footprint.uses.size());
    for (const Use& use : footprint.uses) {
      sequence_.append(use.owner != nullptr ? static_cast<Bits>(use.owner->residence) : 0);
      part.append(use.owner != nullptr   ? use.owner->serial
                  : identify_ != nullptr ? identify_(use.data)
                                         : 0);
    }
  }

  [[nodiscard]] std::size_t end_of_values(std::size_t note) const noexcept {
    return note + 1 < size() ? notes_[note + 1].first_value : values_.size();
  }

  bool from_data_;
  Identify identify_;
  bool as_written_ = false;
  std::size_t transfers_ = 0;
  FlatList<Note> notes_;
  FlatList<Bits> sequence_;
  FlatList<Bits> values_;
  RegionList touches_;
  FlatList<Bits> layout_;  ///< For each note, twice its first touch, plus one if it is opaque.
  Bits memory_hash_ = 0;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
