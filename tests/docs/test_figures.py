"""The published ratios and chart follow from the published speeds."""

import pytest

from tests.docs import chart


@pytest.mark.parametrize("heading", ["NVIDIA H100", "Other families, and images", "CPU", "An older CPU"])
def test_each_ratio_is_our_speed_over_the_peers(heading):
    rows = chart.table(heading)
    assert rows
    for _, _, ours, peer, ratio, *_ in rows:
        assert chart.number(ratio) == pytest.approx(chart.number(ours) / chart.number(peer), abs=0.051)


def test_the_chart_shows_the_table():
    assert chart.CHART.read_text() == chart.draw(), "run `python -m tests.docs.chart`"


def test_the_readme_quotes_the_table_with_its_caveats():
    readme = " ".join((chart.DOCS.parent / "README.md").read_text().split())
    rows = {row[1]: row[2:5] for row in chart.table("NVIDIA H100") if row[0] == "27b"}
    plain, mtp = rows["Decode"], rows["MTP"]
    quoted = (
        f"{plain[0]} tokens a second, and {mtp[0]} with MTP, where llama.cpp does {plain[1]} and {mtp[1]}"
    )
    assert f"{quoted}. With 8 clients samebit is {chart.number(rows['8 clients'][2])} times" in readme
    assert "one launch" in readme and "on one card" in readme and "built to be draftable" in readme
