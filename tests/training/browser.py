"""Acting on the page as a user would, and seeing what it draws."""

import base64
import io

import numpy as np
from PIL import Image


def on_screen(page, z, points=None, view=0):
    """Where the rows of the map `z`, or other `points` of its plane, are in the window."""
    box = page.locator(".view").nth(view).bounding_box()
    size = np.floor([box["width"] + 0.5, box["height"] + 0.5])
    centred = (z if points is None else np.array(points)) - (z.min(0) + z.max(0)) / 2
    return [box["x"], box["y"]] + size / 2 + centred * [1, -1] * 0.9 * (size / np.ptp(z, axis=0)).min()


def hover_over(page, z, row):
    page.mouse.move(*on_screen(page, z)[row])
    return page.locator("#tip").inner_text()


def lasso(page, corners):
    page.keyboard.down("Shift")
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner)
    page.mouse.up()
    page.keyboard.up("Shift")


def swipe(page, path):
    touch = page.context.new_cdp_session(page)
    for place, (x, y) in enumerate(path):
        kind = "touchMove" if place else "touchStart"
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    page.wait_for_timeout(200)  # or it would be a fling, which the next tap only stops
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def pixels(page, view=0, layer=0):
    """(height, width, RGBA) of the points, or with `layer=1` of the marks above them."""
    canvas = page.locator(".view").nth(view).locator("canvas").nth(layer)
    url = canvas.evaluate(
        "async (c) => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); "
        "return c.toDataURL(); }"
    )
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGBA"))


def colours_drawn(page):
    drawn = pixels(page).reshape(-1, 4)
    return {"#" + bytes(colour[:3]).hex() for colour in np.unique(drawn[drawn[:, 3] > 0], axis=0)}


def selected_ids(page):
    page.click("#copy")
    return page.locator("#selection textarea").input_value().split("\n")
