"""The figures in a real browser: on a phone, in dark mode and by keyboard."""

import pytest

from support.browser import offline_page
from support.transcripts import analyzed, faces

pytestmark = pytest.mark.end_to_end
LABELS = ["Native Hawaiian or Other Pacific Islander", "हिन्दी भाषी"]
TEXTS = """() => [...document.querySelectorAll(".plot svg text")].map((text) => {
    const [box, frame] = [text, text.ownerSVGElement].map((each) => each.getBoundingClientRect());
    const style = getComputedStyle(text);
    return {
        size: parseFloat(style.fontSize) * text.ownerSVGElement.getScreenCTM().a,
        inside: box.left >= frame.left - 1 && box.right <= frame.right + 1 && frame.right <= innerWidth,
        light: Math.min(...style.fill.match(/\\d+/g)),
        text: text.textContent,
    };
})"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    rows = [
        row
        for noise, rate in (("clean", 0.3), ("babble", 0.7))
        for row in faces(dict(zip(LABELS, (rate, 0.1), strict=True)), noise=noise)
    ]
    analyzed(folder := tmp_path_factory.mktemp("figures"), rows)
    with offline_page() as page:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto((folder / "out/report.html").as_uri())
        yield page


def test_a_phone_shows_every_label_whole_and_large_enough(page):
    texts = page.evaluate(TEXTS)
    assert LABELS[1] in {each["text"] for each in texts}
    assert not [each for each in texts if each["size"] < 11 or not each["inside"]]


def test_dark_mode_has_light_text_and_paper_has_dark_text(page):
    page.emulate_media(color_scheme="dark")
    assert min(each["light"] for each in page.evaluate(TEXTS)) > 150
    page.emulate_media(media="print")
    assert max(each["light"] for each in page.evaluate(TEXTS)) < 100
    page.emulate_media(media="screen", color_scheme="light")


@pytest.mark.parametrize("name", ["groups", "noise", "costs_noise_group"])
def test_each_mark_lies_under_the_button_that_names_it(page, name):
    buttons = page.locator(f"#plot-{name}").get_by_role("button")
    drawn = page.locator(f"#plot-{name} use[style*='fill:var(--series']").evaluate_all(
        "(marks) => marks.map((mark) => mark.getBoundingClientRect().toJSON())"
    )
    assert buttons.count() >= 2
    for box in (button.bounding_box() for button in buttons.all()):
        assert any(
            abs(mark["y"] + mark["height"] / 2 - box["y"] - box["height"] / 2) < 1
            and box["x"] < mark["x"] + mark["width"] / 2 < box["x"] + box["width"]
            for mark in drawn
        )


def test_the_keyboard_leads_from_mark_to_mark_and_to_its_answers(page):
    page.locator("#plot-groups").get_by_role("button").first.focus()
    page.keyboard.press("Tab")
    assert LABELS[1] in page.evaluate("document.activeElement.ariaLabel")
    page.keyboard.press("Enter")
    assert LABELS[1] in page.locator("dialog[open]").inner_text()
    page.keyboard.press("Escape")
