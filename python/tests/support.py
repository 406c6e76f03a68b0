"""Comparing with PyTorch and NumPy."""

import numpy as np
import tapegrad as tg


def as_array(value):
    return tg.asarray(value, device="cpu").numpy()


def assert_close(ours, reference, rtol=1e-4):
    """Relative to each value or, where a sum has cancelled, to the largest."""
    ours, reference = as_array(ours), as_array(reference)
    assert ours.shape == reference.shape
    largest = np.abs(reference[np.isfinite(reference)].astype(complex)).max(initial=0)
    np.testing.assert_allclose(ours, reference, rtol, 0.1 * rtol * largest)
