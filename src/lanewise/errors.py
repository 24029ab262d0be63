"""Every refusal is one of these."""


class LanewiseError(Exception):
    """Base of every error that lanewise raises on purpose."""


class ModelError(LanewiseError):
    """The model is unreadable, inconsistent, or cannot take inputs of this shape."""


class UnsupportedError(ModelError):
    """The model is valid but uses something that lanewise does not implement."""


class InputError(LanewiseError):
    """An array or argument from the caller is not what was expected."""
