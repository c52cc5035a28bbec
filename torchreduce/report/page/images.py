"""Rows that are images, as sheets of small pictures for the page's tooltip."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from torchreduce.report.components import grey

IMAGE_PIXELS = 60_000_000
SHEET_SIDE = 32  # images across one PNG, which the browser decodes only when it is pointed at


def pack_images(table: Any, rows: np.ndarray) -> dict[str, Any] | None:
    if table.image_shape is None or len(table.image_shape) > 3:
        return None
    some = rows[:: 1 + len(rows) // 1000]
    sample = grey(np.asarray(table.values[some], float), table.image_shape)
    low = np.nanmin(sample)
    span = np.nanmax(sample) - np.nanmin(sample) or 1
    step = 1
    while len(rows) * sample[0, ::step, ::step].size > IMAGE_PIXELS:
        step += 1
    height, width = sample[0, ::step, ::step].shape
    bits = 4 if len(rows) * height * width < IMAGE_PIXELS / 6 else 2
    sheets = []
    for start in range(0, len(rows), SHEET_SIDE**2):
        images = grey(np.asarray(table.values[rows[start : start + SHEET_SIDE**2]]), table.image_shape)
        shades = np.zeros((SHEET_SIDE**2, height, width), np.uint8)
        shades[: len(images)] = (
            np.nan_to_num((images[:, ::step, ::step] - low) / span).clip(0, 1) * (2**bits - 1) + 0.5
        )
        sheet = Image.fromarray(
            shades.reshape(SHEET_SIDE, SHEET_SIDE, height, width)
            .swapaxes(1, 2)
            .reshape(SHEET_SIDE * height, -1)
        )
        sheet.putpalette(np.linspace(255, 0, 2**bits).astype(np.uint8).repeat(3).tobytes())
        sheet.save(stream := io.BytesIO(), "png", bits=bits)
        sheets.append(base64.b64encode(stream.getvalue()).decode())
    return {"sheets": sheets, "side": SHEET_SIDE, "height": height, "width": width}
