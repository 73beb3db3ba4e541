kiln_library(kiln_core_passes
  SOURCES
    contract_networks.cc
    fold_constants.cc
    instruments.cc
    passes.cc
    pipeline.cc
    propagate_constants.cc
  DEPS kiln_core_interp kiln_core_text kiln_core_verify)
