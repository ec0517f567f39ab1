// The kernels of support/kernels.hpp as host functions, which take the place of kernels.cu.

#include "support/kernels.hpp"

#include "simulator/machine.hpp"

#include <tuple>

namespace testing {
namespace {

unsigned bits(int value) { return static_cast<unsigned>(value); }

}  // namespace

void do_nothing() {}

void set_all(int n, int value, int* out) {
  for (int i = 0; i < n; ++i) out[i] = value;
}

void add_to(int n, int value, int* out) {
  for (int i = 0; i < n; ++i) out[i] += value;
}

void scale(int n, int factor, int offset, const int* in, int* out) {
  for (int i = 0; i < n; ++i) out[i] = static_cast<int>(bits(in[i]) * bits(factor) + bits(offset));
}

void mix(int n, int salt, const int* a, const int* b, int* out) {
  for (int i = 0; i < n; ++i) {
    out[i] = static_cast<int>(bits(out[i]) * 31 + bits(a[i]) * 7 + bits(b[i]) + bits(salt));
  }
}

void fault() { simulator::violation("a fault is not simulated"); }

/// Runs once the wait is over: see `bind_spin`.
void spin(volatile int* flags) {
  if (flags[0] == 0) flags[1] = 1;
}

/// Runs once the time is over: see `bind_lag`.
void lag(int microseconds) {
  if (microseconds < 0) simulator::violation("a lag cannot be negative");
}

void load_kernels() {}

}  // namespace testing

namespace simulator {
namespace {

using Entry = std::pair<const void* const, Kernel>;

/// For a kernel whose first parameter is the number of elements behind each of its pointers.
template <class... Rest>
Entry over_elements(const char* name, void (*kernel)(int, Rest...)) {
  const auto bind = [kernel](void** next) {
    const int n = *static_cast<int*>(*next++);
    Work work;
    const auto take = [&]<class T>(std::type_identity<T>) {
      const T argument = *static_cast<T*>(*next++);
      if constexpr (std::is_pointer_v<T>) {
        work.accesses.push_back({address_of(argument), static_cast<std::size_t>(n) * sizeof(int),
                                 std::is_same_v<T, int*>});
      }
      return argument;
    };
    const std::tuple<int, Rest...> values{n, take(std::type_identity<Rest>{})...};
    work.run = [kernel, values] { std::apply(kernel, values); };
    return work;
  };
  return {reinterpret_cast<const void*>(kernel), {name, {sizeof(int), sizeof(Rest)...}, bind}};
}

Entry without_parameters(const char* name, void (*kernel)()) {
  return {reinterpret_cast<const void*>(kernel),
          {name, {}, [kernel](void** /*arguments*/) { return Work{.run = kernel}; }}};
}

/// Holds its stream up, and no other.
Work bind_spin(void** arguments) {
  using Time = std::chrono::steady_clock;
  volatile int* const flags = *static_cast<volatile int**>(arguments[0]);
  const auto is_over = [flags, start = std::optional<Time::time_point>{}]() mutable {
    if (!start) start = Time::now();
    return flags[0] != 0 || Time::now() - *start > std::chrono::seconds{10};
  };
  return {.run = [flags] { testing::spin(flags); }, .may_run = is_over};
}

Work bind_lag(void** arguments) {
  using Time = std::chrono::steady_clock;
  const int microseconds = *static_cast<int*>(arguments[0]);
  const auto is_over = [microseconds, start = std::optional<Time::time_point>{}]() mutable {
    if (!start) start = Time::now();
    return Time::now() - *start >= std::chrono::microseconds{microseconds};
  };
  return {.run = [microseconds] { testing::lag(microseconds); }, .may_run = is_over};
}

}  // namespace

const Kernel* find_kernel(const void* address) {
  static const auto* const kernels = new std::map<const void*, Kernel>{
      without_parameters("do_nothing", testing::do_nothing),
      without_parameters("fault", testing::fault),
      over_elements("set_all", testing::set_all),
      over_elements("add_to", testing::add_to),
      over_elements("scale", testing::scale),
      over_elements("mix", testing::mix),
      {reinterpret_cast<const void*>(testing::lag), {"lag", {sizeof(int)}, bind_lag}},
      {reinterpret_cast<const void*>(testing::spin), {"spin", {sizeof(int*)}, bind_spin}}};
  const auto found = kernels->find(address);
  return found != kernels->end() ? &found->second : nullptr;
}

}  // namespace simulator
