"""Reading the page's panel, and running the command that it offers."""

import json
import subprocess

import pyarrow.parquet as pq

from support.studies import avgrid_cli

_SIDES = """(mark) => {
    mark.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    const listed = (side, kind) =>
        [...side.querySelectorAll(`.${kind} .cell`)].map((e) => +e.dataset.position);
    const sides = [...document.querySelectorAll("#answers .side")].map((side) => ({
        name: side.querySelector("h3").textContent,
        tally: side.querySelector(".tally").textContent,
        command: side.querySelector("code")?.textContent,
        worst: listed(side, "worst"),
        random: listed(side, "random"),
    }));
    document.getElementById("answers").close();
    return sides;
}"""


def sides_of(mark):
    return mark.evaluate(_SIDES)


def all_sides(page):
    """What every number and mark of the page opens, each command once."""
    found = page.evaluate(f"""() => {{
        const dialog = document.getElementById("answers");
        dialog.showModal = () => {{}};  // to lay it out hundreds of times would take a minute
        const marks = new Map([...document.querySelectorAll("[data-show]")].map((e) => [e.dataset.show, e]));
        const sides = [...marks.values()].flatMap({_SIDES});
        delete dialog.showModal;
        return sides;
    }}""")
    return list({side["command"]: side for side in found if side["command"]}.values())


def as_the_shell_reads(command):
    script = f'avgrid() {{ printf "%s\\0" "$@"; }}\n{command}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def check_commands(sides, report):
    """Each command prints just the cells that its side shows, in their order."""
    table = pq.read_table(report / "cells.parquet").to_pylist()
    assert sides
    for side in sides:
        result = avgrid_cli(*as_the_shell_reads(side["command"]), "--json")
        assert result.code == 0, (side["command"], result.err)
        printed = [{name: cell[name] for name in table[0]} for cell in json.loads(result.out)]
        assert printed == [table[place] for place in side["worst"] + side["random"]], side["command"]
        assert printed and not set(side["worst"]) & set(side["random"])


def response(rng, words=350):
    """Of the length of a real one, in paragraphs."""
    said = [f"word{n}" for n in rng.zipf(1.3, words) % 5_000]
    return "\n\n".join(" ".join(said[start : start + 50]) + "." for start in range(0, words, 50))
