#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/memory/managed.hpp>

using namespace testing;

namespace {

using Managed = cu::ManagedBuffer<int>;

int range_attribute(const Managed& buffer, cudaMemRangeAttribute which) {
  int value = 0;
  must(cu::check(
      cudaMemRangeGetAttribute(&value, sizeof value, which, buffer.data(), buffer.size_bytes())));
  return value;
}

}  // namespace

TEST_CASE("managed memory stays usable in each scope it is attached to", "[managed][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto values = must(Managed::zeros(length));
  must(cu::attach_memory(stream, values));
  must(add(stream, 1, values));
  must(cu::attach_memory(stream, values, cu::Attach::host));
  must(stream.synchronize(10s));
  for (int& value : values) value += 2;
  must(cu::attach_memory(stream, values, cu::Attach::global));
  must(add(stream, 4, values));
  CHECK(must(cu::to_vector(stream, values)) == all(7));
}

TEST_CASE("what cannot be attached, prefetched or advised is named", "[managed][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto values = must(Managed::zeros(1024));
  const auto device = must(Ints::zeros(stream, 4));
  constexpr auto invalid = cudaErrorInvalidValue;
  must_fail(cu::attach_memory(stream, must(values.subspan(0, 8))), invalid,
            {"whole", "32", "4096"});
  must_fail(cu::attach_memory(cu::StreamRef::legacy(), values), invalid, {"legacy"});
  must_fail(cu::attach_memory(stream, values, cu::Attach{}), invalid, {"not an Attach"});
  must_fail(cu::attach_memory(stream, device), invalid, {"not managed"});
  must_fail(cu::prefetch(stream, device), invalid, {"not managed"});
  must_fail(cu::advise(device, cu::Advice::read_mostly), invalid, {"not managed"});
  must_fail(cu::prefetch(stream, values, cu::Device{99}), cudaErrorInvalidDevice, {"99"});
  must_fail(cu::prefetch(stream, Managed{}), cudaErrorInvalidResourceHandle);
  const auto nothing = must(Managed::zeros(0));
  must(cu::attach_memory(stream, nothing));
  must(cu::prefetch(stream, nothing));
  must(cu::advise(nothing, cu::Advice::read_mostly));
}

TEST_CASE("prefetch sends managed memory to the device and back", "[managed][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto values = must(Managed::from(all(5)));
  must(cu::prefetch(stream, values));
  must(stream.synchronize(10s));
  CHECK(range_attribute(values, cudaMemRangeAttributeLastPrefetchLocation) ==
        must(stream.device()).native());
  must(cu::prefetch(stream, values, cu::MemoryLocation::host()));
  must(stream.synchronize(10s));
  CHECK(range_attribute(values, cudaMemRangeAttributeLastPrefetchLocation) == cudaCpuDeviceId);
  CHECK(values[length - 1] == 5);
}

TEST_CASE("each piece of advice is set and unset", "[managed][gpu]") {
  require_gpu();
  const auto values = must(Managed::zeros(1 << 14));
  const cu::Device device = must(values.device());
  using enum cu::Advice;
  must(cu::advise(values, read_mostly));
  CHECK(range_attribute(values, cudaMemRangeAttributeReadMostly) == 1);
  must(cu::advise(values, unset_read_mostly));
  CHECK(range_attribute(values, cudaMemRangeAttributeReadMostly) == 0);
  must(cu::advise(values, preferred_location, cu::MemoryLocation::host()));
  CHECK(range_attribute(values, cudaMemRangeAttributePreferredLocation) == cudaCpuDeviceId);
  must(cu::advise(values, unset_preferred_location));
  CHECK(range_attribute(values, cudaMemRangeAttributePreferredLocation) == cudaInvalidDeviceId);
  must(cu::advise(values, accessed_by, device));
  CHECK(range_attribute(values, cudaMemRangeAttributeAccessedBy) == device.native());
  must(cu::advise(values, unset_accessed_by));
  CHECK(range_attribute(values, cudaMemRangeAttributeAccessedBy) == cudaInvalidDeviceId);
}

TEST_CASE("a prefetch fails a capture, and advice does not", "[managed][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto values = must(Managed::zeros(length));
  must_fail(cu::capture(stream, [&] { static_cast<void>(cu::prefetch(stream, values)); }),
            cudaErrorStreamCaptureUnsupported, {"prefetch"});
  must(cu::capture(stream, [&] { return cu::advise(values, cu::Advice::read_mostly); }));
  require_usable(stream);
}

TEST_CASE("a queued prefetch keeps its buffer alive", "[managed][gpu][gate]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto resource = counting(cu::MemoryKind::managed);
  auto values = must(Managed::zeros(length, resource));
  Gate gate{stream};
  must(cu::prefetch(stream, values));
  values = {};
  must_fail(cu::collect(30ms), cudaErrorTimeout);
  gate.open();
  must(cu::collect());
  CHECK(resource->live == 0);
}
