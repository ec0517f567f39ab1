#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/memory/plain_resource.hpp>
#include <culvert/memory/pool_resource.hpp>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <string_view>

namespace culvert {

namespace detail {

struct Defaults {
  static constexpr Part part = Part::memory;

  struct Entry {
    std::shared_ptr<MemoryResource> current;
    std::shared_ptr<PoolResource> pool;
  };

  /// Host memory belongs to no device, and uses the entry of device 0. Needs `mutex`.
  Entry& entry(MemoryKind kind, int device) {
    const auto index = static_cast<std::size_t>(device) * 4 + static_cast<std::size_t>(kind);
    if (index >= entries.size()) entries.resize(index + 1);
    return entries[index];
  }

  /// The value of one field, made by `make`, outside the lock, if there is none yet.
  template <class T, class Make>
  Result<std::shared_ptr<T>> get(MemoryKind kind, int device, std::shared_ptr<T> Entry::* field,
                                 Make&& make) {
    std::unique_lock lock{mutex};
    if (const std::shared_ptr<T>& existing = entry(kind, device).*field) return existing;
    lock.unlock();
    CULVERT_ASSIGN(const std::shared_ptr<T> made, make());
    const std::scoped_lock again{mutex};
    std::shared_ptr<T>& slot = entry(kind, device).*field;
    if (!slot) slot = made;
    return slot;
  }

  std::mutex mutex;
  List<Entry> entries;
};

inline Result<std::shared_ptr<PoolResource>> builtin_pool(MemoryKind kind, int device,
                                                          Location where) {
  return process().parts.get<Defaults>().get(kind, device, &Defaults::Entry::pool, [&] {
    return PoolResource::create({.device = Device{device}, .kind = kind}, where);
  });
}

/// Whether a value of `CULVERT_DEVICE_MEMORY`, null if it is not set, asks for the pool.
inline Result<bool> wants_pool(const char* setting, const Call& call) {
  const std::string_view value = setting != nullptr ? setting : "";
  if (value.empty() || value == "pool") return true;
  if (value == "plain") return false;
  return call.invalid({"CULVERT_DEVICE_MEMORY is \"", value, "\", but must be pool or plain"});
}

inline Result<std::shared_ptr<MemoryResource>> builtin_resource(MemoryKind kind, int device,
                                                                const Call& call) {
  bool pooled = kind == MemoryKind::pinned;
  if (kind == MemoryKind::device) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): only a concurrent setenv makes it unsafe
    CULVERT_ASSIGN(pooled, wants_pool(std::getenv("CULVERT_DEVICE_MEMORY"), call));
  }
  if (pooled) {
    auto pool = builtin_pool(kind, device, call.where);
    if (pool || pool.error() != cudaErrorNotSupported) return pool;
  }
  return PlainResource::create(kind, Device{device}, call.where);
}

inline Result<std::shared_ptr<MemoryResource>> default_resource(MemoryKind kind, int device,
                                                                const Call& call) {
  return process().parts.get<Defaults>().get(kind, device, &Defaults::Entry::current,
                                             [&] { return builtin_resource(kind, device, call); });
}

/// The device under which the defaults of `kind` are kept.
inline Result<int> defaults_device(MemoryKind kind, DeviceChoice device, const Call& call) {
  if (kind == MemoryKind::host) return 0;
  CULVERT_ASSIGN(const Context* context, detail::chosen_context(device, call));
  return context->device;
}

}  // namespace detail

/// What buffers of `kind` on `device` come from unless they are given a resource.
/// At first that is `builtin_pool` for device and pinned memory, and a `PlainResource` for the
/// other kinds, where pools are unsupported, and for device memory if
/// `CULVERT_DEVICE_MEMORY=plain`.
inline Result<std::shared_ptr<MemoryResource>> default_resource(
    MemoryKind kind = MemoryKind::device, DeviceChoice device = {},
    Location where = Location::current()) {
  const detail::Call call{"default_resource", where};
  CULVERT_ASSIGN(const int ordinal, detail::defaults_device(kind, device, call));
  return detail::default_resource(kind, ordinal, call);
}

/// Makes `resource` the default for its kind on `device`, and returns the previous one.
/// It is not checked that the resource gives memory of that device.
/// Existing buffers keep theirs. Host memory has one default for all devices.
inline Result<std::shared_ptr<MemoryResource>> set_default_resource(
    std::shared_ptr<MemoryResource> resource, DeviceChoice device = {},
    Location where = Location::current()) {
  const detail::Call call{"set_default_resource", where};
  if (!resource) return call.invalid({"the resource is null"});
  const MemoryKind kind = resource->kind();
  CULVERT_ASSIGN(const int ordinal, detail::defaults_device(kind, device, call));
  CULVERT_TRY(detail::default_resource(kind, ordinal, call));
  detail::pin_this_library();
  auto& defaults = detail::process().parts.get<detail::Defaults>();
  const std::scoped_lock lock{defaults.mutex};
  defaults.entry(kind, ordinal).current.swap(resource);
  return resource;
}

/// Culvert's own pool of device or pinned memory on `device`, whether or not it is the default now.
/// Use it to set the limit, to trim, or to read the usage.
inline Result<std::shared_ptr<PoolResource>> builtin_pool(MemoryKind kind = MemoryKind::device,
                                                          DeviceChoice device = {},
                                                          Location where = Location::current()) {
  CULVERT_ASSIGN(const int ordinal, detail::defaults_device(kind, device, {"builtin_pool", where}));
  return detail::builtin_pool(kind, ordinal, where);
}

}  // namespace culvert
