#!/usr/bin/env python3
"""Has TensorBoard read the folder that tests/suite/io/tensorboard.rs wrote, and checks what it finds."""

import io
import sys
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def pixels(run: Any, tag: str) -> Any:
    [image] = run.Images(tag)
    found = np.asarray(Image.open(io.BytesIO(image.encoded_image_string)))
    assert (image.step, image.height, image.width) == (2, *found.shape[:2]), image
    return found.tolist()


def main() -> None:
    run = EventAccumulator(sys.argv[1]).Reload()
    scalars = [(point.step, point.value) for point in run.Scalars("train/loss <é>")]
    assert scalars == [(1, 0.25), (2**40, -3e9)], scalars

    [event], values = run.Histograms("ramp"), np.arange(-8, 120.5, 0.5)
    ramp = event.histogram_value
    totals = (event.step, ramp.min, ramp.max, ramp.num, ramp.sum, ramp.sum_squares)
    assert totals == (300, -8, 120, len(values), values.sum(), (values**2).sum()), totals
    assert np.cumsum(ramp.bucket).tolist() == [(values <= limit).sum() for limit in ramp.bucket_limit], ramp
    flat = run.Histograms("flat")[0].histogram_value
    assert (flat.bucket_limit, flat.bucket) == ([2], [2]), flat

    assert pixels(run, "colour") == np.arange(24).reshape(3, 2, 4).transpose(1, 2, 0).tolist()
    assert pixels(run, "grey") == [[0], [51], [255]]
    print("TensorBoard reads the scalars, the histograms and the images")


if __name__ == "__main__":
    main()
