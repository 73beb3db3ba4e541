#ifndef KILN_CLIENT_SIM_OPTIONS_H_
#define KILN_CLIENT_SIM_OPTIONS_H_

#include <cstdint>
#include <memory>

#include "kiln/simulator.h"

namespace kiln::sim {

struct Options {
  // A block whose warps issue more instructions than this is taken to be endless.
  uint64_t block_budget = uint64_t{1} << 28;
};

std::unique_ptr<Simulator> CreateSimulator(const Options& options);

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_OPTIONS_H_
