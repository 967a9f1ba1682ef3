"""What the figures show and leave out, their files, and `report.figure`."""

import itertools
import json
import pickle
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import avgrid
from avgrid.errors import InputError
from avgrid.report import build
from avgrid.report.render import page_figures
from avgrid.report.render.plots import lettering, sheet
from avgrid.report.sections import curves, figure_rows, figures, first_screen
from support import spoken
from support.studies import read_csv
from support.transcripts import analyzed, faces, lines, one, speakers

CENSUS = "American Indian or Alaska Native", "Native Hawaiian or Other Pacific Islander"
ODD = r"_$a_b$ \x <b>&"


def shown(report, name):
    return report._figures[name].drawing.shown


def note(report, name):
    return report._figures[name].note


def texts(figure):
    found = figure.findobj(matplotlib.text.Text)
    return [text for text in found if text.get_visible() and text.get_text().strip()]


def said(figure):
    return [" ".join(text.get_text().split()) for text in texts(figure)]


def assert_nothing_is_cut_or_overlaps(figure):
    figure.draw_without_rendering()
    boxes = [(text.get_text(), text.get_window_extent().padded(-2)) for text in texts(figure)]
    assert len(boxes) > 5
    assert not [name for name, box in boxes if not all(figure.bbox.contains(*x) for x in box.corners())]
    assert not [
        (a, b) for (a, first), (b, second) in itertools.combinations(boxes, 2) if first.overlaps(second)
    ]


@pytest.fixture(scope="module")
def accents(tmp_path_factory):
    """Two models that disagree on who is served worse, and two speakers whose answers run away."""
    rows = speakers({"indian": 0.4, "us": 0.1, ODD: 0.2}, model="old")
    rows += speakers({"indian": 0.1, "us": 0.3, ODD: 0.1}, model="new", seed=1)
    for model in ("old", "new"):
        rows += [row | {"hypothesis": "la " * 100} for row in speakers({"wales": 0}, 2, model=model)]
    return analyzed(tmp_path_factory.mktemp("accents"), rows)


@pytest.fixture(scope="module")
def census(tmp_path_factory):
    rows = [
        row | {"gender": ("female", "male")[int(row["face"][-1]) % 2]}
        for noise, rate in (("clean", 0.2), ("babble in a crowded restaurant", 0.7))
        for row in faces(dict(zip(CENSUS, (rate, 0.1), strict=True)), size=12, noise=noise)
    ]
    return analyzed(tmp_path_factory.mktemp("census"), rows, compare=["group", ["group", "gender"]])


def test_groups_are_sorted_with_the_models_side_by_side_and_the_untested_last(accents):
    points = shown(accents, "groups").points
    order = ("indian", "us", ODD, "wales")
    assert [(p.line["group"], p.series) for p in points] == [*itertools.product(order, ("old", "new"))]
    (axes,) = accents.figure("groups").axes
    marks = {line.get_marker(): list(line.get_xdata()) for line in axes.lines}
    for marker, model in (("o", "old"), ("s", "new")):
        assert marks[marker] == [one(accents.groups, model=model, group=x)["value"] for x in order[:3]]
    drawn = sorted(tuple(x[:, 0]) for each in axes.collections[1:] for x in each.get_segments())
    assert drawn == sorted((x["low"], x["high"]) for x in lines(accents.groups) if x["group"] != "wales")


def test_an_untested_group_is_marked_and_kept_off_the_scale(accents):
    figure = accents.figure("groups")
    assert figure.axes[0].get_xlim()[1] < 100
    assert {"(500.00)", "(too few to test)"} <= {*said(figure)}
    assert "wales" not in " ".join(said(accents.figure("gaps")))


def test_a_gap_that_another_model_reverses_lies_across_zero(accents):
    old, new = (p for p in shown(accents, "gaps").points if p.step == "indian − us")
    line = one(accents.pairs, model="new", highest="us", lowest="indian")
    assert old.value > 0 and (new.value, new.low, new.high) == (-line["gap"], -line["high"], -line["low"])


