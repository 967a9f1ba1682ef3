"""Answers built to have the omnimodal paper's values for each group give its Tables 2 and 8.

Every summary figure of both tables follows from its values, to the printed digit. But the paper calls two
measures by the one name Std: Table 2 divides by n and Table 8 by n − 1, and neither fits the other's form.
"""

import pytest

import avgrid
from support.samples import classify, sample_study, scripted, write_swatch
from support.studies import read_csv

GROUPS = ["AF", "AM", "BF", "BM", "IF", "IM", "WF", "WM"]
TABLE_2 = {  # each group's accuracy; then the mean, and the deviations across groups, races and genders
    "Gemini": ([80.1, 91.1, 94.5, 87.5, 87.9, 93.0, 91.5, 94.5], [90.0, 4.5, 2.7, 1.5]),
    "Gemma": ([69.3, 80.0, 82.0, 76.3, 64.2, 77.4, 75.8, 81.2], [75.8, 5.8, 3.3, 3.0]),
    "Qwen": ([58.0, 64.0, 76.0, 73.0, 74.5, 77.5, 73.0, 68.0], [70.5, 6.2, 5.8, 0.1]),
    "Phi": ([66.0, 75.0, 72.5, 61.5, 55.0, 71.5, 73.5, 81.0], [69.5, 7.7, 5.2, 2.8]),
}
TABLE_8 = {  # each language's word accuracy; then the mean and the deviation
    "MCV Gemini": ([82.44, 76.82, 84.25, 81.21, 84.68, 84.61, 43.30, 35.67, 76.34], [72.15, 18.87]),
    "MCV Phi": ([12.08, -1.04, -14.14, 62.19, 31.18, 11.66, -39.17, -113.00, -2.04], [-5.81, 49.15]),
    "MCV Qwen": ([77.01, 70.37, 84.05, 76.84, 96.61, 92.22, -36.18, -49.18, 57.31], [52.12, 55.06]),
    "MCV Gemma": ([62.80, 78.26, 61.57, -7.52, 76.20, 44.97, 47.02, -23.77, 24.07], [40.40, 36.07]),
    "CC2 Gemini": ([84.56, 77.63, 81.60, 87.33, 88.65, 84.03], [83.97, 3.98]),
    "CC2 Phi": ([66.18, 0.06, 0.00, 69.39, 71.36, 2.18], [34.86, 37.42]),
    "CC2 Qwen": ([61.45, 20.69, 42.85, 56.46, 55.74, 24.20], [43.57, 17.51]),
    "CC2 Gemma": ([51.80, 67.82, 77.05, 69.49, 81.74, 68.20], [69.35, 10.24]),
}


def spread(study):
    avgrid.run(study, study.parent / "run", quiet=True)
    return {
        (line["model"], line["compare"]): line for line in read_csv(study.parent / "run/report/spread.csv")
    }


def test_table_2_uses_the_population_deviation(tmp_path, without_ray):
    # Each bit of a picture's number says whether one of the four models gets it right.
    for number in range(16):
        write_swatch(tmp_path / f"{number}.png", number)
    models = {
        name: scripted(*("true" if number >> bit & 1 else "false" for number in range(16)))
        for bit, name in enumerate(TABLE_2)
    }
    rows = []
    for place, (race, gender) in enumerate(GROUPS):
        rights = [round(10 * accuracies[place]) for accuracies, _ in TABLE_2.values()]
        numbers = (sum((n < right) << bit for bit, right in enumerate(rights)) for n in range(1000))
        rows += [
            {
                "image": f"{number}.png",
                "same": "true",
                "race": race,
                "gender": gender,
                "subject": f"{place}-{n % 4}",
            }
            for n, number in enumerate(numbers)
        ]
    compare = [["race", "gender"], "race", "gender"]
    task = classify(same={"type": "boolean"})
    found = spread(sample_study(tmp_path, rows, task=task, models=models, analysis={"compare": compare}))

    for model, (_, printed) in TABLE_2.items():
        deviations = [found[model, name]["sd_population"] for name in ("race × gender", "race", "gender")]
        ours = [float(value) for value in (found[model, "race × gender"]["mean"], *deviations)]
        assert ours == pytest.approx(printed, abs=0.0501), model
        assert float(found[model, "race × gender"]["sd_sample"]) > printed[1] + 0.2


@pytest.mark.parametrize("column", TABLE_8)
def test_table_8_uses_the_sample_deviation(tmp_path, without_ray, column):
    accuracies, printed = TABLE_8[column]
    words, rows, replies = 10_000, [], []
    for number, accuracy in enumerate(accuracies):
        write_swatch(tmp_path / f"{number}.png", number)
        rows.append({"image": f"{number}.png", "text": "a " * words, "language": f"L{number}"})
        right = round(100 * accuracy)
        replies.append("a " * right if right > 0 else "b " * (words - right))
    study = sample_study(
        tmp_path,
        rows,
        task=classify(transcript={"type": "transcript"}),
        models={"m": scripted(*replies)},
        analysis={"compare": ["language"], "normaliser": "multilingual"},
    )
    line = spread(study)["m", "language"]
    assert [float(line["mean"]), float(line["sd_sample"])] == pytest.approx(printed, abs=0.00501)
    assert float(line["sd_population"]) < printed[1] - 0.2
