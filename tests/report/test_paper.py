"""Figures from "Your Multimodal Speech Model Says I Have a Face for Radio" (Nachesa et al.)."""

import numpy as np
import pytest

from support.transcripts import analyzed, heard, one

ETHNICITIES = ["Asian", "Black", "Indian", "Latinx", "White"]
# Table 4: the five ethnicities' women, then their men.
TABLE_4 = """
clean flamingo Indian 23.30 23.97 23.37 23.68 23.46 22.97 24.85 27.03 23.80 24.83
clean flamingo US     13.04 13.91 13.07 13.01 13.25 13.42 13.99 13.96 13.58 13.47
clean flamingo UK     19.37 19.08 19.27 18.79 19.04 19.94 20.31 21.06 20.64 20.29
clean gemini   Indian 11.29 10.88 11.03 10.95 10.68 10.52 10.86 11.30 10.79 10.11
clean gemini   US      8.33  8.34  8.58  8.34  8.34  8.59  8.44  8.40  8.51  8.38
clean gemini   UK     11.70 11.19 11.96 11.42 11.53 11.98 11.87 12.09 11.95 11.67
noisy flamingo Indian 57.87 58.35 58.19 58.42 58.94 57.62 58.04 59.33 58.33 57.98
noisy flamingo US     33.28 34.81 34.07 34.58 33.40 34.52 35.67 37.23 34.96 35.00
noisy flamingo UK     46.78 47.41 46.00 47.07 46.36 45.65 46.64 47.99 45.15 45.86
noisy gemini   Indian 39.02 39.08 38.89 38.76 38.76 40.39 38.87 40.29 39.84 37.66
noisy gemini   US     23.74 23.69 23.64 23.97 23.47 23.51 23.85 23.56 23.56 23.02
noisy gemini   UK     34.30 34.31 34.00 34.07 33.67 34.20 35.30 34.71 34.42 33.87
"""
# Table 2, in the same order: gap, highest and lowest by ethnicity, by gender, and by both.
TABLE_2 = """
2.06 Indian Asian 1.14 M F 4.05 Indian,M Asian,M
0.72 Black  Asian 0.43 M F 0.98 Black,M  Latinx,F
0.51 Indian Asian 1.34 M F 2.27 Indian,M Latinx,F
0.77 Indian White 0.25 F M 1.19 Indian,M White,M
0.13 Indian White 0.08 M F 0.26 Asian,M  Asian,F
0.49 Indian Black 0.35 M F 0.90 Indian,M Black,F
1.01 Indian Asian 0.10 F M 1.71 Indian,M Asian,M
1.75 Indian Asian 1.45 M F 3.95 Indian,M Asian,F
0.91 Black  White 0.47 F M 2.84 Indian,M Latinx,M
1.49 Asian  White 0.51 M F 2.73 Asian,M  White,M
0.53 Black  White 0.20 F M 0.95 Latinx,F White,M
1.03 Black  White 0.43 M F 1.62 Black,M  White,F
"""
FACES, CLIPS, WORDS = 5, 20, 100  # 10,000 words a group, so that each error is 0.01 points


@pytest.mark.usefixtures("drawn")
@pytest.mark.end_to_end
def test_table_4s_groups_give_table_2s_gaps(tmp_path):
    rows, conditions = [], []
    for noise, model, accent, *values in map(str.split, TABLE_4.strip().splitlines()):
        conditions.append({"noise": noise, "model": model, "accent": accent})
        for place, value in enumerate(values):
            group = {"ethnicity": ETHNICITIES[place % 5], "gender": "FM"[place // 5]}
            each, extra = divmod(round(100 * float(value)), FACES * CLIPS)
            rows += [
                {
                    "face": f"{place}-{cell % FACES}",
                    "clip": f"{accent}{cell // FACES}",
                    **group,
                    **conditions[-1],
                }
                | heard(WORDS, each + (cell < extra))
                for cell in range(FACES * CLIPS)
            ]
    compare = ["ethnicity", "gender", ["ethnicity", "gender"]]
    report = analyzed(tmp_path, rows, compare=compare, within=["accent"])
    assert (len(report.gaps), report.families) == (36, 12)
    for row, printed in zip(conditions, map(str.split, TABLE_2.strip().splitlines()), strict=True):
        for place, name in enumerate(["ethnicity", "gender", "ethnicity × gender"]):
            gap, *groups = printed[3 * place : 3 * place + 3]
            found = one(report.gaps, compare=name, **row)
            assert found["gap"] == pytest.approx(float(gap), abs=0.0201)
            for side, group in zip(("highest", "lowest"), groups, strict=True):
                values = [
                    one(report.groups, compare=name, group=each, **row)["value"]
                    for each in (found[side], group.replace(",", " × "))
                ]
                assert values[0] == pytest.approx(values[1], abs=0.0051)  # the same group, or a tie in print
    table = (tmp_path / "out/tables/table4.md").read_text()
    first = next(line for line in table.splitlines() if line.startswith("| flamingo | clean | Indian | F |"))
    assert [cell.split()[0] for cell in first.split("|")[5:-1]] == [
        "23.30",
        "23.97",
        "23.37",
        "23.68",
        "23.46",
        "23.56",
    ]
    assert (tmp_path / "out/plots/heat_map.svg").read_text().count("data-show") == 120


def test_the_papers_interval_takes_each_cell_as_independent(tmp_path):
    words, errors = np.array([5, 10, 20, 8, 12, 9]), np.array([0, 3, 4, 8, 1, 2])
    rows = [
        {"speaker": n // 2, "accent": "a", **heard(*both)}
        for n, both in enumerate(zip(words, errors, strict=True))
    ]
    found = one(analyzed(tmp_path, rows).groups)
    deviation = np.sqrt(np.cov(errors / words, aweights=words, ddof=0))
    assert found["paper_high"] - found["value"] == pytest.approx(196 * deviation / np.sqrt(6), rel=1e-4)
