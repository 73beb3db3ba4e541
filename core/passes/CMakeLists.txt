kiln_library(kiln_core_passes
  SOURCES
    contract_networks.cc
    extent_rules.cc
    fold_constants.cc
    infer_shapes.cc
    instruments.cc
    lower_matrix.cc
    matrix_cost.cc
    matrix_shapes.cc
    matrix_transposes.cc
    passes.cc
    pipeline.cc
    propagate_constants.cc
    shape_links.cc
  DEPS kiln_core_interp kiln_core_text kiln_core_verify)
