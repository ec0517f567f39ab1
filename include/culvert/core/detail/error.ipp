#pragma once

#include <culvert/core/error.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

struct ErrorCategory final : std::error_category {
  static constexpr char part[] = "ErrorCategory";
  [[nodiscard]] const char* name() const noexcept override { return "cuda"; }
  [[nodiscard]] std::string message(int code) const override {
    return cudaGetErrorString(static_cast<cudaError_t>(code));
  }
  [[nodiscard]] std::error_condition default_error_condition(int code) const noexcept override {
    switch (code) {
      case cudaErrorInvalidValue: return std::errc::invalid_argument;
      case cudaErrorMemoryAllocation: return std::errc::not_enough_memory;
      case cudaErrorTimeout: return std::errc::timed_out;
      case cudaErrorFileNotFound: return std::errc::no_such_file_or_directory;
      default: return {code, *this};
    }
  }
};

}  // namespace detail

CULVERT_DETAIL_BODY const std::error_category& error_category() {
  return detail::process_part<detail::ErrorCategory>();
}

CULVERT_DETAIL_BODY Error::Error(cudaError_t code, std::string operation, std::string cause,
                                 Location where)
    : data_(new Data{code, std::move(operation),
                     cause.empty() ? cudaGetErrorString(code) : std::move(cause), where.file_name(),
                     where.line()}) {}

CULVERT_DETAIL_BODY Error::Error(const Error& other) noexcept : data_(other.data_) {
  ++data_->holders;
}

CULVERT_DETAIL_BODY Error& Error::operator=(Error other) noexcept {
  std::swap(data_, other.data_);
  return *this;
}

CULVERT_DETAIL_BODY std::string Error::message() const {
  return detail::text({operation(), " failed: ", cause(), "\n  [", cudaGetErrorName(code()),
                       "] at ", to_string(location())});
}

CULVERT_DETAIL_BODY bool operator==(const Error& a, const Error& b) noexcept {
  return a.code() == b.code();
}

CULVERT_DETAIL_BODY bool operator==(const Error& a, cudaError_t b) noexcept {
  return a.code() == b;
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Error& error) { return error.message(); }

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
