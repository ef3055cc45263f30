"""The errors that a user can cause."""


class PfpError(Exception):
    """Base class of every error that pfplab raises on purpose."""


class InputError(PfpError, ValueError):
    """An argument has the wrong shape, type, size or value."""


class FormatError(PfpError):
    """A file is damaged, or is not what it was said to be."""


class UnavailableError(PfpError):
    """A file, a download or an optional package cannot be had."""


class CompileError(PfpError):
    """A network could not be compiled, or its compiled code cannot run here."""
