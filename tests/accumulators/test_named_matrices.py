import pandas as pd
import pytest

from streamcm import ConfusionMatrix, InputError


def test_a_crosstab_with_margins_is_refused():
    table = pd.crosstab(pd.Series([*"aab"]), pd.Series([*"abb"]), margins=True)
    with pytest.raises(InputError, match="'All' holds totals"):
        ConfusionMatrix.from_matrix(table)


def test_headings_are_not_taken_for_classes():
    table = pd.DataFrame([[5, 1], [2, 7]], ["Actual 0", "Actual 1"], ["Pred 0", "Pred 1"])
    with pytest.raises(InputError, match="share no class"):
        ConfusionMatrix.from_matrix(table)
