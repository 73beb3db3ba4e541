kiln_program(kiln-example-layer-norm SOURCES layer_norm.cc DEPS kiln_client kiln_runtime kiln_sim)
