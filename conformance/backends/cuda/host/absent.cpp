// The functions of CUDA's that a library mentions and runtime.cpp lacks, which NAMES lists.
// The library then loads, and only a call that reaches one is declined.
#include "runtime.h"

// They are weak, since such a name may be the library's own.
#define ABSENT(name) \
  extern "C" [[gnu::weak]] int name() { return ropespec::ask("decline", #name, -1); }
NAMES
