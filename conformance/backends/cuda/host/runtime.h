// How the stand-ins ask server.py for what only Python knows.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace ropespec {

int64_t request(const char* method, std::initializer_list<int64_t> arguments);

// Calls the method of that name in server.py. Numbers and pointers all travel as integers.
template <typename... Arguments>
int64_t ask(const char* method, Arguments... arguments) {
  return request(method, {(int64_t)arguments...});
}

}  // namespace ropespec
