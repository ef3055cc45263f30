import pandas as pd

from pfplab.results.base import TabularResult


class Named(TabularResult):
    def __init__(self, name, rows):
        self.name, self.rows = name, rows

    def _heading(self):
        return [f"Above {self.name}"]

    def _formatted(self):
        return pd.DataFrame({self.name: [self.name] * self.rows}, index=[self.name] * self.rows)

    def _notes(self):
        return [f"Below {self.name}"]


def test_a_users_text_stays_text_in_every_part():
    result = Named("<b>", 1)
    assert repr(result).count("<b>") == result._repr_html_().count("&lt;b&gt;") == 5
    assert "<b>" not in result._repr_html_()


def test_a_table_without_rows_is_left_out():
    assert repr(Named("x", 0)) == "Above x\n\nBelow x"
    assert "<table" not in Named("x", 0)._repr_html_()
