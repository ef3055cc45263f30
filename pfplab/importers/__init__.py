"""Networks from the checkpoints of other libraries."""

from pfplab.importers.checkpoint import CONVENTIONS, import_checkpoint
from pfplab.importers.report import ImportReport

__all__ = ["CONVENTIONS", "ImportReport", "import_checkpoint"]
