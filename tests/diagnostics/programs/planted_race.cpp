// Two streams write one buffer, and nothing orders them. scripts/check-alarms runs this first, to
// see that a report would reach it.

#include <culvert/culvert.hpp>

namespace cu = culvert;

namespace {

cu::Result<void> run() {
  CULVERT_ASSIGN(const auto first, cu::Stream::create());
  CULVERT_ASSIGN(const auto second, cu::Stream::create());
  CULVERT_ASSIGN(auto values, cu::Buffer<int>::zeros(first, 64));
  CULVERT_TRY(second.wait(first));
  CULVERT_TRY(cu::fill(first, values, 1));
  CULVERT_TRY(cu::fill(second, values, 2));
  CULVERT_TRY(first.synchronize());
  return second.synchronize();
}

}  // namespace

int main() {
  const cu::Result<void> outcome = run();
  if (!outcome) cu::print_error(outcome.error());
  return outcome ? 0 : 1;
}
