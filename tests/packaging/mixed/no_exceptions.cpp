#include "units.hpp"

#if defined(__cpp_exceptions) || defined(__cpp_rtti)
#error "This file is to be compiled without exceptions and RTTI"
#endif

namespace no_exceptions {

int value_of(const cu::Result<int>& number) { return number.value(); }

std::error_code code_of(const cu::Error& error) { return error; }

cu::Result<void> launch_host(const cu::Stream& stream, void (*function)()) {
  return cu::launch_host(stream, function);
}

cu::Result<cu::Buffer<int>> upload(const cu::Stream& stream, const std::vector<int>& values) {
  return cu::Buffer<int>::from(stream, values);
}

}  // namespace no_exceptions
