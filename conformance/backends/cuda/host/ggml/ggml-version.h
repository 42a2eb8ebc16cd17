// CMake would write this file.
#define GGML_VERSION ""
#define GGML_COMMIT ""
#define GGML_VERSION_MAJOR 1
