"""The choice among passes, on made-up scores."""

import math
from types import SimpleNamespace

from pfplab.analysis.adapting.corrections import Variant
from pfplab.analysis.adapting.scoring import CandidateScore
from pfplab.analysis.adapting.search import Candidate, Search, add_shortcuts, most_error, ranked
from pfplab.network.adaptation import Shortcut

LIMIT = most_error(CandidateScore(None, error=1.0, work=100), holds=False)
SHORTCUTS = [Shortcut((i,), "own") for i in range(8)]


def candidate(error, work, variant=None):
    return Candidate(None, CandidateScore(None, error, work), variant)


def test_the_least_error_for_its_work_comes_first_unless_it_is_worse_than_given():
    order = [candidate(0.7, 30), candidate(0.5, 100), candidate(1.1, 50), candidate(1.0, 100), candidate(2.0, 5)]
    assert ranked(order[::-1], LIMIT) == order


def test_the_one_harmful_shortcut_is_left_out():
    def fitted(variant):
        return candidate(0.5 + 0.3 * (SHORTCUTS[5] in variant.shortcuts), 100 - len(variant.shortcuts), variant)

    found = add_shortcuts(fitted(Variant(9, False)), SHORTCUTS, fitted, LIMIT, tries=24)
    assert found.variant.shortcuts == set(SHORTCUTS) - {SHORTCUTS[5]}
    assert (found.score.error, found.score.work) == (0.5, 93)


def test_small_losses_do_not_add_up():
    def fitted(variant):
        return candidate(0.5 * 1.06 ** len(variant.shortcuts), 100, variant)

    assert len(add_shortcuts(fitted(Variant(9, False)), SHORTCUTS, fitted, LIMIT, tries=24).variant.shortcuts) == 2


def test_a_pass_that_holds_narrowly_is_not_traded_for_a_cheaper_and_worse_one():
    assert most_error(CandidateScore(None, 0.2, 100), holds=True) == 0.2
    assert most_error(CandidateScore(None, 0.1, 100), holds=True) == 1.15 * 0.1


def test_no_shortcut_is_taken_that_loses_too_much_worth(monkeypatch):
    def fitted(_, variant):
        return Candidate(None, CandidateScore(variant, 0.5, 100 - len(variant.shortcuts)), variant)

    def measure(score):
        return [SimpleNamespace(worth=40 if SHORTCUTS[2] in score.outputs.shortcuts else 200)]

    monkeypatch.setattr(Search, "fitted", fitted)
    monkeypatch.setattr(Search, "_calibrated", lambda _, candidate: candidate)
    scorer = SimpleNamespace(measure=measure, faults=lambda _: [])
    search = Search(scorer, None, None, 0, False, lambda _: SHORTCUTS, 24, None)
    found = search._with_shortcuts(search.fitted(Variant(9, False)), LIMIT, least_worth=100)
    assert found.variant.shortcuts == set(SHORTCUTS) - {SHORTCUTS[2]}


def test_a_free_shortcut_is_taken_only_if_the_error_does_not_grow(monkeypatch):
    losses = {Shortcut((0,), "own"): 1.1, Shortcut((1,), "largest"): 0.8, Shortcut((2,), "own-rank"): 1.1}
    losses |= {Shortcut((2,), "passed-rank"): 1.0}

    def fitted(_, variant):
        return candidate(0.5 * math.prod(losses[each] for each in variant.shortcuts), 100, variant)

    monkeypatch.setattr(Search, "fitted", fitted)
    monkeypatch.setattr(Search, "_calibrated", lambda _, candidate: candidate)
    scorer = SimpleNamespace(measure=lambda _: [SimpleNamespace(worth=200)], faults=lambda _: [])
    search = Search(scorer, None, None, 0, False, lambda _: list(losses), 3, None)
    chosen = search._with_shortcuts(search.fitted(Variant(9, False)), LIMIT, least_worth=100)
    assert {each.kind for each in chosen.variant.shortcuts} == {"own"}
    found = search._with_free_shortcuts(chosen, least_worth=100)
    assert {each.kind for each in found.variant.shortcuts} == {"own", "largest", "passed-rank"}
