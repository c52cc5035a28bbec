"""The descriptions of parameters that several methods have. A docstring gives these by name alone."""

import re

SHARED = {
    "metric": (
        'str, default "euclidean"',
        'Any metric of `dissimilarity`, or "precomputed" for a square or condensed matrix.',
    ),
    "types": (
        "mapping or None, default None",
        'For metric="gower", the types of columns that should not be inferred.',
    ),
    "landmarks": (
        'int or "auto", default "auto"',
        'The rows that an approximate result is built on. More are closer to exact, and slower. "auto"',
        "approximates only past 20,000 rows, and only if a check finds the result close.",
    ),
    "global_weight": (
        "float, default 0",
        "From 0 to 1. Raising it moves whole neighbourhoods, so that their gaps follow the data's.",
    ),
    "random_state": ("int or None, default 0", "The seed of the fit's own generator. None draws a new one."),
    "device": (
        '"auto", "cpu" or a CUDA device, default "auto"',
        'Where to fit. "auto" is the data\'s own GPU, else any GPU, else the CPU.',
    ),
    "verbose": (
        'bool or "auto", default "auto"',
        'Show progress. "auto" does on a terminal or in a notebook, once a call has taken three seconds.',
    ),
    # Of the methods that minimise a stress:
    "init": (
        '"classical", "random" or array of shape (n, n_components), default "classical"',
        "The first start, in any unit.",
    ),
    "n_init": (
        'int or "auto", default "auto"',
        'The starts. More escape local minima more surely. "auto" is 64 up to 125 rows, falling to 1 at 700,',
        "and 1 if `init` is an array.",
    ),
    "max_iter": (
        "int, default 3000",
        "The most iterations of a start. Raise it if a warning says that it was reached.",
    ),
    "tol": (
        "float, default 1e-6",
        "A start ends when an iteration gains less than this share. Raising it ends sooner, at a higher",
        "stress.",
    ),
    "max_pairs": (
        'int or "auto", default "auto"',
        'Past this many pairs, a sample of them is fitted. More are more exact, and slower. "auto" is 134',
        "million, or all the pairs of a precomputed matrix.",
    ),
    # Of the networks:
    "hidden": (
        'sequence of int or "auto", default "auto"',
        'The widths of the dense layers. Wider ones fit more closely, and take longer. "auto" is (512, 256),',
        "or (128, 64) for under 100 columns.",
    ),
    "image_shape": (
        "tuple or None, default None",
        "(channels, height, width) or (height, width). Given this, or an array of images, the network is",
        "convolutional.",
    ),
    "encoder": (
        "torch.nn.Module or None, default None",
        "Your own encoder, which is copied and trained. It works on centred, scaled data.",
    ),
    "max_epochs": (
        'int or "auto", default "auto"',
        'The passes over the data. More fit more closely. "auto" is 25, but at least 1,000 batches and at',
        "most 20,000.",
    ),
    "batch_size": (
        "int, default 256",
        "The rows of a batch, over all processes. Raising it gives fewer and steadier steps.",
    ),
    "learning_rate": (
        "float, default 3e-3",
        "AdamW's peak rate, reached after 5% of the training. Raising it learns faster, until training",
        "diverges.",
    ),
    "weight_decay": (
        "float, default 0.1",
        "AdamW's. Raising it gives a smoother map that fits less closely.",
    ),
    "mixed_precision": (
        "bool, default True",
        "Train in bfloat16 on a GPU that has it.",
    ),
}


def with_shared_parameters(docstring: str) -> str:
    def describe(line: re.Match[str]) -> str:
        indent, name = line.groups()
        kind, *sentences = SHARED[name]
        return "\n".join([f"{indent}{name} : {kind}", *(f"{indent}    {text}" for text in sentences)])

    return re.sub(rf"(?m)^( *)({'|'.join(SHARED)})$", describe, docstring)
