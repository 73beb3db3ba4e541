kiln_library(kiln_core_interp
  SOURCES
    binding.cc
    body_frames.cc
    combining_ops.cc
    control_frames.cc
    element_schedule.cc
    exactness.cc
    frame.cc
    indexed_ops.cc
    interpreter.cc
    layout_ops.cc
    liveness.cc
    scalar_ops.cc
    tensor.cc
    tensor_ops.cc
  DEPS kiln_core_network)
