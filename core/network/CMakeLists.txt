kiln_library(kiln_core_network
  SOURCES contract_policy.cc plan.cc policies.cc
  DEPS kiln_core_ir)
