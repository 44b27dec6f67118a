"""Finding the defects of tasks, without a model."""

from .findings import AuditFinding, AuditKind
from .reading import read_through
from .solutions import doing_nothing, reference_solution

__all__ = ["AuditFinding", "AuditKind", "doing_nothing", "read_through", "reference_solution"]
