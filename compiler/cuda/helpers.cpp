#include "compiler/cuda/helpers.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace fusewright::cudagen {
namespace {

// Each helper may use only earlier ones.
struct Library {
  std::vector<Helper> helpers;
  std::array<std::vector<size_t>, 256> by_initial;
  std::vector<std::vector<bool>> uses;

  Library() {
    for (auto group :
         {memory_helpers(), math_helpers(), reduction_helpers(), scan_helpers(), scatter_helpers()}) {
      helpers.insert(helpers.end(), group.begin(), group.end());
    }
    for (const Helper& helper : helpers) {
      uses.push_back(mentioned_in(helper.code));
      by_initial[static_cast<uint8_t>(helper.name[0])].push_back(uses.size() - 1);
    }
  }

  std::vector<bool> mentioned_in(std::string_view code) const {
    auto is_word = [](char c) {
      return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    };
    std::vector<bool> mentioned(helpers.size());
    for (auto at = code.begin(); at != code.end();) {
      auto end = std::find_if_not(at, code.end(), is_word);
      for (size_t i : by_initial[static_cast<uint8_t>(*at)]) {
        if (helpers[i].name == std::string_view(at, end)) mentioned[i] = true;
      }
      if (std::string_view(end, code.end()).starts_with("//")) end = std::find(end, code.end(), '\n');
      at = end == code.end() ? end : end + 1;
    }
    return mentioned;
  }
};

}  // namespace

std::string prelude_for(std::string_view code) {
  static const auto& library = *new Library;
  std::vector<bool> used = library.mentioned_in(code);
  for (size_t user = used.size(); user-- > 0;) {
    for (size_t i = 0; used[user] && i < user; ++i) used[i] = used[i] || library.uses[user][i];
  }
  std::string text;
  for (size_t i = 0; i < used.size(); ++i) {
    if (used[i]) text.append(library.helpers[i].code).append("\n");
  }
  return text;
}

}  // namespace fusewright::cudagen
