#pragma once

// Requirements and compiler differences. Every header includes this one first.

#include <cuda_runtime_api.h>

// An #error does not stop the compiler, so culvert.hpp asks CULVERT_DETAIL_SUPPORTED before going
// on.
#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) < 202002L
#error "Culvert needs C++20 or later: compile with -std=c++20 (MSVC: /std:c++20)"
#elif CUDART_VERSION < 12080
#error "Culvert needs the CUDA toolkit 12.8 or later"
#else
#define CULVERT_DETAIL_SUPPORTED
#endif

// One program may mix translation units that differ in these two. They therefore appear only as
// default template arguments, which gives each variant a symbol of its own.
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define CULVERT_DETAIL_EXCEPTIONS 1
#else
#define CULVERT_DETAIL_EXCEPTIONS 0
#endif

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define CULVERT_DETAIL_PER_THREAD_STREAM 1
#else
#define CULVERT_DETAIL_PER_THREAD_STREAM 0
#endif

#if defined(__CUDACC__)
#define CULVERT_DETAIL_HOST_DEVICE __host__ __device__
#else
#define CULVERT_DETAIL_HOST_DEVICE
#endif

// SHARED: one instance per process. LOCAL: one instance per shared library.
// COLD is for failures alone: GCC takes all that follows such a call for cold, in users' code too.
#if defined(_WIN32)
#define CULVERT_DETAIL_SHARED
#define CULVERT_DETAIL_LOCAL
#define CULVERT_DETAIL_COLD
#define CULVERT_DETAIL_HOT __forceinline
#define CULVERT_DETAIL_OUT_OF_LINE __declspec(noinline)
#else
#define CULVERT_DETAIL_SHARED __attribute__((visibility("default")))
#define CULVERT_DETAIL_LOCAL __attribute__((visibility("hidden")))
#define CULVERT_DETAIL_COLD __attribute__((cold, __noinline__))
#define CULVERT_DETAIL_HOT __attribute__((always_inline)) inline
#define CULVERT_DETAIL_OUT_OF_LINE __attribute__((__noinline__))
#endif

#define CULVERT_DETAIL_PASTE(a, b) a##b
#define CULVERT_DETAIL_JOIN(a, b) CULVERT_DETAIL_PASTE(a, b)
