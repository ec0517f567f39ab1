#pragma once

/// @file
/// `std::hash` for the types that compare equal by their handle. Not part of `culvert.hpp`.

#include <culvert/core/device_info.hpp>
#include <culvert/stream/partition.hpp>
#include <culvert/stream/stream.hpp>

#include <cstddef>
#include <functional>
#include <string_view>

/// @cond
template <>
struct std::hash<culvert::Device> {
  std::size_t operator()(culvert::Device device) const noexcept {
    return std::hash<int>{}(device.native());
  }
};

template <>
struct std::hash<culvert::DeviceUuid> {
  std::size_t operator()(const culvert::DeviceUuid& uuid) const noexcept {
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(uuid.bytes.data()), uuid.bytes.size()});
  }
};

template <>
struct std::hash<culvert::Partition> {
  std::size_t operator()(culvert::Partition partition) const noexcept {
    return std::hash<CUcontext>{}(partition.native());
  }
};

// These two avoid `native()` on an owner, after which its calls would cost more.
template <>
struct std::hash<culvert::StreamRef> {
  std::size_t operator()(const culvert::StreamRef& stream) const noexcept {
    return std::hash<CUstream>{}(culvert::detail::Internals::sink(stream).stream);
  }
};

template <>
struct std::hash<culvert::EventRef> {
  std::size_t operator()(const culvert::EventRef& event) const noexcept {
    const auto* const block = culvert::detail::Internals::block(event);
    return std::hash<CUevent>{}(block != nullptr ? block->event : event.native());
  }
};

template <>
struct std::hash<culvert::Stream> : std::hash<culvert::StreamRef> {};
template <>
struct std::hash<culvert::Event> : std::hash<culvert::EventRef> {};
/// @endcond
