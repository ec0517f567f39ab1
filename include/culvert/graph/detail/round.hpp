#pragma once

// The notes of one round of a Replay, and their comparison. Calls no CUDA.

#include <culvert/graph/detail/dependencies.hpp>
#include <culvert/stream/recorder.hpp>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace culvert::detail {

using Bits = std::uint64_t;

constexpr Bits mix(Bits hash, Bits word) noexcept {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
  return hash ^ (hash >> 29);
}

template <class Integers>
Bits hash_of(const Integers& words, Bits hash = 0) noexcept {
  for (const Bits word : words) hash = mix(hash, word);
  return hash;
}

/// A captured `Recorder::section`.
struct SectionWork {
  CUgraph graph;
  std::size_t nodes;
  std::size_t serial;  ///< Differs each round: what is inside cannot be compared.
};

/// A round in three flat parts, so that comparing two is mostly memcmp: the sequence, which a graph
/// fixes; the values, which can be patched; and what each operation touches.
class Round {
 public:
  explicit Round(bool from_data = false) noexcept : from_data_(from_data) {}

  void clear() noexcept {
    notes_.clear();
    sequence_.clear();
    values_.clear();
    touches_.clear();
    memory_hash_ = 0;
  }

  void add(const KernelWork& work, const Footprint& footprint) {
    const LaunchShape& shape = work.shape;
    begin(Kind::kernel, footprint).kernel = {work.function, shape, work.parameters.data(),
                                             work.parameters.size()};
    sequence_.push_back(address_of(work.function));
    sequence_.push_back(pair(shape.options, static_cast<unsigned>(shape.priority)));
    if ((shape.options & LaunchShape::clustered) != 0) {
      sequence_.insert(sequence_.end(),
                       {pair(shape.cluster[0], shape.cluster[1]), shape.cluster[2]});
    }
    values_.push_back(pair(shape.grid[0], shape.shared_bytes));
    // The limits that were checked keep each of these below 2^16.
    values_.push_back(
        pair(shape.grid[1] << 16 | shape.grid[2], shape.block[0] << 16 | shape.block[1]));
    values_.push_back(shape.block[2]);
    for (std::size_t i = 0; i < work.parameters.size(); ++i)
      add_argument(work.arguments[i], work.parameters[i].size);
  }

  void add(const CopyWork& work, const Footprint& footprint) {
    begin(Kind::copy, footprint).copy = work;
    // CUDA patches only flat copies, and only between the same kinds of memory.
    std::vector<Bits>& part = work.rows == 1 ? values_ : sequence_;
    sequence_.push_back(work.rows);
    part.insert(part.end(), {address_of(work.source), address_of(work.destination), work.width,
                             work.source_pitch, work.destination_pitch});
    add_operands(part, footprint);
  }

  void add(const FillWork& work, const Footprint& footprint) {
    begin(Kind::fill, footprint).fill = work;
    sequence_.insert(sequence_.end(),
                     {work.element_size, work.rows, work.pitch, work.rows == 1 ? 0 : work.width});
    values_.insert(values_.end(), {address_of(work.destination), work.value, work.width});
    add_operands(values_, footprint);
  }

  void add(const HostWork& work, const Footprint& footprint) {
    begin(Kind::host, footprint).host = work;
    values_.insert(values_.end(),
                   {reinterpret_cast<std::uintptr_t>(work.function), address_of(work.closure)});
  }

  void add(const SectionWork& work, const Footprint& footprint) {
    begin(Kind::section, footprint).section = work;
    sequence_.push_back(work.nodes);
    values_.push_back(work.serial);
  }

  /// Adds to what the last operation touches, and vouches that this is all.
  void declare(std::span<const Use> uses) {
    notes_.back().opaque = false;
    add_touches(uses);
  }

  [[nodiscard]] std::size_t size() const noexcept { return notes_.size(); }
  [[nodiscard]] bool is_kernel(std::size_t index) const noexcept {
    return notes_[index].kind == Kind::kernel;
  }

  /// Calls `visit` with operation `index`. A kernel's `arguments` are in `scratch`.
  template <class Visit>
  auto visit(std::size_t index, std::vector<void*>& scratch, Visit&& visit) const {
    const Note& note = notes_[index];
    switch (note.kind) {
      case Kind::copy: return visit(note.copy);
      case Kind::fill: return visit(note.fill);
      case Kind::host: return visit(note.host);
      case Kind::section: return visit(note.section);
      case Kind::kernel: break;
    }
    const std::span parameters{note.kernel.parameters, note.kernel.parameter_count};
    const Bits* value = &values_[note.first_value] + shape_words;
    scratch.clear();
    for (const Parameter& parameter : parameters) {
      scratch.push_back(const_cast<Bits*>(value));
      value += (parameter.size + 7) / 8;
    }
    return visit(
        KernelWork{note.kernel.function, note.kernel.shape, parameters, scratch.data(), nullptr});
  }

