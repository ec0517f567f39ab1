#pragma once

// The kernels that look at memory for the checks. They are PTX, so files without nvcc can use them.

#include <culvert/diagnostics/detail/watched_context.hpp>
#include <culvert/work/work.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

namespace monitoring {

/// Fills new memory, 16 bits at a time. It is a NaN of every width. As a double it signals, so
/// arithmetic changes it there too.
inline constexpr std::uint16_t poison = 0xFFF7;

/// `culvert_scan` takes a chunk of 16 KiB at a time, of which each thread reads four aligned
/// vectors of 16 bytes. It has a byte of `masks` for each, with a bit for each NaN that is not the
/// poison. After the work it needs a block for each chunk. Before the work it stores those. After
/// the work, the first scan to find a new NaN writes its lowest offset, inverted, and then its
/// `key` to `result`. `culvert_nans` is that key, that offset, and whether a NaN was ever there
/// before.
///
/// `culvert_probe`, with one block, sets `word` to 2 if a range holds only the poison, or else
/// to 1.
inline constexpr char scan_ptx[] = R"(
.version 7.0
.target sm_60
.address_size 64
.visible .global .align 8 .u64 culvert_nans[3];

.visible .entry culvert_scan(.param .align 8 .b8 given[104])
{
  .reg .pred %p, %skips, %after;
  .reg .b32 %bits, %old, %u, %v, %chunks, %turn;
  .reg .b64 %begin, %end, %masks, %sign, %low, %fraction, %state, %base, %at, %mask, %last;
  .reg .b64 %a, %b, %d, %x, %y, %offset, %key, %w<8>;
  ld.param.u64 %begin, [given];
  ld.param.u64 %end, [given+8];
  ld.param.u64 %masks, [given+16];
  ld.param.u64 %sign, [given+24];
  ld.param.u64 %fraction, [given+32];
  ld.param.u64 %x, [given+48];
  mov.u64 %state, culvert_nans;
  ld.global.u64 %y, [%state+16];
  setp.eq.u64 %after, %x, 2;
  setp.eq.u64 %skips, %x, 1;
  setp.eq.and.u64 %skips, %y, 0, %skips;
  not.b64 %low, %sign;
  and.b64 %base, %begin, 0xFFFFFFFFFFFFFFF0;
  sub.u64 %x, %end, %base;
  add.u64 %x, %x, 16383;
  shr.u64 %x, %x, 14;
  cvt.u32.u64 %chunks, %x;
  mov.u32 %turn, %ctaid.x;
chunk:
  setp.ge.u32 %p, %turn, %chunks;
  @%p bra done;
  // What the work wrote last is still in the cache.
  sub.u32 %u, %chunks, %turn;
  sub.u32 %u, %u, 1;
  selp.u32 %u, %u, %turn, %after;
  mov.u32 %v, %nctaid.x;
  add.u32 %turn, %turn, %v;
  mov.u32 %v, %tid.x;
  mad.wide.u32 %mask, %u, 1024, %masks;
  mad.wide.u32 %mask, %v, 4, %mask;
  @%skips bra clear;
  mad.wide.u32 %at, %u, 16384, %base;
  mad.wide.u32 %at, %v, 16, %at;
  sub.u64 %d, %end, %at;
  mov.u64 %w0, 0;
  mov.u64 %w1, 0;
  mov.u64 %w2, 0;
  mov.u64 %w3, 0;
  mov.u64 %w4, 0;
  mov.u64 %w5, 0;
  mov.u64 %w6, 0;
  mov.u64 %w7, 0;
  setp.ge.s64 %p, %d, 16;
  @%p ld.global.v2.u64 {%w0, %w1}, [%at+0];
  setp.ge.s64 %p, %d, 4112;
  @%p ld.global.v2.u64 {%w2, %w3}, [%at+4096];
  setp.ge.s64 %p, %d, 8208;
  @%p ld.global.v2.u64 {%w4, %w5}, [%at+8192];
  setp.ge.s64 %p, %d, 12304;
  @%p ld.global.v2.u64 {%w6, %w7}, [%at+12288];

  // Adding a full fraction carries into the sign of a NaN.
  and.b64 %w0, %w0, %low;
  add.u64 %w0, %w0, %fraction;
  and.b64 %w1, %w1, %low;
  add.u64 %w1, %w1, %fraction;
  or.b64 %w0, %w0, %w1;
  and.b64 %w2, %w2, %low;
  add.u64 %w2, %w2, %fraction;
  or.b64 %w0, %w0, %w2;
  and.b64 %w3, %w3, %low;
  add.u64 %w3, %w3, %fraction;
  or.b64 %w0, %w0, %w3;
  and.b64 %w4, %w4, %low;
  add.u64 %w4, %w4, %fraction;
  or.b64 %w0, %w0, %w4;
  and.b64 %w5, %w5, %low;
  add.u64 %w5, %w5, %fraction;
  or.b64 %w0, %w0, %w5;
  and.b64 %w6, %w6, %low;
  add.u64 %w6, %w6, %fraction;
  or.b64 %w0, %w0, %w6;
  and.b64 %w7, %w7, %low;
  add.u64 %w7, %w7, %fraction;
  or.b64 %w0, %w0, %w7;
  and.b64 %w0, %w0, %sign;
  setp.ne.u64 %p, %w0, 0;
  // Or the range ends inside one of the four.
  and.b64 %d, %d, 0xFFFFFFFFFFFFCFFF;
  sub.u64 %d, %d, 1;
  setp.lt.or.u64 %p, %d, 15, %p;
  @%p bra look;
  @%after bra chunk;
clear:
  mov.u32 %bits, 0;
  st.global.u32 [%mask], %bits;
  bra chunk;
look:
  add.u64 %last, %mask, 3;
  sub.u64 %mask, %mask, 1;
  sub.u64 %at, %at, 4096;
next:
  add.u64 %mask, %mask, 1;
  add.u64 %at, %at, 4096;
  setp.gt.u64 %p, %mask, %last;
  setp.ge.or.u64 %p, %at, %end, %p;
  @%p bra chunk;
  mov.u64 %a, 0;
  mov.u64 %b, 0;
  sub.u64 %d, %end, %at;
  setp.ge.u64 %p, %d, 16;
  @%p ld.global.v2.u64 {%a, %b}, [%at];
  @%p bra loaded;
  and.b64 %d, %d, 14;
tail:
  setp.eq.u64 %p, %d, 0;
  @%p bra loaded;
  sub.u64 %d, %d, 2;
  add.u64 %x, %at, %d;
  ld.global.u16 %u, [%x];
  shl.b64 %b, %b, 16;
  shr.u64 %y, %a, 48;
  or.b64 %b, %b, %y;
  shl.b64 %a, %a, 16;
  cvt.u64.u32 %y, %u;
  or.b64 %a, %a, %y;
  bra tail;
loaded:
  and.b64 %x, %a, %low;
  add.u64 %x, %x, %fraction;
  xor.b64 %d, %a, 0xFFF7FFF7FFF7FFF7;
  and.b64 %y, %d, %low;
  add.u64 %y, %y, %low;
  or.b64 %y, %y, %d;
  and.b64 %x, %x, %y;
  and.b64 %a, %x, %sign;
  and.b64 %x, %b, %low;
  add.u64 %x, %x, %fraction;
  xor.b64 %d, %b, 0xFFF7FFF7FFF7FFF7;
  and.b64 %y, %d, %low;
  add.u64 %y, %y, %low;
  or.b64 %y, %y, %d;
  and.b64 %x, %x, %y;
  and.b64 %b, %x, %sign;

  // Bit n is for the element that ends with the nth 16 bits.
  shr.u64 %a, %a, 15;
  shr.u64 %b, %b, 11;
  or.b64 %x, %a, %b;
  shr.u64 %y, %x, 30;
  or.b64 %x, %x, %y;
  cvt.u32.u64 %bits, %x;
  shr.u32 %u, %bits, 15;
  or.b32 %bits, %bits, %u;
  and.b32 %bits, %bits, 255;
  @%after bra judge;
keep:
  st.global.u8 [%mask], %bits;
  setp.ne.u32 %p, %bits, 0;
  mov.u64 %x, 1;
  @%p st.global.u64 [%state+16], %x;
  bra next;
judge:
  setp.eq.u32 %p, %bits, 0;
  @%p bra next;
  ld.global.u8 %old, [%mask];
  not.b32 %old, %old;
  and.b32 %bits, %bits, %old;
bit:
  setp.eq.u32 %p, %bits, 0;
  @%p bra next;
  brev.b32 %u, %bits;
  clz.b32 %u, %u;
  sub.u32 %v, %bits, 1;
  and.b32 %bits, %bits, %v;
  mad.wide.u32 %offset, %u, 2, %at;
  ld.param.u64 %x, [given+40];
  add.u64 %offset, %offset, 2;
  sub.u64 %offset, %offset, %x;
  sub.u64 %offset, %offset, %begin;
  sub.u64 %x, %end, %begin;
  setp.ge.u64 %p, %offset, %x;
  @%p bra bit;
  ld.param.u64 %y, [given+72];
  rem.u64 %x, %offset, %y;
  ld.param.u64 %y, [given+80];
  setp.ge.u64 %p, %x, %y;
  @%p bra bit;
  ld.param.u64 %y, [given+88];
  rem.u64 %x, %x, %y;
  ld.param.u64 %y, [given+96];
  setp.ge.u64 %p, %x, %y;
  @%p bra bit;

  ld.param.u64 %key, [given+56];
  atom.global.cas.b64 %x, [%state], 0, %key;
  setp.ne.u64 %p, %x, 0;
  setp.ne.and.u64 %p, %x, %key, %p;
  @%p bra done;
  not.b64 %offset, %offset;
  atom.global.max.u64 %x, [%state+8], %offset;
  setp.ge.u64 %p, %x, %offset;
  @%p bra done;
  ld.param.u64 %at, [given+64];
publish:
  ld.volatile.global.u64 %x, [%state+8];
  st.volatile.global.u64 [%at+8], %x;
  membar.sys;
  ld.volatile.global.u64 %y, [%state+8];
  setp.ne.u64 %p, %x, %y;
  @%p bra publish;
  st.volatile.global.u64 [%at], %key;
done:
  ret;
}

.visible .entry culvert_probe(.param .u64 first, .param .u64 last, .param .u64 word)
{
  .reg .pred %p, %leads;
  .reg .b32 %t, %n, %v;
  .reg .b64 %at, %end;
  .shared .align 4 .u32 is_written;
  mov.u32 %t, %tid.x;
  mov.u32 %n, %ntid.x;
  setp.eq.u32 %leads, %t, 0;
  @%leads st.volatile.shared.u32 [is_written], %t;
  barrier.sync 0;
  ld.param.u64 %at, [first];
  ld.param.u64 %end, [last];
  mad.wide.u32 %at, %t, 2, %at;
next:
  ld.volatile.shared.u32 %v, [is_written];
  setp.ne.u32 %p, %v, 0;
  setp.ge.or.u64 %p, %at, %end, %p;
  @%p bra done;
  ld.global.u16 %v, [%at];
  mad.wide.u32 %at, %n, 2, %at;
  setp.eq.u32 %p, %v, 0xFFF7;
  @%p bra next;
  mov.u32 %v, 1;
  st.volatile.shared.u32 [is_written], %v;
done:
  barrier.sync 0;
  ld.volatile.shared.u32 %v, [is_written];
  sub.u32 %v, 2, %v;
  ld.param.u64 %at, [word];
  @%leads st.volatile.global.u32 [%at], %v;
  ret;
}
)";

