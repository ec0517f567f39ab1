/// @file
/// Culvert's version. The CMake package reads its own from here.
#pragma once

/// The major version.
#define CULVERT_VERSION_MAJOR 0
/// The minor version. A new one only adds to the API.
#define CULVERT_VERSION_MINOR 3
/// The patch version.
#define CULVERT_VERSION_PATCH 0

/// The version as one number that grows with each release: 1.2.3 is 10203.
#define CULVERT_VERSION \
  (CULVERT_VERSION_MAJOR * 10000 + CULVERT_VERSION_MINOR * 100 + CULVERT_VERSION_PATCH)
