// Built with CULVERT_COMPILED in each dialect of libstdc++. DIALECT names the one at hand.

#include "dialect.hpp"

#include <culvert/kernel/detail/name/demangle.hpp>
#include <culvert/kernel/module_registry.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/stream/stream.hpp>

#include <string>
#include <typeinfo>
#include <vector>

#if !defined(CULVERT_COMPILED)
#error "This file is to be compiled with CULVERT_COMPILED"
#endif

namespace cu = culvert;

namespace {

const char* work_on_host() {
  const cu::ModuleRegistry registry;
  std::vector<std::string> names = registry.names();
  names.emplace_back("filters");
  if (names.end() - names.begin() != 1) return "an empty registry has names";

  const auto found = registry.find(names[0]);
  if (found || found.error().message().find("filters") == std::string::npos)
    return "an error does not name the missing module";

  const std::string symbol = std::string{"_Z1f"} + typeid(cu::Stream).name();
  if (cu::detail::demangle(symbol) != "f(culvert::Stream)")
    return "a kernel's name shows the inline namespace";
  return nullptr;
}

int work_on_gpu() {
  const auto stream = cu::Stream::create().value();
  const auto values = cu::Buffer<int>::from(stream, std::vector{1, 2, 3}).value();
  return cu::to_vector(stream, values).value().back();
}

}  // namespace

const Dialect DIALECT{work_on_host, work_on_gpu};  // NOLINT(readability-identifier-naming)