/// The parameter of `culvert_scan`.
struct ScanArguments {
  enum class Stage : std::uint64_t {
    before,
    before_again,  ///< Nothing has written the range since a scan, so it need be read only if a NaN
                   ///< was ever there.
    after,
  };

  std::uint64_t begin, end, masks;
  std::uint64_t signs, fractions;  ///< Those bits of all the elements in a word.
  std::uint64_t element_bytes;
  Stage stage;
  std::uint64_t key, result;
  std::uint64_t slice_pitch, slice_bytes, pitch, row_bytes;
};
static_assert(sizeof(ScanArguments) == 104);

/// Those kernels in one context and its partitions, where they stay loaded.
struct ScanKernels {
  static constexpr char part[] = "ScanKernels";

  /// The first call waits for running kernels. Both are null if they could not be loaded.
  static const ScanKernels& of(WatchedContext& home) {
    auto& own = home.context.parts.get<ScanKernels>();
    if (own.is_loaded.load(std::memory_order_acquire)) return own;
    const std::scoped_lock lock{own.mutex};
    if (own.is_loaded) return own;
    CUmodule loaded = home.load(scan_ptx);
    own.scan = home.kernel_of(loaded, "culvert_scan");
    own.probe = home.kernel_of(loaded, "culvert_probe");
    std::size_t bytes = 0;
    const auto find_state = [&] {
      return driver().ModuleGetGlobal(&own.state, &bytes, loaded, "culvert_nans");
    };
    if (own.scan != nullptr && run_in(home.context, find_state) != CUDA_SUCCESS) own.scan = nullptr;
    own.is_loaded.store(true, std::memory_order_release);
    return own;
  }

  static CUresult launch(CUfunction kernel, unsigned blocks, void** arguments,
                         CUstream stream) noexcept {
    return issue(
        KernelWork{kernel, {{blocks, 1, 1}, {threads, 1, 1}, 0, {}, 0, 0}, {}, arguments, nullptr},
        stream);
  }

  static constexpr unsigned threads = 256;

  CUfunction scan = nullptr;
  CUfunction probe = nullptr;
  CUdeviceptr state = 0;
  std::mutex mutex;
  std::atomic<bool> is_loaded{false};
};

/// Such as `argument 2 ("loss")`.
inline std::string describe_argument(unsigned position, const std::string& name) {
  const std::string place = position != 0 ? text({"argument ", position}) : "an argument";
  return name.empty() ? place : text({place, " (\"", name, "\")"});
}

}  // namespace monitoring

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
