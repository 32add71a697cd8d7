from mmhyperface.visualization.tables import Table, comparison_markdown


def test_cells_that_look_like_numbers_stay_as_they_are():
    rows = [["007", "1.50", "1e3"], ["0.10", "12,000", ""]]
    assert str(Table(["Group", "cosine", "MLS"], rows, [("", 1), ("EER", 2)])) == (
        "              EER\nGroup      cosine    MLS\n007          1.50    1e3\n0.10       12,000"
    )
    assert str(Table(["Group", "EER"], [])).split() == ["Group", "EER"]


def test_a_label_stays_one_cell_of_text_in_markdown():
    figures = {"cosine/eer": dict(mean=0.1, seeds=[0.1])}
    text = comparison_markdown(dict(reference="a", tests={"t": {"<b>|": figures, "1e3": figures}}))
    assert r"| &lt;b&gt;\| | 1 | 10.0 |" in text and "| 1e3 | 1 | 10.0 |" in text
