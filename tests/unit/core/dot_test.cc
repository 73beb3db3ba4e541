#include "core/text/dot.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace kiln::core {
namespace {

TEST(Dot, ANameIsNeverMarkup) {
  Fusion function;
  function.AddInput({Dtype::kF32}, "a\"] \\N &lt;\n");
  function.AddInput({Dtype::kF32}, std::string(20'000, 'x'));
  const Fusion* const functions[] = {&function};
  const std::string picture = PrintDot(functions);
  EXPECT_THAT(picture, ::testing::HasSubstr(R"(label="%a\"] \\N &amp;lt;?: f32")"));
  EXPECT_LT(picture.size(), 1000U);
}

}  // namespace
}  // namespace kiln::core
