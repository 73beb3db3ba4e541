#ifndef KILN_TESTS_UNIT_CORE_RANDOM_TEXT_H_
#define KILN_TESTS_UNIT_CORE_RANDOM_TEXT_H_

#include <random>
#include <string>

namespace kiln::core {

// A valid program that is hard to write down: it nests all four kinds of body, and has odd names,
// locations, extents and literals. It is not meant to be run.
std::string RandomProgramText(std::mt19937& random);

// A function around one statement that parses, and has about the parts that its op needs. Their
// types and values are random, so most are wrong.
std::string RandomStatementText(std::mt19937& random);

}  // namespace kiln::core

#endif  // KILN_TESTS_UNIT_CORE_RANDOM_TEXT_H_
