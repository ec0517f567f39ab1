#pragma once

#include <string>
#include <string_view>

// The C++ runtime's demangler reads every name and costs almost nothing to compile. MSVC has none
// for the Itanium names that device code uses on every platform.
#if __has_include(<cxxabi.h>)
#include <cxxabi.h>

#include <cstdlib>
#else
#include <culvert/kernel/detail/kernel_name.hpp>
#endif

namespace culvert::detail {

/// A kernel's symbol as its author would write it, such as `blur(float*, int)`.
/// Anything that is not a mangled name comes back unchanged.
inline std::string demangle(std::string_view symbol) {
  std::string text(symbol);
  if (!symbol.starts_with("_Z"))
    return text;  // or a kernel called `f` would be read as the type `float`
#if __has_include(<cxxabi.h>)
  char* const readable = abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr);
  if (readable == nullptr) return text;
  constexpr std::string_view result_type = "void ";  // spelled out for templates only
  text = readable + (std::string_view(readable).starts_with(result_type) ? result_type.size() : 0);
  std::free(readable);  // NOLINT(*-no-malloc, *-owning-memory)
  return text;
#else
  const KernelName name = read_kernel_name(symbol);
  return name.complete ? name.signature() : text;
#endif
}

}  // namespace culvert::detail
