#include "support/lifetimes.hpp"

#include <culvert/stream/attributes.hpp>

#include <limits>

using namespace testing;

namespace {

cudaStreamAttrValue raw_attribute(const cu::Stream& stream, cudaStreamAttrID which) {
  cudaStreamAttrValue value{};
  must(cu::check(cudaStreamGetAttribute(stream.native(), which, &value)));
  return value;
}

}  // namespace

TEST_CASE("a bad access-policy window is refused with its numbers", "[attributes]") {
  const int word = 0;
  const auto check = [](const cu::AccessPolicyWindow& window) {
    return cu::detail::check_window(window, 4096, {"test", cu::Location::current()});
  };
  constexpr auto invalid = cudaErrorInvalidValue;
  must(check({}));
  must(check({&word, 4096, 0}));
  must_fail(check({&word, 4097}), invalid, {"4097", "4096"});
  must_fail(check({&word, 4, 1.5F}), invalid, {"1.5"});
  must_fail(check({&word, 4, std::numeric_limits<float>::quiet_NaN()}), invalid, {"ratio"});
  must_fail(check({nullptr, 4}), invalid, {"null"});
  must_fail(check({.miss = cu::CachePolicy::persisting}), invalid, {"misses"});
}

TEST_CASE("an access-policy window reaches the stream, and can be removed", "[attributes][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto table = must(Ints::zeros(stream, 1 << 18));
  must(cu::set_access_policy(stream, cu::AccessPolicyWindow::over(table, 0.5F)));
  const auto raw = raw_attribute(stream, cudaStreamAttributeAccessPolicyWindow).accessPolicyWindow;
  CHECK(raw.num_bytes == table.size_bytes());
  CHECK(must(cu::access_policy(stream)) ==
        cu::AccessPolicyWindow{raw.base_ptr, raw.num_bytes, 0.5F});
  require_usable(stream);
  must(cu::set_access_policy(stream, {}));
  CHECK(must(cu::access_policy(stream)).bytes == 0);
}

TEST_CASE("each synchronization policy reaches the stream", "[attributes][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  using Policy = cu::SyncPolicy;
  CHECK(must(cu::sync_policy(stream)) == Policy::automatic);
  for (const auto& [policy, raw] : {std::pair{Policy::spin, cudaSyncPolicySpin},
                                    {Policy::yield, cudaSyncPolicyYield},
                                    {Policy::block, cudaSyncPolicyBlockingSync},
                                    {Policy::automatic, cudaSyncPolicyAuto}}) {
    must(cu::set_sync_policy(stream, policy));
    CHECK(must(cu::sync_policy(stream)) == policy);
    CHECK(raw_attribute(stream, cudaStreamAttributeSynchronizationPolicy).syncPolicy == raw);
  }
}

TEST_CASE("copied attributes leave the priority alone", "[attributes][gpu]") {
  require_gpu();
  const int highest = must(must(cu::Device::current()).priority_range()).highest;
  const auto source = must(cu::Stream::create({.priority = highest}));
  const auto stream = must(cu::Stream::create());
  const auto table = must(Ints::zeros(source, 1 << 18));
  must(cu::set_sync_policy(source, cu::SyncPolicy::yield));
  must(cu::set_access_policy(source, cu::AccessPolicyWindow::over(table)));
  must(stream.copy_attributes_from(source));
  CHECK(must(cu::sync_policy(stream)) == cu::SyncPolicy::yield);
  CHECK(must(cu::access_policy(stream)) == must(cu::access_policy(source)));
  CHECK(must(cu::StreamRef{stream.native()}.priority()) == 0);
}

TEST_CASE("attributes are refused in a capture, which survives", "[attributes][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  auto scope = must(cu::Capture::begin(stream));
  constexpr auto refused = cudaErrorStreamCaptureUnsupported;
  must_fail(cu::set_sync_policy(stream, cu::SyncPolicy::spin), refused);
  must_fail(cu::access_policy(stream), refused);
  must_fail(other.copy_attributes_from(stream), refused);
  must(cu::set_sync_policy(other, cu::SyncPolicy::spin));
  must(scope.end());
}
