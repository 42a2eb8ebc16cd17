// Gives Python a kernel's parameter types, and one way to call any kernel. See ../abi.py.

namespace ropespec {

// Of a parameter, or of what it points to. `kind` is NumPy's letter, with E for bfloat16, P for
// another pointer, and V for anything else. The size of what a pointer points to may be 0.
struct Parameter {
  uint64_t pointer, constant, kind, size;
};

struct Entry {
  void (*kernel)(void**);
  const Parameter* parameters;
  uint64_t count;
};

template <class T, class... Choices> constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

template <class T> constexpr Parameter pointee(bool constant) {
  if constexpr (is_one_of<T, __half, __half2>) return {true, constant, 'f', 2};
  else if constexpr (is_one_of<T, __nv_bfloat16, __nv_bfloat162>) return {true, constant, 'E', 2};
  else if constexpr (std::is_floating_point_v<T>) return {true, constant, 'f', sizeof(T)};
  else if constexpr (std::is_same_v<T, bool>) return {true, constant, 'b', 1};
  else if constexpr (std::is_enum_v<T>) return {true, constant, 'i', sizeof(T)};
  else if constexpr (std::is_integral_v<T>)
    return {true, constant, uint64_t(std::is_signed_v<T> ? 'i' : 'u'), sizeof(T)};
  else return {true, constant, uint64_t(std::is_pointer_v<T> ? 'P' : 'V'), 0};
}

template <class T> constexpr Parameter parameter() {
  if constexpr (std::is_pointer_v<T>) {
    using Pointee = std::remove_pointer_t<T>;
    return pointee<std::remove_cv_t<Pointee>>(std::is_const_v<Pointee>);
  } else {
    Parameter value = pointee<T>(false);
    return {false, false, value.size == sizeof(T) ? value.kind : 'V', sizeof(T)};
  }
}

template <auto Kernel, class = decltype(Kernel)> struct Thunk;

template <auto Kernel, class... Types, bool NoExcept>
struct Thunk<Kernel, void (*)(Types...) noexcept(NoExcept)> {
  static constexpr Parameter parameters[] = {parameter<Types>()..., {}};

  template <size_t... Index>
  [[gnu::no_sanitize("thread", "alignment")]] static void call(void** arguments) {
    Kernel(*static_cast<Types*>(arguments[Index])...);
  }

  template <size_t... Index> static constexpr Entry entry(std::index_sequence<Index...>) {
    return {call<Index...>, parameters, sizeof...(Types)};
  }

  static constexpr Entry value = entry(std::index_sequence_for<Types...>());
};

}  // namespace ropespec
