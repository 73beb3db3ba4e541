kiln_library(kiln_core_verify
  SOURCES
    bodies_well_formed.cc buffer_flow.cc defs_dominate_uses.cc flow_parts.cc inout_use_valid.cc lowered_forms.cc
    properties.cc stale_reads.cc symbols_bound.cc type_checked.cc
  DEPS kiln_core_ir
  PRIVATE_DEPS kiln_core_network)
