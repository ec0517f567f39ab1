// error: a pure callable must capture nothing
#include <culvert/kernel/enqueue.hpp>

namespace cu = culvert;

void use(float factor);

cu::Result<void> run(const cu::Target& target, float factor) {
  return cu::enqueue(target, cu::pure([&](cudaStream_t) { use(factor); }));  // refused
}
