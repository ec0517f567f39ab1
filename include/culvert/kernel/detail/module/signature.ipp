#pragma once

#include <culvert/kernel/detail/module/signature.hpp>
#include <culvert/kernel/detail/name/demangle.hpp>
#include <culvert/kernel/detail/name/kernel_name.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY List<NamedType> parameter_types(std::string_view symbol, std::size_t count) {
  KernelName name = read_kernel_name(symbol);
  const bool consistent =
      name.complete ? name.parameters.size() == count : name.parameters.size() <= count;
  return consistent ? std::move(name.parameters) : List<NamedType>{};
}

CULVERT_DETAIL_BODY Result<void> check_count(std::size_t given, std::size_t wanted, Given role,
                                             const Call& call) {
  if (given == wanted) return {};
  return call.invalid(
      {"the kernel has ", wanted, wanted == 1 ? " parameter" : " parameters",
       role == Given::signature ? ", but the signature has " : ", but it was given ", given});
}

CULVERT_DETAIL_COLD inline Error explain_mismatch(std::size_t index, const GivenType& given,
                                                  std::size_t size, const List<NamedType>& types,
                                                  Given role, const Call& call) {
  const std::string wanted =
      index < types.size() ? text({"`", types[index].text, "` of "}) : "one of ";
  return call.invalid({role == Given::signature ? "the signature's parameter " : "argument ",
                       index + 1, " is `", without_release(given.name), "` of ", given.size,
                       " bytes, but the kernel takes ", wanted, size, " bytes"});
}

CULVERT_DETAIL_BODY Result<void> check_types(std::span<const GivenType> given,
                                             std::span<const Parameter> parameters,
                                             const List<NamedType>& types, Given role,
                                             const Call& call) {
  CULVERT_DETAIL_TRY(check_count(given.size(), parameters.size(), role, call));
  for (std::size_t i = 0; i < given.size(); ++i) {
    std::size_t size = given[i].size;
    TypeShape shape = given[i].shape;
    if (role == Given::arguments && shape.access == TypeShape::Access::span &&
        parameters[i].size == sizeof(void*)) {
      size = sizeof(void*);
      shape.access = TypeShape::Access::pointer;
    }
    if (size != parameters[i].size || (i < types.size() && !fits(shape, types[i].shape))) {
      return explain_mismatch(i, given[i], parameters[i].size, types, role, call);
    }
  }
  return {};
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
