from frameworks.numpy_kernels import rotate

import ropespec

forgetful = ropespec.kernel(rotate)
