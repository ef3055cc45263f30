"""Networks from the checkpoints of other libraries."""

from pfplab.importers.checkpoint import CONVENTIONS, import_checkpoint

__all__ = ["CONVENTIONS", "import_checkpoint"]
