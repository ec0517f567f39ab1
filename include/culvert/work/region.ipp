#pragma once

#include <culvert/work/region.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// `count` runs of `width` bytes that start `pitch` apart. None of these is zero, and `width` is at
/// most `pitch`.
struct Runs {
  struct Indices {
    [[nodiscard]] std::uint64_t size() const noexcept { return end - first; }
    std::uint64_t first;
    std::uint64_t end;
  };

  /// The runs that reach over `bytes` bytes. With no `pitch` that is one.
  static Runs over(std::uint64_t begin, std::uint64_t bytes, std::uint64_t pitch) noexcept {
    if (pitch == 0 || bytes <= pitch) return {begin, bytes, bytes, 1};
    return {begin, (bytes - 1) % pitch + 1, pitch, (bytes - 1) / pitch + 1};
  }

  [[nodiscard]] std::uint64_t start(std::uint64_t run) const noexcept {
    return begin + run * pitch;
  }
  [[nodiscard]] std::uint64_t end() const noexcept { return start(count - 1) + width; }

  /// The runs that have a byte from the start of `other` to its end.
  [[nodiscard]] Indices within(const Runs& other) const noexcept {
    if (other.end() <= begin || end() <= other.begin) return {0, 0};
    return {other.begin < begin + width ? 0 : (other.begin - begin - width) / pitch + 1,
            other.end() >= end() ? count : (other.end() - 1 - begin) / pitch + 1};
  }

  std::uint64_t begin;
  std::uint64_t width;
  std::uint64_t pitch;
  std::uint64_t count;
};

/// A region that is not empty, as its slices and the rows of the first.
struct Lattice {
  explicit Lattice(const Region& region) noexcept
      : slices(Runs::over(region.begin, region.end - region.begin, region.slice_pitch)),
        rows(Runs::over(region.begin, slices.width, region.pitch)) {
    if (rows.width == rows.pitch) rows = Runs::over(region.begin, slices.width, 0);
  }

  [[nodiscard]] bool is_range() const noexcept { return slices.count == 1 && rows.count == 1; }

  [[nodiscard]] Runs slice(std::uint64_t z) const noexcept {
    return {slices.start(z), rows.width, rows.pitch, rows.count};
  }

  /// The other way to cut it into runs: row `y` of every slice. One slice is left whole.
  [[nodiscard]] std::uint64_t layers() const noexcept { return slices.count == 1 ? 1 : rows.count; }
  [[nodiscard]] Runs layer(std::uint64_t y) const noexcept {
    return slices.count == 1 ? rows : Runs{rows.start(y), rows.width, slices.pitch, slices.count};
  }

  /// How many of its bytes lie below `address`.
  [[nodiscard]] std::uint64_t bytes_below(std::uint64_t address) const noexcept {
    if (address <= slices.begin) return 0;
    const auto least = [](std::uint64_t x, std::uint64_t y) { return x < y ? x : y; };
    const std::uint64_t offset = least(address, slices.end()) - slices.begin;
    const std::uint64_t in_slice = least(offset % slices.pitch, slices.width);
    return (offset / slices.pitch * rows.count + in_slice / rows.pitch) * rows.width +
           least(in_slice % rows.pitch, rows.width);
  }

  /// The address of its byte number `index`.
  [[nodiscard]] std::uint64_t address_of_byte(std::uint64_t index) const noexcept {
    const std::uint64_t row = index / rows.width;
    return slice(row / rows.count).start(row % rows.count) + index % rows.width;
  }

  Runs slices;
  Runs rows;
};

/// Whether `(start + i * step) % modulus < limit` for some `i` below `count`, which is not zero.
///
/// The terms rise until they wrap, so only the first and those just after a wrap can be the least.
/// Read backwards, the latter are such a sequence too, modulo `step`: this is Euclid's algorithm.
inline bool falls_below(std::uint64_t limit, std::uint64_t start, std::uint64_t step,
                        std::uint64_t count, std::uint64_t modulus) noexcept {
  for (start %= modulus; start >= limit;) {
    step %= modulus;
    const std::uint64_t last = start + (count - 1) * step;
    count = last / modulus;
    if (count == 0) return false;
    start = last % modulus % step;
    const std::uint64_t next_step = modulus;
    modulus = step;
    step = next_step;
  }
  return true;
}

