"""The correction loop, through Chromium."""

import jiwer
import pytest

import avgrid
import fake_models
from support.browser import offline_page
from support.reviews import HEARD, SPOKEN, WRITTEN, clip_rows, plain_run, run_on
from support.studies import avgrid_cli, read_csv, write_table

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]


def start(tab, path, reviewer):
    tab.goto(path.as_uri())
    tab.fill("#person", reviewer)
    tab.keyboard.press("Enter")
    return tab


def hear_out(tab):
    tab.wait_for_selector("#confirm:enabled")


def place(tab):
    return tab.inner_text("#place :checked")


def save(tab, path):
    with tab.expect_download() as download:
        tab.click("#save")
    download.value.save_as(path)
    return path


def wer(run):
    return {
        line["model"]: line["value"]
        for line in avgrid.make_report(run, quiet=True).overall
        if line["metric"] == "wer"
    }


def test_hear_correct_reload_save_import_and_score_again(tmp_path):
    run, html = plain_run(tmp_path), tmp_path / "review.html"
    assert wer(run) == pytest.approx({name: 100 * jiwer.wer(WRITTEN, said) for name, said in HEARD.items()})
    assert avgrid_cli("review", run, "--out", html).code == 0
    with offline_page() as page:
        start(page, html, "O'Brien")
        other = start(page.context.new_page(), html, "o'brien")
        assert page.input_value("#text") == WRITTEN[1]
        page.keyboard.press("Enter")  # which confirms nothing that has not been heard
        assert place(page) == "1 of 6" and page.is_disabled("#confirm")
        page.keyboard.press("Escape")
        hear_out(page)
        assert page.evaluate("player.played.end(0)") == pytest.approx(0.7, abs=0.15)  # the length of c1
        page.fill("#text", SPOKEN[1])
        page.keyboard.press("Enter")

        hear_out(page)  # the next clip plays by itself
        page.keyboard.press("End")
        page.keyboard.type(" lo")
        page.reload()
        assert (place(page), page.input_value("#text")) == ("2 of 6: not confirmed", WRITTEN[4] + " lo")
        assert "will not be in your file: 1" in page.inner_text("#done")
        assert len(read_csv(save(page, tmp_path / "saved" / "early.csv"))) == 1
        page.fill("#text", SPOKEN[4])
        page.keyboard.press("Enter")

        # A second tab sees this work, and adds to it.
        other.wait_for_selector("#done:text('2 of 6 answered, 2 corrected')")
        assert other.input_value("#text") == SPOKEN[1]
        other.select_option("#place", index=2)
        assert other.input_value("#text") == WRITTEN[3]
        other.click("#unclear")
        page.wait_for_selector("#done:text('3 of 6')")

        # A slip is put right by going back.
        page.keyboard.press("PageDown")
        hear_out(page)
        right = page.input_value("#text")
        page.fill("#text", "oops")
        page.keyboard.press("Enter")
        save(page, tmp_path / "saved" / "slip.csv")
        page.keyboard.press("PageUp")
        page.click("#undo")
        page.click("#confirm")
        save(page, tmp_path / "saved" / "last.csv")

    result = avgrid_cli("import-corrections", run, tmp_path / "saved", "--out", tmp_path / "new/clips.csv")
    assert result.code == 0 and "2 corrected, 1 right as written, 0 disputed and 1 unclear" in result.out
    assert [row["text"] for row in read_csv(tmp_path / "new/clips.csv")] == SPOKEN
    fake_models.SEEN.clear()
    assert run_on(tmp_path, "new/clips.csv").answers.asked == 0 and not fake_models.SEEN
    assert wer(run) == pytest.approx({name: 100 * jiwer.wer(SPOKEN, said) for name, said in HEARD.items()})
    counts = {x["group"]: (x["corrected"], x["checked"]) for x in read_csv(run / "report/corrections.csv")}
    in_y = SPOKEN.index(right) % 2
    assert counts == {"": ("2", "1"), "x": ("1", str(1 - in_y)), "y": ("1", str(in_y))}
    assert "References checked by ear" in (run / "report/report.html").read_text()


def test_double_clicks_blanks_and_a_new_page_lose_nothing(tmp_path):
    run, html = plain_run(tmp_path), tmp_path / "review.html"
    other = plain_run(tmp_path / "other")
    avgrid.review(run, html)
    with offline_page() as page:
        start(page, html, "Ann")
        page.keyboard.press("PageDown")
        hear_out(page)
        page.fill("#text", " ?? ")
        assert page.is_disabled("#confirm")
        page.fill("#text", SPOKEN[4])
        page.keyboard.press("Enter")
        hear_out(page)
        page.dblclick("#unclear")
        assert place(page) == "4 of 6"
        hear_out(page)
        page.click("#back")
        page.dblclick("#confirm")
        assert place(page) == "4 of 6"

        avgrid.review(run, html, clips=1)  # which lacks both clips
        saved = save(start(page, html, "ann"), tmp_path / "saved.csv")
        avgrid.review(other, html, clips=1)
        assert start(page.context.new_page(), html, "ann").is_disabled("#save")
    done = avgrid.import_corrections(run, saved, tmp_path / "new.csv")
    assert (done.corrected, done.checked) == (1, 1)


def test_a_browser_that_blocks_storage_says_so_and_still_saves(tmp_path):
    avgrid.review(plain_run(tmp_path), tmp_path / "review.html")
    with offline_page() as page:
        page.add_init_script(
            "for (const kind of ['localStorage', 'sessionStorage'])"
            "  Object.defineProperty(window, kind, { get() { throw new Error('denied') } })"
        )
        start(page, tmp_path / "review.html", "Ann").click("#unclear")
        assert page.is_visible("#unkept")
        assert [row["clip_id"] for row in read_csv(save(page, tmp_path / "saved.csv"))] == ["c1"]


def test_on_a_phone_markup_stays_text_and_models_wait_until_the_clip_is_heard(tmp_path):
    rows, text = clip_rows(tmp_path), '=</script><img src=x onerror="throw 1"> DATA, ' + "long" * 40
    write_table(tmp_path / "clips.csv", [rows[0] | {"text": text}])
    run_on(tmp_path, "clips.csv")
    avgrid.review(tmp_path / "run", tmp_path / "review.html", show_models=True)
    with offline_page() as page:
        page.set_viewport_size({"width": 320, "height": 640})
        start(page, tmp_path / "review.html", "राहुल")
        assert page.input_value("#text") == text
        assert page.is_disabled("#reveal") and SPOKEN[0] not in page.inner_text("body")
        page.keyboard.press("Escape")
        page.click("#reveal")
        assert page.inner_text("#models") == SPOKEN[0]
        page.fill("#text", f'- "{SPOKEN[0]}",\n é')
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        page.click("#confirm")
        save(page, tmp_path / "saved.csv")
    done = avgrid.import_corrections(tmp_path / "run", tmp_path / "saved.csv", tmp_path / "new.csv")
    assert done.notes == ["In 1 of the 1 corrections, a listener had seen the models' words."]
    (row,) = read_csv(tmp_path / "new.csv")
    assert (row["text"], row["avgrid_original_text"]) == (f' - "{SPOKEN[0]}", é', f" {text}")