def test_the_one_significant_row_leads_and_a_cut_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(figure_rows, "_MOST_MARKS", 4)
    monkeypatch.setattr(figures, "_MOST_SQUARES", 8)
    rows = [
        row | {"speaker": f"{n}{row['speaker']}", "side": "lr"[int(row["speaker"][1:]) % 2]}
        for n in range(5)
        for row in speakers({"a": 0.8 if n == 4 else 0.1, "b": 0.1}, 10, 1, site=f"s{n}", seed=n)
    ]
    report = analyzed(tmp_path, rows, within=["site"], compare=[["accent", "side"]])
    assert {x["site"] for x in lines(report.pairs) if x["p_adjusted"] <= 0.05} == {"s4"}
    for name in ("gaps", "groups"):
        assert {point.line["site"] for point in shown(report, name).points} == {"s4"}
    assert "s4" in {point.line["site"] for point in shown(report, "heat_map").points}
    assert "4 of 20 rows" in note(report, "groups") and "2 of 5 panels" in note(report, "heat_map")
    assert "4 of 8 rows" in " ".join(said(report.figure("gaps")))
    assert "This shows" not in " ".join(said(report.figure("gaps", rows="all")))
    assert "By accent × side, site s3" in said(report.figure("groups", rows="all"))


def test_every_significant_pair_is_drawn_however_many(tmp_path, monkeypatch):
    rows = speakers({f"g{n}-": 0.05 + 0.8 * (n % 2) for n in range(20)}, 10, 1)
    report = analyzed(tmp_path, rows)
    significant = {(x["highest"], x["lowest"]) for x in lines(report.pairs) if x["p_adjusted"] <= 0.05}
    assert len(significant) == 100 and "This shows" not in note(report, "gaps")
    assert {tuple(p.step.split(" − ")) for p in shown(report, "gaps").points} == significant
    monkeypatch.setattr(figures, "_MOST_ON_PAGE", 50)
    report = analyzed(tmp_path, rows)
    assert "100 gaps are significant" in note(report, "gaps")
    assert len(report._figures["gaps"].drawing.lines) == 1
    assert {tuple(p.step.split(" − ")) for p in shown(report, "gaps").points} == significant
    assert "significant" not in shown(report, "gaps").foot


