// Each namespace is defined in files that are compiled in a way of their own.
#pragma once

#include <culvert/culvert.hpp>

#include <string>
#include <vector>

namespace cu = culvert;

namespace cxx23 {
/// Adds one, by way of `std::expected`.
cu::Result<int> increment(cu::Result<int> number);
/// Makes a buffer, and passes it through `std::expected`.
cu::Result<cu::Buffer<int>> upload(const cu::Stream& stream, const std::vector<int>& values);
}  // namespace cxx23

namespace no_exceptions {
int value_of(const cu::Result<int>& number);
std::error_code code_of(const cu::Error& error);
cu::Result<void> launch_host(const cu::Stream& stream, void (*function)());
cu::Result<cu::Buffer<int>> upload(const cu::Stream& stream, const std::vector<int>& values);
}  // namespace no_exceptions

namespace per_thread {
/// What the null stream is taken for.
cudaStream_t null_as_reference();
std::string null_as_target();
/// Adds one to each value, on the null stream.
cu::Result<void> increment(cu::Buffer<int>& values);
}  // namespace per_thread

namespace separable {
/// Launches a kernel that calls a device function of another file.
cu::Result<void> square(const cu::Stream& stream, cu::Buffer<int>& values);
}  // namespace separable
