"""One neighbour search for all the methods of a comparison."""

import time

from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import Problem
from torchreduce.graph.neighbor_graph import neighbors_by_row
from torchreduce.graph.recall import Neighbors
from torchreduce.runtime.precision import full_precision


class SharedSearch:
    """Methods that see the same columns under the same metric get the same graph."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.found = dict[str, tuple[Neighbors, float]]()

    def supply(self, method: Reducer, problem: Problem) -> float:
        """Give `problem` its graph. Returns the seconds that an earlier search has spared it."""
        if "graph" not in method.side_inputs:
            return 0
        settings = method.get_params()
        key = repr([problem.rows.shape, settings["metric"], settings["types"], problem.seed, problem.device])
        if key in self.found:
            problem.side["graph"], spared = self.found[key]
            return spared
        started = time.monotonic()
        with full_precision(), problem.naming():
            problem.side["graph"] = graph = neighbors_by_row(problem.space, self.count, "auto", problem.seed)
        self.found[key] = graph, time.monotonic() - started
        return 0
