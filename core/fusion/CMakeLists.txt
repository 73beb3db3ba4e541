kiln_library(kiln_core_fusion
  SOURCES fuse.cc group_graph.cc outline.cc placement.cc prepare.cc segmenter.cc tasks.cc
  DEPS kiln_core_schedule absl::btree)
