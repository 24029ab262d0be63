"""Where ONNX Runtime defines the classes that it writes in Python."""

from lanewise.onnxruntime.binding import IOBinding
from lanewise.onnxruntime.session import InferenceSession
from lanewise.onnxruntime.values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]

Session = InferenceSession
