"""`streamcm demo`: watch a river model learn, with no files and no network."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import click

from streamcm.accumulators.confusion import ConfusionMatrix
from streamcm.counting.retention.windows import Last
from streamcm.display.figures import check_plot_path, save_figure
from streamcm.display.heatmap import ASCII_BLOCKS, BLOCKS, shaded
from streamcm.display.text import metric_text, visible
from streamcm.storage.states import load

_WINDOW, _WORKERS = 300, 4
_EARLY_REPORTS, _REPORT_EVERY = (30, 100), 330
_INTRODUCTION = """\
A logistic model from river learns what a patch of an outdoor photograph shows.
It predicts each patch before it is told the answer, and streamcm keeps score.
Data: Image Segmentation, by the Vision Group of the University of Massachusetts,
from the UCI Machine Learning Repository, as bundled with river."""


@click.command("demo")
@click.option("--plot", metavar="FILE", help="Save the heatmap as a picture too.")
def command(plot: str | None) -> None:
    """Watch a river model learn a real data set. Needs no files and no network."""
    if plot is not None:
        check_plot_path(plot)
    click.echo(_INTRODUCTION)

    _heading("1. Running metrics, readable after any event")
    whole, recent = ConfusionMatrix(), ConfusionMatrix(window=Last(_WINDOW))
    workers = [ConfusionMatrix() for _ in range(_WORKERS)]
    _row("events", "accuracy", "macro F1", f"accuracy, Last({_WINDOW})")
    for number, (true, predicted) in enumerate(predictions(), 1):
        for matrix in (whole, recent, workers[number % _WORKERS]):
            matrix.update(true, predicted)
        if number in _EARLY_REPORTS or number % _REPORT_EVERY == 0:
            _progress(whole, recent)
    _progress(whole, recent)

    _heading("2. The last window, which has forgotten the early mistakes")
    click.echo(repr(recent))

    _heading(f"3. A merge of {_WORKERS} workers that each saw part of the stream")
    for number, worker in enumerate(workers, 1):
        click.echo(f"worker {number}  {_score(worker)}")
    merged = ConfusionMatrix()
    for worker in workers:
        merged.merge(load(worker.to_bytes()))  # as if it came from another machine
    same = merged.to_arrow().equals(whole.to_arrow())
    click.echo(f"merged    {_score(merged)}")
    click.echo(f"Equal to the single stream's matrix in every cell: {'yes' if same else 'NO'}")

    _heading("4. The heatmap of the whole stream")
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    click.echo(shaded(whole, BLOCKS if unicode else ASCII_BLOCKS))
    for actual, guess, amount in whole.most_confused(1):
        click.echo(f"The commonest mistake: {actual} taken for {guess}, {amount} times.")
    if plot is None:
        click.echo("\nFor a picture: streamcm demo --plot heatmap.png")
    else:
        save_figure(lambda figure: whole.plot(figure=figure), plot)
        click.echo(f"\nSaved the heatmap as {visible(plot)}")


def predictions() -> Iterator[tuple[str, str]]:
    """The true and predicted class of each patch, from the first that the model can guess."""
    from river import datasets, linear_model, optim, preprocessing

    model = preprocessing.StandardScaler() | linear_model.SoftmaxRegression(optim.SGD(0.1))
    for features, true in datasets.ImageSegments():
        predicted = model.predict_one(features)
        if predicted is not None:
            yield true, predicted
        model.learn_one(features, true)


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _row(events: str, accuracy: str, f1: str, recent: str) -> None:
    click.echo(f"{events:>6}  {accuracy:>8}  {f1:>8}  {recent:>19}")


def _progress(whole: ConfusionMatrix, recent: ConfusionMatrix) -> None:
    values = whole.accuracy(), whole.f1(average="macro"), recent.accuracy()
    _row(f"{whole.n:,}", *map(metric_text, values))


def _score(matrix: ConfusionMatrix) -> str:
    return f"{matrix.n:>5,} events, accuracy {metric_text(matrix.accuracy())}"
