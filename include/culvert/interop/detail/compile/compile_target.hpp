#pragma once

// What NVRTC and nvJitLink have in common: flags, and the choice of a target.

#include <culvert/core/device.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

inline bool has_flag(const std::vector<std::string>& flags, std::string_view short_form,
                     std::string_view long_form) noexcept {
  bool found = false;
  for (const std::string& flag : flags)
    found = found || flag.starts_with(short_form) || flag.starts_with(long_form);
  return found;
}

/// `architecture` as a number, 90 for 9.0, or if it is not given that of `device`.
inline Result<int> wanted_target(VersionNumber architecture, DeviceChoice device,
                                 const Call& call) {
  if (architecture.major == 0) {
    CULVERT_DETAIL_ASSIGN(const Context* const context, detail::chosen_context(device, call));
    CULVERT_DETAIL_ASSIGN(architecture, Device{context->device}.compute_capability(call.where));
  }
  if (architecture.major < 0 || architecture.major > 999 || architecture.minor < 0 ||
      architecture.minor > 9)
    return call.invalid({to_string(architecture), " is no compute capability"});
  return 10 * architecture.major + architecture.minor;
}

struct CompileTarget {
  int number;
  bool is_virtual;  ///< The result is PTX, which the driver compiles.
};

/// The best of the `known` targets, in rising order, whose code runs on `wanted`. A cubin for x.0
/// runs on every x.y. Others of that generation may be for Tegra, and run only there.
inline Result<CompileTarget> choose_target(int wanted, const std::vector<int>& known,
                                           const Call& call) {
  int below = 0;
  bool knows_generation = false;
  for (const int target : known) {
    if (target == wanted) return CompileTarget{wanted, false};
    knows_generation = knows_generation || target == wanted / 10 * 10;
    if (target < wanted) below = target;
  }
  if (knows_generation) return CompileTarget{wanted / 10 * 10, false};
  if (below != 0) return CompileTarget{below, true};
  const int oldest = known.empty() ? 0 : known.front();
  return call.fail(
      cudaErrorNotSupported,
      {"this NVRTC compiles for compute capability ", oldest / 10, ".", oldest % 10,
       " and later, but not for ", wanted / 10, ".", wanted % 10, ": use an older one"});
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
