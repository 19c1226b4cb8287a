import pandas as pd
import pytest

from streamcm import ClassProbabilities, ConfusionMatrix, InputError


def test_a_crosstab_with_margins_is_refused():
    table = pd.crosstab(pd.Series([*"aab"]), pd.Series([*"abb"]), margins=True)
    with pytest.raises(InputError, match="'All' holds totals"):
        ConfusionMatrix.from_matrix(table)


def test_headings_are_not_taken_for_classes():
    table = pd.DataFrame([[5, 1], [2, 7]], ["Actual 0", "Actual 1"], ["Pred 0", "Pred 1"])
    with pytest.raises(InputError, match="share no class"):
        ConfusionMatrix.from_matrix(table)


def test_probability_columns_are_found_by_name_and_never_guessed_by_order():
    pets = ClassProbabilities(["cat", "dog"])
    pets.update_many(["cat"], pd.DataFrame({"dog_prob": [0.1], "cat_prob": [0.9]}))
    assert pets.metric("accuracy") == 1
    with pytest.raises(InputError, match="a probability for each"):
        pets.update_many(["cat"], pd.DataFrame({"p_dog": [0.1], "p_oops": [0.9]}))
