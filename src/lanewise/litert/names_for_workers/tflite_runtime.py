"""What `import tflite_runtime` finds in a worker. It gives up its place to lanewise."""

import sys

from lanewise.litert import install

del sys.modules[__name__]
install()
