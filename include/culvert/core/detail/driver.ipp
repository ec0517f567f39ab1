#pragma once

#include <culvert/core/detail/driver.hpp>

#include <cstring>

#if defined(__linux__)
#include <pthread.h>
#endif

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// Stands in for any function that the installed driver lacks. Callers clean up their arguments on
/// all of CUDA's hosts.
inline CUresult CUDAAPI missing_function() noexcept {
  return static_cast<CUresult>(cudaErrorCallRequiresNewerDriver);
}

/// The driver logs a cause, if it has one, and then "Returning <status> ...". Each is a line that
/// starts with fields in brackets, of which the second is the thread.
CULVERT_DETAIL_LOCAL inline void read_driver_log(int status, char* cause,
                                                 std::size_t size) noexcept {
  if (!driver_is_loaded()) return;
  static constinit std::atomic<unsigned> unread{0};
  // The whole log fits. Where the driver has to cut it short, it writes past the buffer.
  constexpr std::size_t most = 25600;
  std::string buffer(2 * most, '\0');
  std::size_t length = most;
  unsigned position = unread;
  if (driver().LogsDumpToMemory(&position, buffer.data(), &length, 0) != CUDA_SUCCESS) return;
  unread = position;
  std::string_view rest{buffer.data(), length < most ? length : most};
  std::string_view threads[2];
  std::string_view messages[2];  // The last one first.
  for (std::size_t i = 0; i != 2; ++i) {
    rest = rest.substr(0, rest.find_last_not_of('\n') + 1);
    const std::string_view line = rest.substr(rest.rfind('\n') + 1);
    rest.remove_suffix(line.size());
    const std::size_t end = line.find("] ");
    if (end == std::string_view::npos) return;
    threads[i] = line.substr(line.find(']'), end - line.find(']'));
    threads[i] = threads[i].substr(0, threads[i].find(']', 1));
    messages[i] = line.substr(end + 2);
  }
  char returning[32];
  std::snprintf(returning, sizeof returning, "Returning %d ", status);
  bool is_own = threads[0] == threads[1];
#if defined(__linux__)
  is_own = is_own && threads[0] == text({"][", static_cast<unsigned long long>(pthread_self())});
#endif
  // Reading a kernel's parameters always ends in a failure.
  if (is_own && messages[0].starts_with(returning) && !messages[0].ends_with("GetParamInfo") &&
      !messages[1].starts_with("Returning ")) {
    cause[messages[1].copy(cause, size - 1)] = '\0';
  }
}

/// Culvert needs every function of the table up to this version, and does without the later ones.
inline constexpr unsigned oldest_driver = 12040;

CULVERT_DETAIL_LOCAL inline Result<void> load_driver_once(const Call& call) {
  struct Entry {
    const char* name;
    unsigned version;
  };
#define CULVERT_DETAIL_ENTRY(name, version) {"cu" #name, version},
  static constexpr Entry entries[] = {CULVERT_DETAIL_DRIVER_FUNCTIONS(CULVERT_DETAIL_ENTRY)};
#undef CULVERT_DETAIL_ENTRY
  void* addresses[std::size(entries)]{};
  for (std::size_t i = 0; i < std::size(entries); ++i) {
    const cudaError_t status = cudaGetDriverEntryPointByVersion(
        entries[i].name, &addresses[i], entries[i].version, cudaEnableLegacyStream, nullptr);
    // Asking for a version above the driver's is an error, where other gaps give null.
    if (!culvert::check(status) && (i == 0 || status != cudaErrorInvalidValue)) {
      return call.fail(status);
    }
    if (status != cudaSuccess && entries[i].version <= oldest_driver) {
      return call.fail(cudaErrorInsufficientDriver,
                       {"the NVIDIA driver is too old: Culvert needs one for CUDA 12.4 or later, "
                        "which is release 550 or later"});
    }
    if (addresses[i] == nullptr) addresses[i] = reinterpret_cast<void*>(&missing_function);
  }
  Driver table;
  static_assert(sizeof table == sizeof addresses);
  std::memcpy(&table, static_cast<const void*>(addresses), sizeof table);
  CULVERT_DETAIL_TRY(call(table.Init(0)));

  pin_this_library();
  Driver* none = nullptr;
  auto* const lasting = new Driver{table};
  if (process().driver.compare_exchange_strong(none, lasting)) {
    process().read_driver_log = &read_driver_log;
    // Registered after the runtime's own clean-up, so it runs before it.
    static_cast<void>(std::atexit([] { process().exiting = true; }));
  } else {
    delete lasting;
  }
  return {};
}

CULVERT_DETAIL_BODY Result<void> load_driver(const Call& call) {
  if (this_thread().in_callback) return call.fail(cudaErrorNotPermitted);
  return driver_is_loaded() ? Result<void>{} : load_driver_once(call);
}

CULVERT_DETAIL_BODY Driver& driver() noexcept {
  if (Driver* const loaded = process().driver.load(std::memory_order_acquire)) return *loaded;
  // Only if its state could not be shared, a library may be handed an owner before it made any.
  if (!load_driver_once({"", Location::current()})) std::abort();
  return *process().driver;
}

CULVERT_DETAIL_BODY CUresult get_current_context(CUcontext& context) noexcept {
  return this_thread().in_callback ? CUDA_ERROR_NOT_PERMITTED : driver().CtxGetCurrent(&context);
}

CULVERT_DETAIL_BODY bool has_started(int device) noexcept {
  unsigned flags = 0;
  int active = 0;
  return driver().DevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active != 0;
}

CULVERT_DETAIL_BODY bool in_callback() noexcept {
  if (!driver_is_loaded()) return this_thread().in_callback;
  CUcontext unused = nullptr;
  return get_current_context(unused) == CUDA_ERROR_NOT_PERMITTED;
}

CULVERT_DETAIL_BODY RelaxedScope::RelaxedScope() noexcept {
  Thread& thread = this_thread();
  if (thread.relaxed || thread.in_callback || !driver_is_loaded()) return;
  switched_ = thread.relaxed = driver().ThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
}

CULVERT_DETAIL_BODY RelaxedScope::~RelaxedScope() {
  if (!switched_) return;
  driver().ThreadExchangeStreamCaptureMode(&mode_);
  this_thread().relaxed = false;
}

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
