// The driver's log, which stays empty.

#include "simulator/machine.hpp"

namespace simulator {
namespace {

SIMULATE(LogsDumpToMemory, unsigned* /*position*/, char* /*buffer*/, std::size_t* size,
         unsigned /*flags*/) {
  *size = 0;
}

}  // namespace
}  // namespace simulator
