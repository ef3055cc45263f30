"""Put the explorer's numbers into its picture."""

import re
from typing import Any, cast

import numpy as np

from pfplab.distributions.gaussian import unchecked
from pfplab.fidelity.evaluation import prediction_of
from pfplab.fidelity.measure import TRUSTED
from pfplab.plots.dashboard.canvas import FAINT, HEIGHT, Canvas, wrapped
from pfplab.plots.dashboard.example import InputPanel
from pfplab.plots.dashboard.maps import LayerMaps
from pfplab.plots.dashboard.outputs import PINNED, AnswerPanels, OutputPanels
from pfplab.plots.dashboard.overview import OverviewPanel
from pfplab.plots.dashboard.pixels import PixelPanels
from pfplab.plots.theme import MAX_SHOWN, PFP, SAMPLING, shown_classes
from pfplab.prediction.view import TaskView
from pfplab.results.answers import Answer
from pfplab.widgets.explorer.experiment import Experiment, Readout, Settings
from pfplab.widgets.explorer.survey import Survey


class Screen:
    """The panels of one experiment. Show an example and an overview, then take ``canvas.png()``."""

    def __init__(self, experiment: Experiment, view: TaskView) -> None:
        self._experiment, self._view, self.canvas = experiment, view, Canvas()
        self.overview = OverviewPanel(self.canvas, view.quantity, TRUSTED.ratio)
        self._input = InputPanel(self.canvas, experiment.inputs.kind)
        rows = 1 if view.is_one_at_a_time else min(len(view.row_names), MAX_SHOWN)
        self._outputs: Any = (
            PixelPanels(self.canvas, view.map_titles, view.names)
            if experiment.net.head.has_pixels
            else OutputPanels(self.canvas, view.titles, view.row_names, rows)
        )
        self._answers = AnswerPanels(self.canvas, view.titles)
        self._maps = LayerMaps(self.canvas)
        self._settings = self.canvas.text(8, HEIGHT - 30, color=FAINT, size=7.5, va="top")
        self._surveyed: Any = None

    def show_example(self, result: Readout, s: Settings, target: int, layer_name: str) -> None:
        view, edit = self._view, s.edit
        self._show_input(result.x, edit.column if edit.shift else None)
        predictions = {PFP: result.one_pass, SAMPLING: result.sampled} | ({PINNED: result.pinned} if s.pinned else {})
        y = None if edit.source.y is None else edit.source.y[edit.index]
        if self._experiment.net.head.has_pixels:
            true_map = None if y is None else cast(Any, view).true_map(y, target)
            self._outputs.show(true_map, {method: each._maps(0, target) for method, each in predictions.items()})
            answers = {method: view.answer(each, np.array([target])) for method, each in predictions.items()}
        else:
            answers = self._show_vector(result, predictions, y, target)
        example = edit.source.name + f", number {edit.index}" * (len(edit.source.x) > 1)
        changes = edit.describe(self._experiment.inputs)
        truth = "" if y is None else f". True{' before the changes' * bool(changes)}: {view.truth(y, target)}"
        self._answers.show(example + truth, answers)
        self._answers.show_times(dict(zip(predictions, result.seconds, strict=True)), s.draws)
        self._maps.show(layer_name, self._experiment.layer_mode(s), result.layer[0], result.layer_sampled[0], s.draws)
        methods = {PFP: s.method, PINNED: s.pinned}
        words = [f"{name}: {self._experiment.describe(method)}." for name, method in methods.items() if method]
        words.append(f"Sampling: {s.draws:,} draws, seed {self._experiment.seed}.")
        words.append(f"Input: {', '.join(changes) or 'unchanged'}.")
        self._settings.set_text(wrapped(" ".join(words), 185, lines=2))

    def show_overview(self, surveys: list[Survey], s: Settings, target: int) -> None:
        """The surveys of the method and of any pinned one, as far as they have come."""
        survey, view = surveys[0], self._view
        state = survey.source, target, [each.comparison for each in surveys]
        if state != self._surveyed:
            self._surveyed, pairs, wrong = state, {}, None
            for method, each in zip((PFP, PINNED), surveys, strict=False):
                if each.comparison:
                    pairs[method] = np.array([view.information(predicted(each, m), target) for m in (SAMPLING, PFP)])
            count = pairs[PFP].shape[1] if PFP in pairs else 0
            if count and survey.y is not None:
                wrong = view.wrongness(predicted(survey, PFP), survey.y, target) > view.tolerated
            verdict = survey.comparison.verdict if count else None
            words = "Comparing the pass with sampling…" if verdict is None else split_verdict(survey)[0]
            total = len(survey.source.x)
            heading = f"All {total:,} examples" if count == total else f"First {count:,} of {total:,}"
            trusted = None if verdict is None else verdict.trusted
            self.overview.show(f"{heading}, {survey.n:,} draws", words, trusted, pairs, wrong, view.wrong)
        self.overview.mark(s.edit.index if s.edit.source is survey.source else None)

    def _show_vector(self, result: Readout, predictions: dict[str, Any], y: Any, target: int) -> dict[str, Answer]:
        """Draw the outputs and the prediction, and return each method's answer."""
        view, passes = self._view, {PFP: result.logits, PINNED: result.pinned_logits}
        weights = map(view.weights, predictions.values())
        rows = np.array([target]) if view.is_one_at_a_time else shown_classes(np.max([*weights], axis=0))
        shown = {
            name: unchecked(g.mean.ravel()[rows], g.var.ravel()[rows]) for name, g in passes.items() if g is not None
        }
        draws = np.asarray(result.draws).reshape(len(result.draws), -1)[:, rows]
        self._outputs.show_outputs([view.row_names[k] for k in rows], shown, draws)
        answers = {method: view.answer(prediction, rows) for method, prediction in predictions.items()}
        self._outputs.show_predictions(answers, *view.scale(list(answers.values()), y, target))
        return answers

    def _show_input(self, x: np.ndarray, changed_column: int | None) -> None:
        inputs = self._experiment.inputs
        if inputs.kind == "picture":
            self._input.picture(inputs.picture(x))
        elif inputs.kind == "signal":
            data = inputs.first.x.reshape(len(inputs.first.x), -1, x.shape[-1])
            self._input.signal(x.reshape(data.shape[1:]), data.min(axis=(0, 2)), data.max(axis=(0, 2)))
        else:
            oddness = (np.abs(x - inputs.first.x.mean(axis=0)) / np.where(inputs.spread, inputs.spread, 1)).ravel()
            oddness[np.arange(x.size) == changed_column] = np.inf
            self._input.table(inputs.columns, x.ravel(), oddness)


def predicted(survey: Survey, method: str) -> Any:
    """A method's prediction for the examples that a survey has compared."""
    return prediction_of(survey.comparison.familiar[method])


def split_verdict(survey: Survey) -> tuple[str, str]:
    """The finding, and the advice that follows it."""
    finding, *advice = re.split(r" (?=It fails)", survey.comparison.verdict.text, maxsplit=1)
    return finding, "".join(advice)


def ranked(survey: Survey, kind: str, view: TaskView, target: int) -> list[int]:
    """The compared examples that are most "disagreeing", "uncertain" or "wrong", the worst first."""
    if kind == "disagreeing":
        return survey.comparison.examples.index.tolist()
    prediction, y = predicted(survey, PFP), survey.y
    if kind == "uncertain":
        return np.argsort(-view.uncertainty(prediction, target), kind="stable").tolist()
    wrongness = np.zeros(0) if y is None else view.wrongness(prediction, y, target)
    return np.argsort(-wrongness, kind="stable")[: np.count_nonzero(wrongness > 0)].tolist()
