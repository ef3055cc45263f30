"""Networks from the checkpoints of other libraries."""

from pfplab.importers.checkpoint import import_checkpoint
from pfplab.importers.libraries import CONVENTIONS
from pfplab.importers.live import from_torch
from pfplab.importers.report import ImportReport

__all__ = ["CONVENTIONS", "ImportReport", "from_torch", "import_checkpoint"]
