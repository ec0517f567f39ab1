#pragma once

// What the monitor knows about a buffer, and the guard bytes around it.

#include <culvert/diagnostics/detail/watched_stream.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
namespace monitoring {

/// The bytes in the buffers of one kind of memory.
struct Usage {
  void change(std::uint64_t by) { file.count_memory(kind, bytes, by); }

  TraceFile& file;
  const char* kind;
  std::atomic<std::uint64_t> bytes{0};
};

struct BufferNote final : MemoryLog {
  /// Textures need a buffer to start at a multiple of this.
  static constexpr std::size_t guard = 512;
  static constexpr unsigned char pattern = 0xA5;
  static constexpr std::size_t most_suspects = 8;

  ~BufferNote() override {
    if (usage != nullptr) usage->change(0 - bytes);
  }

  CUresult fill_guards(CUstream stream) const noexcept {
    const CUresult status = driver().MemsetD8Async(begin - guard, pattern, guard, stream);
    return status == CUDA_SUCCESS ? driver().MemsetD8Async(begin + bytes, pattern, guard, stream)
                                  : status;
  }

  /// Where the guards were written to, in words, or else nothing. Mends them.
  [[nodiscard]] std::string read_guards() const {
    CUdeviceptr unused = 0;
    unsigned char*& copy = guarded_in->guards_read;
    if (!guarded_in->context.is_alive()) return {};
    if (copy == nullptr) copy = static_cast<unsigned char*>(guarded_in->pin_page(unused));
    const RelaxedScope relaxed;
    ContextScope scope;
    CUstream idle = nullptr;
    if (copy == nullptr || scope.enter(guarded_in->context.handle) != CUDA_SUCCESS ||
        get_private_stream(guarded_in->context, idle) != CUDA_SUCCESS ||
        driver().MemcpyDtoHAsync(copy, begin - guard, guard, idle) != CUDA_SUCCESS ||
        driver().MemcpyDtoHAsync(copy + guard, begin + bytes, guard, idle) != CUDA_SUCCESS ||
        driver().StreamSynchronize(idle) != CUDA_SUCCESS) {
      return {};
    }
    std::string all;
    for (const bool is_after : {false, true}) {
      const unsigned char* const side = copy + (is_after ? guard : 0);
      std::int64_t first = 0;
      auto last = static_cast<std::int64_t>(guard) - 1;
      while (first <= last && side[first] == pattern) ++first;
      while (first <= last && side[last] == pattern) --last;
      if (first > last) continue;
      const auto offset = static_cast<std::int64_t>(is_after ? bytes : 0 - guard);
      all += text({all.empty() ? "" : " and ", is_after ? "past the end" : "before the start",
                   " (bytes ", offset + first, " to ", offset + last, ")"});
    }
    if (!all.empty() && fill_guards(idle) == CUDA_SUCCESS) driver().StreamSynchronize(idle);
    return all;
  }

  void suspect(const Site& site) {
    suspects.erase(&site);
    if (suspects.size() == most_suspects) {
      suspects.erase_at(0);
      has_more_suspects = true;
    }
    suspects.push_back(&site);
  }

  [[nodiscard]] CULVERT_DETAIL_COLD Error accuse(const std::string& damage) const {
    std::string cause = text({"something wrote ", damage, " of ", describe()});
    if (suspects.empty()) cause += "; no launch that Culvert saw was given it since its last check";
    for (const Site* site : suspects) cause += text({"\n    it could be ", site->describe()});
    if (has_more_suspects) cause += "\n    or an earlier launch";
    return {cudaErrorIllegalState, "the bounds check", cause, made->location()};
  }

  Usage* usage = nullptr;  ///< Where `bytes` are counted.
  WatchedContext* guarded_in =
      nullptr;  ///< Null without guards, and once the memory has gone back.

  /// What was given it for writing since the guards were last read, the latest last.
  List<const Site*> suspects;
  bool has_more_suspects = false;
  Ref<WatchedStream> last_stream;  ///< Set while it is among those to check.
  std::uint32_t last_number = 0;
};

}  // namespace monitoring
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
