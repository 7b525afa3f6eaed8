// How the files of plan/ add rows to the table, and what their rules share.
#pragma once

#include "plan.h"

namespace ferrule {

// A name such as "max" stands for each overload. One such as "max.dim", or "max." for the overload
// without a name, comes after it. An op has the traits of all its rows, and one rule of each kind.
struct Row {
  std::initializer_list<std::string_view> names;
  Rules rules;
};

// A file defines one of these, at namespace scope.
struct RuleSet {
  RuleSet(std::initializer_list<Row> given) noexcept;
};

inline bool is_given(const c10::IValue &value) {
  return value.isTensor() && value.toTensor().defined();
}

}  // namespace ferrule
