#pragma once

// Requirements and compiler differences. Every header includes this one first.

#include <culvert/version.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>  // For the standard library's own macros.

// An #error does not stop the compiler, so culvert.hpp asks CULVERT_DETAIL_SUPPORTED before going
// on.
#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) < 202002L
#error "Culvert needs C++20 or later: compile with -std=c++20 (MSVC: /std:c++20)"
#elif CUDART_VERSION < 12060
#error "Culvert needs the CUDA toolkit 12.6 or later"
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
// COLD is for failures alone: GCC treats all code after such a call as cold, users' code too.
#if defined(_WIN32)
#define CULVERT_DETAIL_SHARED
#define CULVERT_DETAIL_LOCAL
#define CULVERT_DETAIL_COLD
#define CULVERT_DETAIL_HOT __forceinline
#define CULVERT_DETAIL_OUT_OF_LINE __declspec(noinline)
#else
#define CULVERT_DETAIL_SHARED __attribute__((visibility("default")))
#define CULVERT_DETAIL_LOCAL __attribute__((visibility("hidden")))
#define CULVERT_DETAIL_COLD __attribute__((cold))
#define CULVERT_DETAIL_HOT __attribute__((always_inline)) inline
#define CULVERT_DETAIL_OUT_OF_LINE __attribute__((__noinline__))
#endif

#define CULVERT_DETAIL_PASTE(a, b) a##b
#define CULVERT_DETAIL_JOIN(a, b) CULVERT_DETAIL_PASTE(a, b)
#define CULVERT_DETAIL_SPELL(token) #token
#define CULVERT_DETAIL_STRING(token) CULVERT_DETAIL_SPELL(token)

// libstdc++ has dialects, in which strings and containers are laid out differently. The compiled
// library is in the default one, so a file in another is header-only, with symbols of its own.
#if defined(_GLIBCXX_USE_CXX11_ABI) && !_GLIBCXX_USE_CXX11_ABI
#if defined(_GLIBCXX_DEBUG)
#define CULVERT_DETAIL_DIALECT _debug_old_abi
#else
#define CULVERT_DETAIL_DIALECT _old_abi
#endif
#elif defined(__GLIBCXX__) && defined(_GLIBCXX_DEBUG)
#define CULVERT_DETAIL_DIALECT _debug
#endif

// The inline namespace, such as v0_3_0 or v0_3_0_debug, which keeps the symbols of two releases or
// dialects apart.
#define CULVERT_DETAIL_PASTE_VERSION(first, second, third) v##first##_##second##_##third
#define CULVERT_DETAIL_NAME_VERSION(first, second, third) \
  CULVERT_DETAIL_PASTE_VERSION(first, second, third)
#define CULVERT_DETAIL_VERSION \
  CULVERT_DETAIL_NAME_VERSION(CULVERT_VERSION_MAJOR, CULVERT_VERSION_MINOR, CULVERT_VERSION_PATCH)
#if defined(CULVERT_DETAIL_DIALECT)
#define CULVERT_DETAIL_RELEASE CULVERT_DETAIL_JOIN(CULVERT_DETAIL_VERSION, CULVERT_DETAIL_DIALECT)
#else
#define CULVERT_DETAIL_RELEASE CULVERT_DETAIL_VERSION
#endif

// A type that kernels take is part of their symbols, so it stays outside that namespace, and its
// layout never changes. This puts the release into the symbols of its members instead.
#if defined(__GNUC__)
#define CULVERT_DETAIL_TAGGED \
  __attribute__((abi_tag(CULVERT_DETAIL_STRING(CULVERT_DETAIL_RELEASE))))
#else
#define CULVERT_DETAIL_TAGGED
#endif

// The same for a member template of a class template, whose tag nvcc drops. Use it as the last
// template parameter.
#define CULVERT_DETAIL_TAG class = detail::Release
namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {
struct Release;
}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

// BODIES: each header includes its .ipp files. The sources that CMake writes include them directly.
// BODY starts each definition there. It is compiled once in a file, not once in each caller.
// INLINE is for the declaration of a virtual function that is defined there, or else every file
// would emit the class's virtual table, and for that definition.
#if defined(CULVERT_DETAIL_BUILDING)
#define CULVERT_DETAIL_BODIES
#endif
#if defined(CULVERT_DETAIL_BUILDING) || defined(__CUDA_ARCH__) || \
    (defined(CULVERT_COMPILED) && !defined(CULVERT_DETAIL_DIALECT))
#define CULVERT_DETAIL_BODY
#define CULVERT_DETAIL_INLINE
#else
#define CULVERT_DETAIL_BODIES
// nvcc warns of an inline function that is never inlined: with separable compilation, and
// before 13.
#if defined(__CUDACC_RDC__) || (defined(__NVCC__) && __CUDACC_VER_MAJOR__ < 13)
#define CULVERT_DETAIL_BODY inline
#else
#define CULVERT_DETAIL_BODY CULVERT_DETAIL_OUT_OF_LINE inline
#endif
#define CULVERT_DETAIL_INLINE inline
#endif