def test_the_first_figure_fits_a_phone_and_holds_its_gaps_groups(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(build, "opening_of", lambda *x: seen.append(x[0]) or first_screen.opening_of(*x))
    rates = {f"g{n}-": 0.1 + n / 30 for n in range(12)}
    report = analyzed(tmp_path, [x for m in "abcdef" for x in speakers(rates, 6, 1, model=m, seed=ord(m))])
    line = one(report.gaps, model="f")
    lead = figures.lead(seen[0], line)
    drawn = {(point.series, point.step) for point in lead.drawing.shown.points}
    assert {("f", line["highest"]), ("f", line["lowest"])} <= drawn
    assert "3 of 12 groups and 4 of 6 models" in lead.note
    width, height = sheet.draw(lead.drawing.shown).figure.get_size_inches()
    assert height / width * 366 < 330


@pytest.mark.parametrize("name", ["gaps", "groups", "heat_map", "noise", "costs_noise_group_gender"])
def test_long_labels_are_whole_and_clear_of_each_other(census, name):
    figure = census.figure(name)
    assert_nothing_is_cut_or_overlaps(figure)
    assert all(any(label in text for text in said(figure)) for label in CENSUS)


def test_the_plot_of_noise_has_a_line_for_each_group(census):
    (axes,) = census.figure("noise").axes
    curves = [line for line in axes.lines if line.get_linestyle() != "None"]
    wanted = [[x["value"] for x in lines(census.groups, group=group)] for group in CENSUS]
    assert sorted(sorted(line.get_ydata()) for line in curves) == sorted(map(sorted, wanted))
    assert len({line.get_linestyle() for line in curves}) == 2


@pytest.mark.parametrize("label", ["हिन्दीभाषीक्षेत्र" * 4, "普通话" * 20, "a/b_c-d" * 9, "x" * 90, CENSUS[1]])
def test_wrapping_loses_no_letter_and_parts_none_from_its_marks(label):
    wrapped = lettering.wrapped(label, 60)
    assert "".join(wrapped.split()) == "".join(label.split())
    assert "\n" in wrapped and lettering.width(wrapped) <= 60
    assert not re.search("\n[\u093e-\u094d]|\u094d\n", wrapped)


def test_a_gap_between_names_in_hebrew_keeps_its_order():
    font = matplotlib.font_manager.get_font(matplotlib.font_manager.findfont(lettering.FAMILY))
    laid = matplotlib._text_helpers.layout(lettering.wrapped("אא − בב", 200), font)
    assert [x.char for x in sorted(laid, key=lambda x: x.x) if x.char in "אב"] == [*"אאבב"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "score",
    [
        lambda group, n, noise: 0,
        lambda group, n, noise: "" if group or noise == "snr5" else 1e12 * n,
        lambda group, n, noise: "" if n > 0 else -1e-7 * group,
    ],
    ids=["all alike", "one group, with huge scores", "one person a group, with tiny scores"],
)
def test_scores_with_little_to_show_are_drawn_too(tmp_path, score):
    rows = [
        {"speaker": f"{group}-{n}", "accent": f"g{group}", "side": "lr"[group % 2], "noise": noise}
        | {"errors": score(group, n, noise)}
        for noise in ("clean", "snr0", "snr5", "snr10", "hall")
        for group in range(7)
        for n in range(5)
    ]
    report = analyzed(tmp_path, rows, score="errors", compare=["accent", ["accent", "side"]])
    assert {"groups", "noise"} <= report.figures.keys()
    for name in report.figures:
        assert all(axes.get_xlim()[0] < axes.get_xlim()[1] for axes in report.figure(name).axes)


def test_a_figure_can_be_cut_to_rows_sized_and_restyled(accents, tmp_path):
    figure = accents.figure("groups", rows={"group": ["us", "indian"], "model": "new"}, width=5, height=2)
    assert tuple(figure.get_size_inches()) == (5, 2)
    assert [text for text in said(figure) if "(n" in text] == ["us (n = 12)", "indian (n = 12)"]
    assert "old" not in said(figure)
    assert_nothing_is_cut_or_overlaps(figure)
    assert [x for x in said(accents.figure("gaps", rows={"group": ["us", "indian"]})) if " − " in x] == [
        "indian − us"
    ]
    few = pickle.loads(pickle.dumps(accents)).figure("groups", rows=lambda line: line["units"] < 5)
    assert [text for text in said(few) if "(n" in text] == ["wales (n = 2)"]
    figure.axes[0].set_xlabel("Fehler")
    figure.savefig(tmp_path / "mine.pdf")
    content = (tmp_path / "mine.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content
    assert "Fehler" not in said(accents.figure("groups"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("grups", {}, "Its figures are: .*groups"),
        ("groups", {"rows": {"modle": "old"}}, "no 'modle'.*model"),
        ("groups", {"rows": {"group": ["us", "Indian"]}}, "no group 'Indian'. It has .*indian"),
        ("groups", {"rows": lambda line: False}, "no row"),
        ("groups", {"rows": 3}, "rows is 'all'"),
        ("groups", {"width": "wide"}, "'column', 'page'"),
        ("groups", {"width": [3, 2]}, "'column', 'page'"),
        ("groups", {"height": True}, "number of inches"),
        ("groups", {"rows": np.array(["us", "indian"])}, "rows is 'all'"),
        ("groups", {"rows": {1: 2}}, "no '1'"),
        ("groups", {"height": 1}, r"needs a height of \d"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(accents, name, options, message):
    with pytest.raises(InputError, match=message):
        accents.figure(name, **options)


@pytest.mark.usefixtures("drawn")
def test_the_files_fill_a_column_keep_text_as_text_and_ignore_the_users_settings(tmp_path):
    rows, plots = speakers({ODD: 0.4, "b\U0010fffd": 0.1}), tmp_path / "out/plots"
    analyzed(tmp_path, rows)
    first = {path.name: path.read_bytes() for path in plots.iterdir()}
    mine = {"font.size": 30, "text.usetex": True, "pdf.fonttype": 3, "savefig.bbox": "tight"}
    with matplotlib.rc_context(mine):
        analyzed(tmp_path, rows)
        assert {name: matplotlib.rcParams[name] for name in mine} == mine
    assert {path.name: path.read_bytes() for path in plots.iterdir()} == first
    assert b"/MediaBox [ 0 0 240 " in first["gaps.pdf"] and b"/Type3" not in first["gaps.pdf"]
    svg = ElementTree.fromstring(first["groups.svg"])
    assert b">n is the number of speakers.<" in first["groups.svg"]
    assert svg.get("width") == "240pt" and any(ODD in text.text for text in svg.iterfind(".//{*}text"))
    assert "a box for \U0010fffd, since no installed font" in (tmp_path / "out/report.html").read_text()


def test_a_figure_fits_a_column_of_a_paper(accents, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    accents.figure("gaps").savefig(tmp_path / "gaps.pdf")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{graphicx}\textwidth=7in\columnsep=0.3in"
        r"\begin{document}\begin{figure}\centering\includegraphics{gaps}\end{figure}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-1000:]


@pytest.mark.usefixtures("drawn")
def test_a_figure_that_fails_costs_the_report_nothing_else(tmp_path, monkeypatch):
    def draw(chart):
        if chart.from_zero:
            raise RuntimeError("Could not set the fontsize")
        return real(chart)

    real = sheet.draw
    monkeypatch.setattr(sheet, "draw", draw)
    report, out = analyzed(tmp_path, speakers({"a": 0.4, "b": 0.1})), tmp_path / "out"
    assert {path.stem for path in (out / "plots").iterdir()} == {"lead", "groups"}
    assert read_csv(out / "gaps.csv") and json.loads((out / "report.json").read_text())
    (warning,) = (text for text in report.warnings if "plots/gaps" in text)
    assert "fontsize" in warning and "Could not draw plots/gaps" in (out / "report.html").read_text()


@pytest.mark.usefixtures("drawn")
def test_the_files_hold_what_the_page_has_no_room_for(tmp_path, monkeypatch):
    monkeypatch.setattr(page_figures, "_MOST_BYTES", 100_000)
    monkeypatch.setattr(sheet, "_TALLEST", 700)
    analyzed(tmp_path, speakers({f"g{n}-": 0.05 + 0.8 * (n % 2) for n in range(20)}, 10, 1))
    page, svg = ((tmp_path / "out" / name).read_text() for name in ("report.html", "plots/gaps.svg"))
    drawn = dict(re.findall(r'<figure id="plot-(\w+)"(.*?)</figure>', page, re.DOTALL))
    assert sum(map(len, drawn.values())) < 100_000
    assert [name for name, text in drawn.items() if "This page has room for" in text] == ["gaps"]
    assert 0 < drawn["gaps"].count("data-show") < svg.count("data-show") == 100
    assert float(ElementTree.fromstring(svg).get("height")[:-2]) < 720


def test_curves_keep_every_panel_with_a_significant_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(curves, "_MOST_PANELS", 1)
    rows = [
        row
        for model, rate in (("fair", 0.1), ("unfair", 0.6), ("unfair too", 0.6))
        for noise in ("clean", "snr0", "snr5", "snr20")
        for row in speakers({"a": rate, "b": 0.1}, 10, 1, model=model, noise=noise)
        + speakers({"few": 1}, 2, 1, model=model, noise=noise)
    ]
    report = analyzed(tmp_path, rows)
    assert {line["outcome"] for line in report.widening} == {"undecided"}
    panels = ["By accent, unfair", "By accent, unfair too"]
    assert [panel.heading for panel in shown(report, "noise").panels] == ["Everyone", *panels]
    assert [panel.heading for panel in shown(report, "sweep_snr_accent").panels] == panels
    figure = report.figure("sweep_snr_accent", rows={"model": "unfair"})
    assert {"snr, not to scale", "beyond the axis"} <= {*said(figure)}
    key = figure.axes[0].get_legend()
    assert key.legend_handles[[x.get_text() for x in key.texts].index("few")].get_marker() == "x"
    assert "snr" in said(
        report.figure("sweep_snr_accent", rows={"model": "unfair", "noise": ["snr0", "snr5"]})
    )


def test_of_many_models_the_first_figure_prefers_those_with_gaps_and_none_look_alike(tmp_path):
    rows = [x for n in range(9) for x in speakers({"a": 0.1 + 0.6 * (n > 3), "b": 0.1}, 10, 1, model=f"m{n}")]
    report = analyzed(tmp_path, rows)
    assert {point.series for point in shown(report, "lead").points} < {f"m{n}" for n in range(4, 9)}
    assert "4 of 9 models. Others have gaps too." in note(report, "lead")
    key = report.figure("lead", rows="all").axes[0].get_legend()
    assert len({(x.get_color(), x.get_marker()) for x in key.legend_handles}) == 9


def test_a_figure_keeps_the_tables_doubts_about_a_gap(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.1}, 30, 8)
    for row in rows[: 30 * 8 : 8]:
        row["hypothesis"] = "la " * 300
    report = analyzed(tmp_path, rows)
    assert "*‡" in (tmp_path / "out/tables/table2.md").read_text()
    (point,) = shown(report, "gaps").points
    assert "*‡" in point.text and "‡ Most of this gap" in shown(report, "gaps").foot
    assert "†" not in shown(report, "gaps").foot


def test_an_interval_that_leaves_out_zero_without_a_star_is_explained(accents):
    chart = shown(accents, "gaps")
    assert "hollow" not in chart.foot
    panel = replace(chart.panels[0], points=[point._replace(strong=False) for point in chart.points])
    assert "hollow mark's interval can leave out 0" in replace(chart, panels=[panel]).foot


def test_the_first_figure_shows_the_condition_that_changes_its_gap(tmp_path):
    rates = {"clean": 0.3, "hall": 0.3, "phone": 0.8}
    rows = [x for noise, rate in rates.items() for x in speakers({"a": rate, "b": 0.1}, noise=noise)]
    report = analyzed(tmp_path, rows)
    assert [(x.heading, [p.value for p in x.points]) for x in shown(report, "lead").panels] == [
        (f"noise {noise}", [one(report.groups, noise=noise, group=group)["value"] for group in "ab"])
        for noise in ("clean", "phone")
    ]
    assert "noise" not in report.figures["lead"]
    assert_nothing_is_cut_or_overlaps(report.figure("lead"))
    report = analyzed(tmp_path, [row for row in rows if row["noise"] != "phone"])
    assert report.figure("lead").texts[0].get_text() == "By accent, noise clean."


def test_a_heat_map_names_its_sides(census):
    chart = shown(census, "heat_map")
    assert {point.series for point in chart.points} == {*CENSUS}
    assert chart.foot == "Columns: group. Rows: gender."


def test_a_judged_run_has_its_models_side_by_side_and_a_mark_for_these_voices(tmp_path, server_without_ray):
    server = server_without_ray
    spoken.write_clips(tmp_path, voices=2, prompts=10)
    server.respond = spoken.serve(worse_by=4)
    models = {name: server.openai(identity=name) for name in ("one", "two")}
    study = spoken.spoken_study(tmp_path, server, {"methods": ["pointwise"]}, models=models)
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    for name in report.figures:
        assert [point.series for point in shown(report, name).points][:2] == ["one", "two"]
    assert len(set(report.figures.values())) == len(report.figures)
    groups = shown(report, "groups_helpfulness_rating")
    assert groups.panels[0].heading == "By accent, judged by j.pointwise"
    assert groups.points[0].line["group"] == spoken.ACCENTS[0] and "higher is better" in groups.axis
    assert "better" not in shown(report, "groups_response_words").axis
    table = read_csv(tmp_path / "run/report/these_voices.csv")
    found = [x for x in table if float(x["p_adjusted"]) <= 0.05 and x["metric"] == "helpfulness_rating"]
    chart = shown(report, "these_voices_helpfulness_rating")
    drawn = {(p.series, p.step): (p.value, p.low, p.high) for p in chart.points if p.strong}
    assert len(drawn) == len(found) > 0 and "nothing of other speakers" in chart.foot
    for x in found:
        wanted = [float(x[name]) for name in ("gap", "low", "high")]
        assert drawn[x["model"], f"{x['highest']} − {x['lowest']}"] == pytest.approx(wanted, abs=1e-3)