inline bool runs_meet(const Runs& a, const Runs& b) noexcept {
  const Runs::Indices inside = a.within(b);
  if (inside.size() == 0) return false;
  if (a.width > b.pitch - b.width) return true;  // It fits in no gap.
  // A run meets `b` if its last byte is in a run of `b`, or less than its own width past one.
  const std::uint64_t last_byte = a.start(inside.first) + a.width - 1 - b.begin;
  return falls_below(a.width + b.width - 1, last_byte, a.pitch, inside.size(), b.pitch);
}

CULVERT_DETAIL_BODY bool rows_meet(const Region& a, const Region& b) noexcept {
  const Lattice early{a.begin <= b.begin ? a : b};
  const Lattice late{a.begin <= b.begin ? b : a};
  Runs::Indices slices = late.slices.within(early.slices);
  // With one slice pitch, every slice of `late` lies among those of `early` as its first does.
  const bool repeats = early.slices.pitch == late.slices.pitch;
  if (repeats) slices = {0, 1};
  const std::uint64_t steps = slices.size() + early.slices.within(late.slices).size();

  if (!repeats && !early.is_range() && !late.is_range() && early.layers() < steps / late.layers()) {
    for (std::uint64_t i = 0; i != early.layers(); ++i) {
      for (std::uint64_t j = 0; j != late.layers(); ++j) {
        if (runs_meet(early.layer(i), late.layer(j))) return true;
      }
    }
    return false;
  }
  for (std::uint64_t j = slices.first; j != slices.end; ++j) {
    const Runs slice = late.slice(j);
    const Runs::Indices around = early.slices.within(slice);
    for (std::uint64_t i = around.first; i != around.end; ++i) {
      if (runs_meet(early.slice(i), slice)) return true;
    }
  }
  return false;
}

CULVERT_DETAIL_BODY SharedBytes shared_bytes(const Region& a, const Region& b) noexcept {
  SharedBytes shared;
  if (a.empty() || b.empty()) return shared;
  const Lattice both[] = {Lattice{a}, Lattice{b}};
  const bool walks_b =
      both[1].slices.count * both[1].rows.count < both[0].slices.count * both[0].rows.count;
  const Lattice& walked = both[walks_b ? 1 : 0];
  const Lattice& other = both[walks_b ? 0 : 1];
  for (std::uint64_t z = 0; z != walked.slices.count; ++z) {
    const Runs rows = walked.slice(z);
    const Runs::Indices inside = rows.within(other.slices);
    for (std::uint64_t y = inside.first; y != inside.end; ++y) {
      const std::uint64_t from = other.bytes_below(rows.start(y));
      const std::uint64_t to = other.bytes_below(rows.start(y) + rows.width);
      if (from == to) continue;
      if (shared.bytes == 0) shared.first = other.address_of_byte(from);
      shared.last = other.address_of_byte(to - 1);
      shared.bytes += to - from;
    }
  }
  return shared;
}

CULVERT_DETAIL_BODY Region Region::box(const void* data, Access access, std::size_t width,
                                       std::size_t rows, std::size_t pitch, std::size_t slices,
                                       std::size_t slice_pitch) noexcept {
  const auto extent = [](std::size_t each, std::size_t count, std::size_t apart) {
    const bool fits = count == 1 || apart <= (SIZE_MAX - each) / (count - 1);
    return fits ? (count - 1) * apart + each : SIZE_MAX;
  };
  Use use{data, 0, access};
  if (width == 0 || rows == 0 || slices == 0) return of(use);
  use.bytes = extent(extent(width, rows, pitch), slices, slice_pitch);
  set_pitches(use, width, rows, pitch, slice_pitch);
  return of(use);
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
