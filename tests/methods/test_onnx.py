"""A method with a formula runs in ONNX Runtime, on any number of rows."""

import pytest
import torch

from tests.support import assert_near, blobs, quick
from torchreduce.core.placing import ByFormula
from torchreduce.methods import METHODS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name", [name for name, kind in METHODS.items() if isinstance(kind().placing, ByFormula)]
)
def test_an_exported_model_gives_the_same_map(name, tmp_path):
    import onnxruntime

    x, path = torch.tensor(blobs(), dtype=torch.float32), str(tmp_path / "model.onnx")
    model = quick(name, device="cpu").fit(x.numpy()).eval()
    torch.onnx.export(model, (x[:7],), path, input_names=["x"], dynamic_shapes=[{0: "rows"}])
    assert_near(onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0], model.transform(x), 1e-5)
