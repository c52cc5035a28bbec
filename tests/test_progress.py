"""What a call that turns out slow shows, without being asked."""

import io
import sys
import threading

import pytest

import torchreduce as tr
from tests.support import blobs, quick
from torchreduce.core.solver import DirectSolver
from torchreduce.methods.neighbors.tsne_layout import TSNELayout
from torchreduce.runtime import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.changed = is_terminal, threading.Condition()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def shows(self, text, seconds=60):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), seconds)


def impatient_screen(monkeypatch, is_terminal=True):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_DRAWINGS", 0.01)
    monkeypatch.setattr(sys, "stdout", Screen(is_terminal))
    return sys.stdout


def before_each_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *a, **k: (action(self), original(self, *a, **k))[1])


def test_a_single_long_step_shows_the_time(monkeypatch):
    screen, seen = impatient_screen(monkeypatch), []
    before_each_call(monkeypatch, DirectSolver, "step", lambda _: seen.append(screen.shows("PCA: 00:0")))
    tr.PCA().fit(blobs())
    assert seen == [True]
    assert "\n" not in screen.getvalue()
    assert screen.getvalue().split("\r")[-2].isspace()  # it is erased


def test_steps_are_counted(monkeypatch):
    screen, seen = impatient_screen(monkeypatch), []
    before_each_call(
        monkeypatch, TSNELayout, "step", lambda fit: fit.iteration == 30 and seen.append(screen.shows("4/13"))
    )
    quick("tsne").fit(blobs())
    assert seen == [True]


def test_choose_k_counts_its_fits_and_they_show_nothing(monkeypatch):
    screen, seen = impatient_screen(monkeypatch), []
    before_each_call(
        monkeypatch,
        tr.MetricMDS,
        "solve",
        lambda mds: mds.n_components == 3 and seen.append(screen.shows("2/3")),
    )
    tr.analysis.choose_k(blobs(), "metric_mds", [1, 2, 3], n_init=1)
    assert seen == [True]
    assert "Choosing k" in screen.getvalue()
    assert "MDS" not in screen.getvalue()


@pytest.mark.parametrize(("is_terminal", "verbose"), [(False, "auto"), (True, False)])
def test_a_log_or_a_quiet_model_shows_nothing(is_terminal, verbose, monkeypatch):
    screen = impatient_screen(monkeypatch, is_terminal)
    before_each_call(monkeypatch, DirectSolver, "step", lambda _: screen.shows("PCA", 0.2))
    tr.PCA(verbose=verbose).fit(blobs())
    assert screen.getvalue() == ""
