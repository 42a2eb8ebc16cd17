// Leaves the types of a kernel's parameters in its PTX, which has only their sizes.
// arguments.py reads them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

namespace ropespec {

// Of a parameter, or of what it points to. `kind` is NumPy's letter, with E for bfloat16, P for
// another pointer, and V for anything else. The size of what a pointer points to may be 0.
struct Parameter {
  unsigned pointer, kind, size;
};

template <class T, class... Choices>
constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

template <class T>
constexpr Parameter pointee() {
  if constexpr (is_one_of<T, __half, __half2>) return {true, 'f', 2};
  else if constexpr (is_one_of<T, __nv_bfloat16, __nv_bfloat162>) return {true, 'E', 2};
  else if constexpr (std::is_floating_point_v<T>) return {true, 'f', sizeof(T)};
  else if constexpr (std::is_same_v<T, bool>) return {true, 'b', 1};
  else if constexpr (std::is_enum_v<T>) return {true, 'i', sizeof(T)};
  else if constexpr (std::is_integral_v<T>) return {true, std::is_signed_v<T> ? 'i' : 'u', sizeof(T)};
  else return {true, std::is_pointer_v<T> ? 'P' : 'V', 0};
}

template <class T>
constexpr Parameter parameter() {
  if constexpr (std::is_pointer_v<T>) {
    return pointee<std::remove_cv_t<std::remove_pointer_t<T>>>();
  } else {
    Parameter value = pointee<T>();
    return {false, value.size == sizeof(T) ? value.kind : 'V', sizeof(T)};
  }
}

template <int Count>
struct Signature {
  Parameter parameters[Count + 1];  // an array cannot be empty
};

template <class... Types>
constexpr Signature<sizeof...(Types)> signature(void (*)(Types...)) {
  return {{parameter<Types>()...}};
}

}  // namespace ropespec
