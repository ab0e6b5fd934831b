"""How a solver or a fit ended."""

import enum


class Status(enum.IntEnum):
    """How a solver or a fit ended. Compiled code carries it as an integer array."""

    CONVERGED = 0
    BOUNDARY = 1
    """The best point is a limit of the family, such as a probability of exactly 0."""
    MAX_STEPS = 2
    """The steps ran out first."""
    INFEASIBLE = 3
    """No point of the domain meets the target, or the input was invalid."""
    UNBOUNDED = 4
    """The objective has no maximum."""
    COLLAPSED = 5
    """A component shrank onto too few distinct rows."""
    AT_RESOLUTION = 6
    """A component sits on tied values, and only the data's resolution holds its width."""
    EMPTY = 7
    """A component explains no rows."""
    STALLED = 8
    """No step improves the objective, yet the point is not stationary."""
    IMPRECISE = 9
    """Rounding leaves too few digits of the answer."""
    UNIDENTIFIED = 10
    """The data cannot tell the fitted parameters from others."""


class DegenerateError(ValueError):
    """The data have no maximum-likelihood fit, for a cause that the message names."""


class FitWarning(UserWarning):
    """A fit or a solver ended with something other than a regular maximum."""