  [[nodiscard]] bool has_sequence_of(const Round& other) const noexcept {
    return sequence_ == other.sequence_;
  }

  /// For rounds of one sequence: whether their plans are equal for certain, without making them.
  [[nodiscard]] bool has_touches_of(const Round& other) const noexcept {
    if (!from_data_) return true;
    for (std::size_t i = 0; i < size(); ++i) {
      const Note& theirs = other.notes_[i];
      if (notes_[i].first_touch != theirs.first_touch || notes_[i].opaque != theirs.opaque)
        return false;
    }
    return touches_ == other.touches_;
  }

  /// For rounds of one sequence: lists the operations whose values differ, at most `limit`.
  void list_changes(const Round& other, std::vector<std::uint32_t>& changed,
                    std::size_t limit = ~std::size_t{0}) const {
    changed.clear();
    std::uint32_t note = 0;
    for (std::size_t at = 0; at < values_.size() && changed.size() < limit; ++at) {
      if (values_[at] == other.values_[at]) continue;
      while (end_of_values(note) <= at) ++note;
      changed.push_back(note);
      at = end_of_values(note) - 1;
    }
  }

  [[nodiscard]] Plan plan() const {
    Planner planner{static_cast<std::uint32_t>(size())};
    for (std::size_t i = 0; i < size(); ++i) {
      const std::size_t end = i + 1 < size() ? notes_[i + 1].first_touch : touches_.size();
      planner.add(std::span{touches_}.subspan(notes_[i].first_touch, end - notes_[i].first_touch),
                  notes_[i].opaque || !from_data_);
    }
    return std::move(planner).finish();
  }

  [[nodiscard]] Bits sequence_hash() const noexcept { return hash_of(sequence_); }
  [[nodiscard]] Bits values_hash() const noexcept { return hash_of(values_); }
  /// Of the addresses of all buffers and spans.
  [[nodiscard]] Bits memory_hash() const noexcept { return memory_hash_; }

 private:
  enum class Kind : unsigned char { kernel, copy, fill, host, section };
  static constexpr std::size_t shape_words = 3;

  struct KernelNote {
    CUfunction function;
    LaunchShape shape;
    const Parameter* parameters;
    std::size_t parameter_count;
  };

  struct Note {
    Note(Kind what, bool unseen, std::size_t value, std::size_t touch) noexcept
        : kind(what), opaque(unseen), first_value(value), first_touch(touch), kernel{} {}

    Kind kind;
    bool opaque;
    std::size_t first_value;
    std::size_t first_touch;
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

  Note& begin(Kind kind, const Footprint& footprint) {
    Note& note = notes_.emplace_back(kind, footprint.opaque, values_.size(), touches_.size());
    sequence_.push_back(static_cast<Bits>(kind));
    add_touches(footprint.uses);
    return note;
  }

  void add_touches(std::span<const Use> uses) {
    for (const Use& use : uses) {
      const Bits start = address_of(use.data);
      memory_hash_ = memory_hash_ * 31 + start;
      if (from_data_ && use.access != Access::keep) {
        touches_.push_back({start, start + use.bytes, use.access == Access::write});
      }
    }
  }

  /// A node may refer to the allocation behind an address, and addresses are reused.
  void add_operands(std::vector<Bits>& part, const Footprint& footprint) {
    sequence_.push_back(footprint.uses.size());
    for (const Use& use : footprint.uses) {
      sequence_.push_back(use.owner != nullptr ? static_cast<Bits>(use.owner->residence) : 0);
      part.push_back(use.owner != nullptr ? use.owner->serial : 0);
    }
  }

  void add_argument(const void* value, std::size_t bytes) {
    const auto* from = static_cast<const std::byte*>(value);
    for (Bits word = 0; bytes >= sizeof word; bytes -= sizeof word, from += sizeof word) {
      std::memcpy(&word, from, sizeof word);
      values_.push_back(word);
    }
    if (bytes == 0) return;
    Bits rest = 0;
    if (bytes == 4) {  // The usual case, without a call.
      std::memcpy(&rest, from, 4);
    } else {
      std::memcpy(&rest, from, bytes);
    }
    values_.push_back(rest);
  }

  [[nodiscard]] std::size_t end_of_values(std::size_t note) const noexcept {
    return note + 1 < size() ? notes_[note + 1].first_value : values_.size();
  }

  bool from_data_;
  std::vector<Note> notes_;
  std::vector<Bits> sequence_;
  std::vector<Bits> values_;
  std::vector<Touch> touches_;
  Bits memory_hash_ = 0;
};

}  // namespace culvert::detail
