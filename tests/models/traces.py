import numpy as np


def climbs(result):
    """Whether a fit's objective never falls by more than rounding."""
    return (np.diff(result.trace) >= -1e-12 * np.abs(result.trace[1:])).all()
