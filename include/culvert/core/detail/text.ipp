#pragma once

#include <culvert/core/detail/text.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

CULVERT_DETAIL_BODY void Piece::append_to(std::string& message) const {
  char digits[32] = "";
  switch (size_) {
    case terminated: message += string_ != nullptr ? string_ : ""; return;
    case integer:
      std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(bits_));
      break;
    case natural: std::snprintf(digits, sizeof digits, "%llu", bits_); break;
    case real: std::snprintf(digits, sizeof digits, "%g", real_); break;
    case address: std::snprintf(digits, sizeof digits, "0x%llx", bits_); break;
    default: message.append(string_, size_); return;
  }
  message += digits;
}

CULVERT_DETAIL_BODY std::string text(Pieces pieces) {
  std::string joined;
  for (const Piece& piece : pieces) piece.append_to(joined);
  return joined;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
