"""What `import onnxruntime` finds in a worker. It gives up its place to lanewise."""

import sys

from lanewise.onnxruntime import install

del sys.modules[__name__]
install()
