#pragma once

// What has been done to one buffer, and may still race.

#include <culvert/diagnostics/detail/site.hpp>
#include <culvert/diagnostics/detail/vector_clock.hpp>
#include <culvert/work/region.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

/// The first place in a sorted list whose `begin()` is at least `address`.
template <class T>
std::size_t first_from(const List<T>& sorted, std::uint64_t address) noexcept {
  std::size_t low = 0;
  for (std::size_t high = sorted.size(); low != high;) {
    const std::size_t middle = (low + high) / 2;
    if (sorted[middle].begin() < address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// The reads, or the writes, of one site on one stream. A repeated access replaces the earlier one:
/// whatever races with that races with it too.
struct SiteAccesses final : Attachment {
  static constexpr std::size_t most = 16384;

  struct Visit {
    [[nodiscard]] std::uint64_t begin() const noexcept { return region.begin; }
    Region region;
    std::uint64_t tick;
  };

  SiteAccesses(Source& by, const Site& at, bool writing) : source(&by), site(at), writes(writing) {
    ++by.by_site;
  }
  ~SiteAccesses() override { --source->by_site; }

  void add(const Region& region, std::uint64_t tick) {
    newest = tick;
    if (longest < region.end - region.begin) longest = region.end - region.begin;
    std::size_t at = first_from(visits, region.begin);
    for (; at != visits.size() && visits[at].region.begin == region.begin; ++at) {
      if (visits[at].region != region) continue;
      visits[at].tick = tick;
      return;
    }
    visits.insert(at, {region, tick});
    if (visits.size() < most) return;
    std::uint64_t oldest = tick;
    for (const Visit& visit : visits) oldest = visit.tick < oldest ? visit.tick : oldest;
    const std::uint64_t middle = oldest + (tick - oldest) / 2;
    visits.erase_if([middle](const Visit& visit) { return visit.tick <= middle; });
  }

  /// An access later than `known` that overlaps `region`, or null.
  [[nodiscard]] const Region* clash(const Region& region, std::uint64_t known) const noexcept {
    std::size_t at = first_from(visits, region.begin > longest ? region.begin - longest : 0);
    for (; at != visits.size() && visits[at].region.begin < region.end; ++at) {
      if (visits[at].tick > known && overlaps(region, visits[at].region)) return &visits[at].region;
    }
    return nullptr;
  }

  const Ref<Source> source;
  const Site& site;
  const bool writes;
  std::uint64_t newest = 0;
  std::uint64_t longest = 0;
  List<Visit> visits;  ///< By address.
};

/// A word that value operations or a flag's calls have used.
struct Word {
  static constexpr std::size_t most_stores = 256;

  struct Store {
    std::uint64_t value;
    VectorClock known;
  };

  [[nodiscard]] std::uint64_t begin() const noexcept { return address; }

  VectorClock& store(std::uint64_t value) {
    if (stores.size() == most_stores) stores.erase_at(0);
    return stores.push_back({value, {}}).known;
  }

  std::uint64_t address = 0;
  List<Store> stores{};   ///< Since work last gave it a value that is not known.
  VectorClock unknown{};  ///< What all such work knew.
  bool has_unknown = false;
};

struct MemoryLog : Note {
  /// The end of an `Enqueue` that admitted the buffer.
  struct Scope {
    Ref<ClockSnapshot> end;
    Ref<Source> source;
    bool writes;
  };

  bool is_spent() override {
    for (const Ref<SiteAccesses>& accesses : by_site) {
      if (accesses->newest > accesses->source->done) return false;
    }
    return words.empty();
  }

  CULVERT_DETAIL_OUT_OF_LINE Word& word_at(std::uint64_t address) {
    const std::size_t at = first_from(words, address);
    if (at == words.size() || words[at].address != address) words.insert(at, {address});
    return words[at];
  }

  /// Such as "the 400-byte buffer made at filter.cu:12".
  [[nodiscard]] std::string describe() const {
    return text({"the ", bytes, "-byte buffer made at ", made->file, ":", made->line});
  }

  const Site* made = nullptr;  ///< Null if its creation was not seen. Then these two are zero:
  std::uint64_t begin = 0;
  std::uint64_t bytes = 0;

  List<Ref<SiteAccesses>> by_site;
  List<Word> words;  ///< By address.
  List<Scope> scopes;
  Ref<ClockSnapshot> first_contents;
};

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
