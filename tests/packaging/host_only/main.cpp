#include <cstdio>

#include "add_step_image.hpp"
#include "every_layer.hpp"

int main() {
  if (const auto devices = culvert::Device::count(); !devices) {
    std::printf("This program needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }

  const auto sums = add_steps(add_step_image(), {0, 100});
  if (!sums) {
    std::printf("%s\n", sums.error().message().c_str());
    return 1;
  }
  const bool right = *sums == std::vector{steps * STEP, 100 + steps * STEP};
  std::printf("The embedded kernel's answer is %s\n", right ? "right" : "WRONG");
  return right ? 0 : 1;
}
