// A program with the light header alone, whose first stream is made before `main`.

#include <culvert/basics.hpp>

#include <cstdio>

namespace {
const auto early = culvert::Stream::create();  // NOLINT(bugprone-throwing-static-initialization)
}

int main() {
  if (!early || !culvert::Stream::create()) std::puts("finding a GPU failed");
}
